"""The gin section `SAC`."""

from __future__ import annotations

import dataclasses
import math
from typing import TYPE_CHECKING

from distributed.run.algorithm_settings import AlgorithmSettings, Task
from distributed.run.errors import SettingsError
from distributed.run.section import setting
from distributed.run.sizes import MemoryNeed

if TYPE_CHECKING:
    from distributed.run.config import Config

_UNROLL_LENGTH = 64  # Shorter ones spend on messages the second core that the update could use.
_REVERB_BYTES_PER_ITEM = 1_500
# The pool, the blocks in flight, the call being mixed, the one waiting and the one in training.
_COPIES_OF_A_CALL = 7
_PASSES_PER_ROW = 3


@dataclasses.dataclass(frozen=True)
class SAC(AlgorithmSettings):
    """Soft actor-critic."""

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
    learning_rate: float = setting(3e-4, "Adam's step size.", above=0, most=10)
    critic_learning_rate: float | None = setting(None, "None: learning_rate.", above=0, most=10)
    temperature_learning_rate: float | None = setting(
        None, "None: learning_rate.", above=0, most=10
    )
    gamma: float = setting(0.99, "The discount.", least=0, most=1)
    tau: float = setting(0.005, "How fast the target critics follow.", above=0, most=1)
    n_step_returns: int = setting(1, "Rewards summed before bootstrapping.", least=1, most=1000)
    temperature: float = setting(1.0, "Weight of the entropy, at the start if learnt.", above=0)
    learn_temperature: bool = setting(True, "Tune the temperature towards target_entropy.")
    target_entropy: float | None = setting(None, "None: minus the size of an action.")
    normalize_observations: bool = setting(False, "Standardise Box observations but images.")
    block_length: int = setting(64, "Transitions in one replay item.", least=1, most=4096)
    pool_size: int = setting(
        16_384, "Transitions that the learner mixes minibatches from.", least=0, most=10**7
    )
    save_replay: bool = setting(False, "Save the replay with checkpoints, for --resume.")

    @property
    def warm_up_blocks(self) -> int:
        return max(1, math.ceil(self.learning_starts / self.block_length))

    @property
    def buffer_blocks(self) -> int:
        return math.ceil(self.buffer_size / self.block_length)

    def planned(self, config: Config) -> Config:
        config.policy.require_heads("pi", "qf")
        if config.run.deterministic:
            raise SettingsError("Run.deterministic is a PPO-only setting: SAC samples as it goes.")
        if self.buffer_blocks < self.warm_up_blocks or self.buffer_size < self.batch_size:
            least = max(self.warm_up_blocks * self.block_length, self.batch_size)
            raise SettingsError(
                f"SAC.buffer_size = {self.buffer_size:,} cannot hold a warm-up of "
                f"{self.learning_starts:,} and a batch of {self.batch_size:,}, so learning would "
                f"never start. Make it at least {least:,}."
            )
        least = self.learning_starts + math.ceil(self.gradient_steps / self.updates_per_step)
        if config.run.total_timesteps < least:
            raise SettingsError(
                f"Run.total_timesteps = {config.run.total_timesteps:,} ends before the first "
                f"update. Make it at least {least:,}, or lower SAC.learning_starts "
                f"({self.learning_starts:,}) or SAC.gradient_steps ({self.gradient_steps:,})."
            )
        length = max(_UNROLL_LENGTH, 4 * self.n_step_returns)
        config = config.with_defaults("collection", unroll_length=length)
        if config.unroll_length < self.n_step_returns:
            raise SettingsError(
                f"SAC.n_step_returns = {self.n_step_returns} needs a Collection.unroll_length of "
                f"at least as much, not {config.unroll_length}."
            )
        return config

    def fitted(self, config: Config, task: Task) -> Config:
        if not task.bounded_box_action:
            raise SettingsError(
                "SAC needs a Box action space of floats with finite bounds. "
                "Bound the actions, or use --algorithm=ppo."
            )
        config = config.with_defaults(
            "policy", net_arch=(256, 256), activation_fn="relu", ortho_init=False
        )
        return config.with_defaults("algorithm", target_entropy=-task.action_size)

    def memory_needs(self, config: Config, task: Task, memory: int) -> list[MemoryNeed]:
        vectors = 2 * (task.observation_bytes - task.image_bytes) + 4 * task.action_size + 8
        per_block = _REVERB_BYTES_PER_ITEM + task.image_bytes
        stored = vectors + task.newest_frame_bytes + per_block / self.block_length
        # A short run fills only part of its buffer, but a resume could fill it all.
        fits = self.buffer_size * stored <= memory
        held = min(self.buffer_size, config.run.total_timesteps) if fits else self.buffer_size
        sampled = _COPIES_OF_A_CALL * 2 * task.step_bytes
        row = self.gradient_steps * sampled + _PASSES_PER_ROW * task.minibatch_row_bytes
        needs = [
            MemoryNeed("replay_server", "SAC.buffer_size", held, stored),
            MemoryNeed("learner", "SAC.batch_size", self.batch_size, row),
        ]
        if self.save_replay:
            unsaved = min(held, config.run.save_freq or held)
            needs.append(MemoryNeed("learner", "Run.save_freq", unsaved, 3 * stored))
        return needs
