"""The settings that every off-policy algorithm has."""

import dataclasses
import math
from typing import ClassVar

from distributed.run.algorithm_settings import AlgorithmSettings
from distributed.run.config import Config
from distributed.run.errors import SettingsError
from distributed.run.section import setting
from distributed.run.sizes import MemoryNeed, Task

SEGMENT_BYTES = 32_000_000
"""The learner writes the replay to disk whenever this much of it is new."""
_UNROLL_LENGTH = 64  # Shorter ones spend on messages the second core that the update could use.
_REVERB_BYTES_PER_ITEM = 1_500
# The shuffle buffer, the blocks in flight, and the calls being built, waiting and trained on.
_COPIES_OF_A_CALL = 7
_PASSES_PER_ROW = 3


@dataclasses.dataclass(frozen=True)
class ReplaySettings(AlgorithmSettings):
    """An algorithm that trains on transitions sampled from a replay buffer.

    Attributes:
        has_first_priorities: Its builder has `estimate_errors`, so collectors give priorities.
    """

    has_first_priorities: ClassVar[bool] = False
    takes_mixed_columns = True
    default_collectors = 1
    default_envs_per_collector = 1
    shaping = ("gamma", "n_step_returns", "block_length", "save_replay", "normalize_observations")
    network = ("normalize_observations",)
    in_items = ("gamma", "n_step_returns", "block_length")

    batch_size: int = setting(256, "Transitions in one gradient step.", least=1, most=10**6)
    buffer_size: int = setting(1_000_000, "Transitions that the replay holds.", least=1)
    learning_starts: int = setting(100, "Steps of random play before the first update.", least=0)
    updates_per_step: float = setting(
        1.0, "Gradient steps per environment step.", above=0, most=1000
    )
    gradient_steps: int = setting(32, "Gradient steps in one graph call.", least=1, most=10_000)
    gamma: float = setting(0.99, "The discount.", least=0, most=1)
    n_step_returns: int = setting(1, "Rewards summed before bootstrapping.", least=1, most=1000)
    normalize_observations: bool = setting(False, "Standardise Box observations but images.")
    block_length: int = setting(64, "Transitions in one replay item.", least=1, most=4096)
    pool_size: int = setting(
        16_384, "Transitions in the learner's shuffle buffer.", least=0, most=10**7
    )
    priority_exponent: float = setting(
        0.0, "Sample blocks by their error to this power; 0 is uniform.", least=0, most=1
    )
    priority_max_share: float = setting(
        0.0, "A block's error is this share of its largest, and the rest its mean.", least=0, most=1
    )
    importance_exponent: float = setting(
        0.4, "How fully importance weights correct for priorities.", least=0, most=1
    )
    save_replay: bool = setting(True, "Save the replay with checkpoints, for --resume.")

    @property
    def warm_up_blocks(self) -> int:
        return max(1, math.ceil(self.learning_starts / self.block_length))

    @property
    def buffer_blocks(self) -> int:
        return math.ceil(self.buffer_size / self.block_length)

    @property
    def stored_per_transition(self) -> float:
        """The steps that the replay holds for each that is trained on."""
        return 1.0

    def planned(self, config: Config) -> Config:
        name = type(self).__name__
        if config.run.deterministic:
            raise SettingsError(
                f"Run.deterministic is a PPO-only setting: {name} samples as it goes."
            )
        if self.buffer_blocks < self.warm_up_blocks or self.buffer_size < self.batch_size:
            least = max(self.warm_up_blocks * self.block_length, self.batch_size)
            raise SettingsError(
                f"{name}.buffer_size = {self.buffer_size:,} cannot hold a warm-up of "
                f"{self.learning_starts:,} and a batch of {self.batch_size:,}, so learning would "
                f"never start. Make it at least {least:,}."
            )
        least = self.learning_starts + math.ceil(self.gradient_steps / self.updates_per_step)
        if config.run.total_timesteps < least:
            raise SettingsError(
                f"Run.total_timesteps = {config.run.total_timesteps:,} ends before the first "
                f"update. Make it at least {least:,}, or lower {name}.learning_starts "
                f"({self.learning_starts:,}) or {name}.gradient_steps ({self.gradient_steps:,})."
            )
        length = max(_UNROLL_LENGTH, 4 * self.n_step_returns)
        config = config.with_defaults("collection", unroll_length=length)
        if config.unroll_length < self.n_step_returns:
            raise SettingsError(
                f"{name}.n_step_returns = {self.n_step_returns} needs a Collection.unroll_length "
                f"of at least as much, not {config.unroll_length}."
            )
        return config

    def saved_bytes(self, config: Config, task: Task) -> tuple[float, float]:
        """Returns the size of the saved replay, and the most that its files take at any time."""
        if not self.save_replay:
            return 0.0, 0.0
        total = config.run.total_timesteps
        held = min(self.buffer_size, total)
        # The checkpoint before the newest keeps its part, while the next one's is written.
        between_saves = min(held, config.run.save_freq or held)
        each = self._transition_bytes(config, task)
        return held * each, min(total, held + 2 * between_saves) * each

    def _transition_bytes(self, config: Config, task: Task) -> float:
        seen = task.observation_bytes - task.image_bytes + task.mask_bytes + 4 * task.planes
        # A grid's channels are no stack of frames, so each may be new at every step.
        new_planes = max(task.newest_frame_bytes, task.grid_bytes)
        stored = (2 * seen + 4 * task.action_size + 8 + new_planes) * self.stored_per_transition
        policy = config.policy
        state = 4 * policy.memory_size * {"gru": 1, "lstm": 2}.get(policy.memory or "", 0)
        return stored + (task.image_bytes + state) / self.block_length

    def memory_needs(self, config: Config, task: Task, memory: int) -> list[MemoryNeed]:
        stored = self._transition_bytes(config, task) + _REVERB_BYTES_PER_ITEM / self.block_length
        # A short run fills only part of its buffer, but a resume could fill it all.
        fits = self.buffer_size * stored <= memory
        held = min(self.buffer_size, config.run.total_timesteps) if fits else self.buffer_size
        sampled = _COPIES_OF_A_CALL * 2 * task.step_bytes
        row = self.gradient_steps * sampled + _PASSES_PER_ROW * task.minibatch_row_bytes(
            config.policy
        )
        needs = [
            MemoryNeed("replay_server", f"{type(self).__name__}.buffer_size", held, stored),
            MemoryNeed(
                "learner",
                f"{type(self).__name__}.batch_size",
                self.batch_size,
                row * self.stored_per_transition,
            ),
        ]
        if self.save_replay:
            unsaved = min(held, math.ceil(SEGMENT_BYTES / stored))
            setting_name = f"{type(self).__name__}.buffer_size"
            needs.append(MemoryNeed("learner", setting_name, unsaved, 3 * stored))
        return needs
