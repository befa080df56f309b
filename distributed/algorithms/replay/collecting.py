"""What a collector needs of an off-policy algorithm: its table, its rows and its packer."""

import math
import zlib

from distributed.algorithms.collecting import CollectorBuilder
from distributed.algorithms.replay.settings import QLearningSettings, ReplaySettings
from distributed.config.settings.config import Config
from distributed.envs.batches.setup import Hindsight
from distributed.envs.spec.fields import Array
from distributed.experience.blocks import BLOCKS, HEADING_BYTES
from distributed.experience.hindsight import HindsightRows
from distributed.experience.messages import Packer, replay_packer
from distributed.experience.replay_rows import ReplayRows, SequenceRows, TransitionRows
from distributed.experience.unroll import Unroll
from distributed.transport.tables import Limiter, Table


class ReplayCollectorBuilder(CollectorBuilder):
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

    def hindsight(self) -> Hindsight | None:
        settings = self.config.algorithm
        if not settings.may_relabel_goals or not settings.other_goals:
            return None
        return Hindsight(settings.hindsight, settings.other_goals, settings.n_step_returns)

    def make_packer(self) -> Packer:
        return replay_packer(self.make_replay_rows(), self.config.algorithm, self.estimate_errors)

    def estimate_errors(self, unroll: Unroll) -> Array:
        """Returns each step's error as [T, B], on the scale of the agent's feedback.

        It runs in each collector, if the settings say `has_first_priorities`.
        """
        raise NotImplementedError

    def make_replay_rows(self) -> ReplayRows:
        """Makes what the replay holds: transitions, or sequences for SAC's and DQN's memory."""
        rows = self._rows_of_kind()
        if self.config.agents.are_several:  # They share one table.
            rows.format.heading = zlib.crc32(self.name.encode()).to_bytes(HEADING_BYTES, "little")
        return rows

    def _rows_of_kind(self) -> ReplayRows:
        settings = self.config.algorithm
        choice = self.choice_spec()
        if isinstance(settings, QLearningSettings) and self.config.policy.memory:
            return SequenceRows(self.spec, choice, self.make_actor().state_size, settings)
        if self.hindsight():
            return HindsightRows(self.spec, choice, settings, self.config.run.seed)
        return TransitionRows(
            self.spec, choice, settings.block_length, settings.gamma, settings.n_step_returns
        )
