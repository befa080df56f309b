"""The builder of an off-policy algorithm: its table, its packer and its dataset."""

import math

import numpy as np

from distributed.algorithms.builder import Builder, Packer
from distributed.algorithms.datasets import Supply
from distributed.algorithms.heads import choice_spec
from distributed.algorithms.replay.blocks import BLOCKS, BlockFormat
from distributed.algorithms.replay.dataset import ReplayDataset
from distributed.algorithms.replay.saved_replay import blocks_as_arrays
from distributed.algorithms.replay.settings import ReplaySettings
from distributed.algorithms.unroll import Shipment, Unroll
from distributed.run.config import Config
from distributed.transport.tables import Limiter, Table


class ReplayBuilder(Builder):
    """Its `settings_class` is based on `ReplaySettings`, and its agent is given `Transitions`."""

    @classmethod
    def tables(cls, config: Config) -> list[Table]:
        settings: ReplaySettings = config.algorithm
        samples_per_insert = settings.updates_per_step * settings.batch_size
        blocks_per_unroll = math.ceil(config.unroll_steps / settings.block_length)
        per_call = settings.gradient_steps * settings.batch_size
        shuffled = settings.pool_size and max(settings.pool_size, per_call)
        limiter = Limiter(
            samples_per_insert,
            min_size=settings.warm_up_blocks,
            # The shuffle buffer is filled once, and owed updates are rounded to the nearest call.
            ahead=math.ceil((shuffled + per_call / 2) / settings.block_length) + 1,
            behind=2 * blocks_per_unroll * max(1.0, samples_per_insert),
        )
        if exponent := settings.priority_exponent:
            return [Table(BLOCKS, "prioritized", settings.buffer_blocks, limiter, exponent)]
        return [Table(BLOCKS, "uniform", settings.buffer_blocks, limiter)]

    def make_packer(self) -> Packer:
        settings: ReplaySettings = self.config.algorithm
        length = settings.block_length
        form = self.block_format()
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
        return ReplayDataset(self.config, self.block_format(), supply)

    def block_format(self) -> BlockFormat:
        choice = choice_spec(self.make_head(), self.spec.action)
        return BlockFormat(self.spec, self.config.algorithm.block_length, choice)
