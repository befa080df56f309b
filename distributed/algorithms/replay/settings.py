"""The settings that every off-policy algorithm has."""

import dataclasses
import math
from typing import ClassVar, Literal

from distributed.config.errors import SettingsError
from distributed.config.settings.algorithm import AlgorithmSettings, OptimizerSettings
from distributed.config.settings.config import Config
from distributed.config.settings.section import setting, share
from distributed.config.settings.sizes import MemoryNeed, Task

SEGMENT_BYTES = 32_000_000
"""The learner writes the replay to disk whenever this much of it is new."""
_UNROLL_LENGTH = 64  # Shorter ones spend on messages the second core that the update could use.
_REVERB_BYTES_PER_ITEM = 1_500
# The shuffle buffer, the blocks in flight, and the calls being built, waiting and trained on.
_COPIES_OF_A_CALL = 7
_PASSES_PER_ROW = 3
_SEQUENCE_LENGTH = 32
_FUTURE_GOALS = 8
# Per unit of an LSTM: two numbers in each call that is built, waits or is trained on.
_COPIES_OF_A_STATE = 14
_ACTIVATIONS_OF_A_CELL = 60


@dataclasses.dataclass(frozen=True)
class ReplaySettings(AlgorithmSettings):
    """An algorithm that trains on transitions sampled from a replay buffer.

    Attributes:
        has_first_priorities: Its builder has `estimate_errors`, so collectors give priorities.
    """

    has_first_priorities: ClassVar[bool] = False
    takes_mixed_columns = takes_whole_episodes = True
    takes_determinism = False  # The learner samples as it goes.
    default_collectors = 1
    default_envs_per_collector = 1

    batch_size: int = setting(256, "Transitions in one gradient step.", least=1, most=10**6)
    buffer_size: int = setting(1_000_000, "Transitions that the replay holds.", least=1)
    learning_starts: int = setting(100, "Steps of random play before the first update.", least=0)
    updates_per_step: float = setting(
        1.0, "Gradient steps per environment step.", above=0, most=1000
    )
    gradient_steps: int = setting(32, "Gradient steps in one graph call.", least=1, most=10_000)
    gamma: float = share(0.99, "The discount.", agreed="items")
    n_step_returns: int = setting(
        1, "Rewards summed before bootstrapping.", least=1, most=1000, agreed="items"
    )
    normalize_observations: bool = setting(
        False, "Standardise Box observations but images.", agreed="weights"
    )
    block_length: int = setting(
        64, "Transitions in one replay item.", least=1, most=4096, agreed="items"
    )
    pool_size: int = setting(
        16_384, "Transitions in the learner's shuffle buffer.", least=0, most=10**7
    )
    priority_exponent: float = share(
        0.0, "Sample blocks by their error to this power; 0 is uniform."
    )
    priority_max_share: float = share(
        0.0, "A block's error is this share of its largest, and the rest its mean."
    )
    importance_exponent: float = share(0.4, "How fully importance weights correct for priorities.")
    save_replay: bool = setting(
        True, "Save the replay with checkpoints, for --resume.", agreed="roles"
    )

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
        summed = self.n_step_returns or 1  # A default that is filled later fits the unroll.
        length = max(_UNROLL_LENGTH, 4 * summed)
        config = config.with_defaults("collection", unroll_length=length)
        if config.unroll_length < summed:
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
        state = 4 * policy.memory_size * {None: 0, "lstm": 2}.get(policy.memory, 1)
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


