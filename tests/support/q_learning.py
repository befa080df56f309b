"""Small tasks and models for Q-learning, and replay through a real table."""

import contextlib
from types import SimpleNamespace

import gymnasium
import numpy as np
import tensorflow as tf

from distributed.algorithms.datasets import Supply
from distributed.envs.batches.local import LocalBatch
from distributed.policy.export.graphs import make_runner
from distributed.reporting.records.counters import Counters, Timers
from distributed.transport.addresses import Address
from distributed.transport.connection import Connection
from distributed.transport.items import Weights
from distributed.transport.tables import replay_tables
from tests.support.cluster import TIMEOUT_S


class Recall(gymnasium.Env):
    """Shows one of two cues, then blanks. Naming the cue at the last step earns 1."""

    observation_space = gymnasium.spaces.Box(-1, 1, (2,), np.float32)
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, length=5, ending="terminated"):
        self._length, self._terminates = length, ending == "terminated"

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._cue, self._steps = int(self.np_random.integers(2)), 0
        return np.float32([2 * self._cue - 1, 0]), {}

    def step(self, action):
        self._steps += 1
        ended = self._steps == self._length
        seen, reward = np.float32([0, self._steps / self._length]), ended and action == self._cue
        return seen, float(reward), ended and self._terminates, ended and not self._terminates, {}


class Chain(gymnasium.Env):
    """Blind Cliffwalk (Schaul et al., 2016): a wrong action ends it, and only the far end pays."""

    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, length=8):
        self.observation_space = gymnasium.spaces.Discrete(length)

    def reset(self, *, seed=None, options=None):
        self._place = 0
        return 0, {}

    def step(self, action):
        is_right, is_last = action == self._place % 2, self._place == self.observation_space.n - 1
        self._place += bool(is_right and not is_last)
        return self._place, float(is_right and is_last), bool(is_last or not is_right), False, {}


class QModel(tf.keras.layers.Layer):
    """Each instance draws its own table, so the target network must be given the actor's."""

    def __init__(self, spec, key="q", quantiles=None):
        super().__init__()
        self._key, self._shape = key, [*spec.action.choices, *([quantiles] if quantiles else [])]
        self.table = tf.constant(np.random.default_rng().normal(size=(3, 16)), tf.float32)
        self.out = tf.keras.layers.Dense(int(np.prod(self._shape)))

    def call(self, fields):
        values = self.out(fields["observation"] @ self.table)
        return {self._key: tf.reshape(values, [-1, *self._shape])}


def unrolls_of(builder, weights):
    """Yields a collector's unrolls, each of which is valid until the next."""
    actor, config = builder.make_actor(), builder.config
    inference, envs = make_runner(actor), LocalBatch(config.env, config.envs_per_collector)
    inference.load(weights)
    unroller = builder.make_unroller([envs], inference.for_batch, actor, Timers())
    unroller.reset(range(envs.size), np.random.default_rng(0))
    while True:
        yield unroller.unroll(lambda steps: None).unroll


@contextlib.contextmanager
def replay_with(serve, table, items):
    """Yields a connection to a new server, whose `table` holds the items of shipments."""
    port = serve([*replay_tables([], 1, 0), table])
    replay = Connection("test", "replay", Address("127.0.0.1", port, "--port"), TIMEOUT_S)
    with contextlib.closing(replay):
        replay.wait_until_answering()
        writer = replay.writer()
        for item in items:
            writer.put(*item)
        assert writer.flush(TIMEOUT_S)
        yield replay


def dataset_on(builder, replay, folder, saved=None, reported=()):
    """Returns the dataset and a function that gives its next minibatches.

    `reported` has the arrays of shipments, which reach it with the first of them.
    """
    reports = [SimpleNamespace(ticket=None, steps=0, arrays=arrays) for arrays in reported]
    inbox = SimpleNamespace(
        take=lambda _: [reports.pop(0) for _ in range(len(reports))], request=lambda *_: None
    )
    supply = Supply(inbox, replay, Counters(), folder, saved or {}, lambda x: x)
    dataset = builder.make_dataset(supply)
    return dataset, lambda: dataset.next(Weights("1", 0, None), TIMEOUT_S).experience
