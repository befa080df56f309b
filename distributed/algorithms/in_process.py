"""A collector in the learner's own process: the real parts, with no servers between them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from distributed.algorithms.collecting import packer_of
from distributed.collection.opponents import member_name, opponent_name
from distributed.config.settings.shared import POLICY
from distributed.envs.batches.batch import EnvBatch
from distributed.envs.batches.factory import open_local
from distributed.envs.batches.setup import EpisodeSetup
from distributed.experience.replay_rows import SequenceRows
from distributed.experience.unroll import Unroll
from distributed.policy.export.graphs import make_runner
from distributed.reporting.records.counters import Timers
from distributed.transport.items import Vector, Weights, pack, unpack


class Collector:
    """Gives what the algorithm's dataset would: a rollout, or minibatches from uniform replay."""

    def __init__(self, builder: Any, batches: Sequence[EnvBatch] | None = None) -> None:
        self._builder = builder
        self.assembler = builder.make_assembler({})
        actor = builder.make_actor()
        self._runner = make_runner(actor)
        self._pack = packer_of(builder)
        self._random = np.random.default_rng(0)
        self._blocks: list[Any] = []
        count = builder.config.envs_per_collector
        batches = batches or [open_local(builder.config.env, count)]
        for batch in batches if builder.hindsight() else ():
            batch.set_up(EpisodeSetup(hindsight=builder.hindsight()))
        self._rows: Any = None
        self._unroller = builder.make_unroller(batches, self._runner.for_batch, actor, Timers())
        self._unroller.reset(range(count), self._random)

    def collected(self, weights: Vector, opponent: Any = None) -> Any:
        """Returns the unroller's next result."""
        self._runner.load(weights)
        vectors = {opponent_name(POLICY): opponent, member_name(POLICY): np.zeros(1, np.float32)}
        self._unroller.follow(Weights("", 0, vectors))
        return self._unroller.unroll(lambda _: None)

    def experience(self, weights: Vector, opponent: Any = None) -> Any:
        """Collects one more unroll, and returns the input of an update."""
        shipment = self._pack(self.collected(weights, opponent).unroll)
        if not shipment.items:
            arrays = unpack(pack({}, shipment.arrays)).arrays
            return self.assembler.rollout([Unroll.from_arrays(arrays, self._builder.spec)])
        self._blocks += [item[1] for item in shipment.items]
        rows = self._rows = self._rows or self._builder.make_replay_rows()
        settings = self._builder.config.algorithm
        steps_each = settings.block_length if isinstance(rows, SequenceRows) else 1
        shape = settings.gradient_steps, settings.batch_size // steps_each
        return unweighted(rows, self._random.choice(rows.samples(self._blocks), shape))


def unweighted(rows: Any, samples: Any) -> Any:
    """Returns the minibatches of samples with the axes [gradient step, batch]."""
    steps_each = rows.format.length - rows.burn_in if isinstance(rows, SequenceRows) else 1
    weights = np.ones((len(samples), samples.shape[1] * steps_each), np.float32)
    return rows.minibatches(samples, weights)