@dataclasses.dataclass(frozen=True)
class QLearningSettings(OptimizerSettings, ReplaySettings):
    """What SAC and DQN share. With `Policy.memory`, each block is one sequence."""

    takes_model = takes_memory = takes_curiosity = takes_several_policies = True
    shared_by_policies = (
        *("buffer_size", "learning_starts", "updates_per_step", "block_length"),
        *("priority_exponent", "priority_max_share", "save_replay"),
    )

    normalize_rewards: bool = setting(
        False, "Divide rewards by the size of the return.", agreed="weights"
    )
    burn_in: int | None = setting(
        None,
        "With Policy.memory, steps before a sequence that only renew its stored state. None: a "
        "quarter of block_length.",
        least=0,
        most=4096,
        agreed="items",
    )
    imitation_steps: int | None = setting(
        None,
        "Environment steps, after any critic_warm_up, over which a penalty for leaving the "
        "replay's actions fades. None: some if --init_from is a cloned policy, and else none.",
        least=0,
    )

    hindsight: bool | Literal["future", "final"] | None = setting(
        None,
        "Also train as if the goal had been one that the episode reached later, or at its end. "
        "None: 'future' for a goal environment, without Policy.memory.",
        agreed="items",
    )

    @property
    def stored_per_transition(self) -> float:
        return 1 + (self.burn_in or 0) / (self.block_length or 1)

    @property
    def may_relabel_goals(self) -> bool:
        return self.hindsight is not False

    @property
    def other_goals(self) -> int:
        """How many goals a transition keeps besides its own."""
        return {"future": _FUTURE_GOALS, "final": 1}.get(str(self.hindsight), 0)

    def with_hindsight(self, config: Config, task: Task) -> Config:
        """Fills `hindsight`, which needs whole episodes."""
        if self.hindsight and not task.goal_bytes:
            raise SettingsError(
                f"{type(self).__name__}.hindsight needs one agent's Dict observation with "
                "'achieved_goal' and 'desired_goal' of one shape, and an environment with "
                "compute_reward(achieved_goal, desired_goal, info). Add those, or leave it out."
            )
        if not (task.goal_bytes and self.may_relabel_goals):
            return config.changed("algorithm", hindsight=False)
        if self.hindsight is True:
            config = config.changed("algorithm", hindsight="future")
        config = config.with_derived("the environment's goals", "algorithm", hindsight="future")
        return config.changed("collection", whole_episodes=True)

    def _transition_bytes(self, config: Config, task: Task) -> float:
        return super()._transition_bytes(config, task) + self.other_goals * (task.goal_bytes + 8)

    def with_sequences(self, config: Config) -> Config:
        """Returns the config with its sequences planned, if it has `Policy.memory`."""
        name = type(self).__name__
        if not config.policy.memory:
            if self.burn_in is not None:
                raise SettingsError(f"{name}.burn_in needs Policy.memory.")
            return config
        if self.hindsight:
            raise SettingsError(
                f"{name}.hindsight does not work with Policy.memory, whose stored states have seen "
                "the original goal. Leave one of them out."
            )
        length = self.block_length or _SEQUENCE_LENGTH
        batch_size = self.batch_size or max(1, 256 // length) * length
        if batch_size % length:
            raise SettingsError(
                f"With Policy.memory a minibatch is whole sequences of {name}.block_length = "
                f"{length}, so {name}.batch_size must be a multiple of that, such as "
                f"{max(1, round(batch_size / length)) * length}, not {batch_size}."
            )
        if (self.n_step_returns or 1) > length:
            raise SettingsError(
                f"With Policy.memory returns are summed within a sequence, so {name}.block_length "
                f"must be at least {name}.n_step_returns = {self.n_step_returns}, not {length}."
            )
        return config.with_defaults(
            "algorithm",
            block_length=length,
            batch_size=batch_size,
            burn_in=length // 4,
            hindsight=False,
        )

    def memory_needs(self, config: Config, task: Task, memory: int) -> list[MemoryNeed]:
        needs = super().memory_needs(config, task, memory)
        if config.policy.memory:
            numbers = _COPIES_OF_A_STATE * self.gradient_steps + _ACTIVATIONS_OF_A_CELL
            each = 4 * numbers * self.batch_size * self.stored_per_transition
            size = config.policy.memory_size
            needs.append(MemoryNeed("learner", "Policy.memory_size", size, each))
        return needs
