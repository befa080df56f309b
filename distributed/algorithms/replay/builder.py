"""The builder of an off-policy algorithm: its table, its packer and its dataset."""

import math

from distributed.algorithms.builder import Builder, Packer
from distributed.algorithms.datasets import Supply
from distributed.algorithms.heads import choice_spec
from distributed.algorithms.replay.blocks import BLOCKS, BlockFormat
from distributed.algorithms.replay.dataset import FIRST_PRIORITIES, ReplayDataset
from distributed.algorithms.replay.priorities import block_priorities
from distributed.algorithms.replay.saved_replay import blocks_as_arrays
from distributed.algorithms.replay.settings import ReplaySettings
from distributed.algorithms.unroll import Shipment, Unroll
from distributed.envs.spec import Array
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
        cut = self.block_format().cutter(settings.gamma, settings.n_step_returns)
        gives_priorities = settings.has_first_priorities and settings.priority_exponent

        def pack(unroll: Unroll) -> Shipment:
            blocks, errors = cut(unroll, self.estimate_errors(unroll) if gives_priorities else None)
            arrays = blocks_as_arrays(blocks) if settings.save_replay else {}
            if not gives_priorities:
                return Shipment(arrays, tuple((BLOCKS, block) for block in blocks))
            priorities = block_priorities(errors, settings.priority_max_share)
            pairs = zip(blocks, priorities.tolist(), strict=True)
            arrays |= {FIRST_PRIORITIES: priorities} if settings.save_replay else {}
            return Shipment(arrays, tuple((BLOCKS, *pair) for pair in pairs))

        return pack

    def estimate_errors(self, unroll: Unroll) -> Array:
        """Runs in each collector if the settings say `has_first_priorities`.

        It returns each step's error, with the axes [T, B], on the scale of the agent's feedback.
        """
        raise NotImplementedError

    def make_dataset(self, supply: Supply) -> ReplayDataset:
        return ReplayDataset(self.config, self.block_format(), supply)

    def block_format(self) -> BlockFormat:
        choice = choice_spec(self.make_head(), self.spec.action)
        return BlockFormat(self.spec, self.config.algorithm.block_length, choice)
