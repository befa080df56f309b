"""SAC's builder."""

import math

import numpy as np

from distributed.algorithms.actor import Actor
from distributed.algorithms.builder import Builder, Packer
from distributed.algorithms.datasets import Supply
from distributed.algorithms.replay.blocks import BLOCKS, BlockFormat
from distributed.algorithms.replay.dataset import ReplayDataset
from distributed.algorithms.replay.saved_replay import blocks_as_arrays
from distributed.algorithms.sac.agent import SACAgent
from distributed.algorithms.sac.networks import SACActor
from distributed.algorithms.sac.settings import SAC
from distributed.algorithms.unroll import Shipment, Unroll
from distributed.run.config import Config
from distributed.transport.tables import Limiter, Table


class SACBuilder(Builder):
    settings_class = SAC
    parallel_branches = 2  # The actor's gradients and the critics'.

    @classmethod
    def tables(cls, config: Config) -> list[Table]:
        settings: SAC = config.algorithm
        samples_per_insert = settings.updates_per_step * settings.batch_size
        blocks_per_unroll = math.ceil(config.unroll_steps / settings.block_length)
        per_call = settings.gradient_steps * settings.batch_size
        pool = settings.pool_size and max(settings.pool_size, per_call)
        limiter = Limiter(
            samples_per_insert,
            min_size=settings.warm_up_blocks,
            # The pool is filled once, and the updates owed are rounded to the nearest call.
            ahead=math.ceil((pool + per_call / 2) / settings.block_length) + 1,
            behind=2 * blocks_per_unroll * max(1.0, samples_per_insert),
        )
        return [Table(BLOCKS, "uniform", settings.buffer_blocks, limiter)]

    def make_actor(self) -> SACActor:
        return SACActor(self.spec, self.config.policy, self.config.algorithm.normalize_observations)

    def make_agent(self, actor: Actor) -> SACAgent:
        return SACAgent(actor, self.config)

    def make_packer(self) -> Packer:
        settings: SAC = self.config.algorithm
        length = settings.block_length
        form = BlockFormat(self.spec, length)
        left = np.zeros(0, form.transition)

        def pack(unroll: Unroll) -> Shipment:
            # The limiter counts items, so every block is full and the rest waits.
            nonlocal left
            fresh = form.transitions(unroll, settings.gamma, settings.n_step_returns)
            steps = np.concatenate([left, fresh], dtype=fresh.dtype) if len(left) else fresh
            full = len(steps) // length * length
            blocks = [form.pack(steps[start : start + length]) for start in range(0, full, length)]
            left = steps[full:]
            arrays = blocks_as_arrays(blocks) if settings.save_replay else {}
            return Shipment(arrays, tuple((BLOCKS, block) for block in blocks))

        return pack

    def make_dataset(self, supply: Supply) -> ReplayDataset:
        return ReplayDataset(self.config, self.spec, supply)
