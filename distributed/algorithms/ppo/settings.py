"""The gin section `PPO`."""

import dataclasses
from typing import Literal

from distributed.config.errors import SettingsError
from distributed.config.settings.algorithm import (
    SCHEDULE_DOC,
    OnPolicySettings,
    OptimizerSettings,
    nearest_divisor,
)
from distributed.config.settings.config import Config
from distributed.config.settings.section import setting, share
from distributed.config.settings.shared import Schedule
from distributed.config.settings.sizes import MemoryNeed, Task
from distributed.config.values import Reference

# For each unit of an LSTM: the copies of a step's stored state, and its activations in a minibatch.
_STATE_BYTES, _SEQUENCE_BYTES = 48, 160


@dataclasses.dataclass(frozen=True)
class PPO(OptimizerSettings, OnPolicySettings):
    """Proximal policy optimisation."""

    takes_model = takes_memory = takes_composite_actions = takes_critic_fields = True
    takes_global_state = takes_mixed_columns = takes_whole_episodes = True

    batch_size: int = setting(256, "Steps in one minibatch.", least=1)
    n_epochs: int | None = setting(
        None, "Passes over each update's steps. None: 10, or 4 for images.", least=1, most=10_000
    )
    gamma: float = share(0.99, "The discount.", agreed="roles")
    gae_lambda: float = share(0.95, "The lambda of the advantage estimate.")
    clip_range: float = setting(0.2, "How far the probability ratio may move from 1.", above=0)
    clip_range_schedule: Schedule | Reference = setting("constant", SCHEDULE_DOC)
    clip_range_warm_up: float = setting(0.0, "As for the learning rate.", least=0, most=0.99)
    clip_range_floor: float = share(0.0, "As for the learning rate.")
    clip_range_vf: float | None = setting(
        None, "How far a value may move in one update. None: freely.", above=0
    )
    ent_coef: float | None = setting(
        None, "Weight of the entropy bonus. None: 0, or 0.01 for images.", least=0
    )
    ent_coef_schedule: Schedule | Reference = setting("constant", SCHEDULE_DOC)
    ent_coef_warm_up: float = setting(0.0, "As for the learning rate.", least=0, most=0.99)
    ent_coef_floor: float = share(0.0, "As for the learning rate.")
    vf_coef: float = setting(0.5, "Weight of the value loss.", least=0)
    max_grad_norm: float | None = setting(0.5, "Clips the gradient's norm; None does not.", above=0)
    target_kl: float | None = setting(
        None, "An update stops early once its KL passes 1.5 times this.", above=0
    )
    normalize_advantage: bool = setting(True, "Standardise advantages in each minibatch.")
    normalize_observations: bool = setting(
        True, "Standardise Box observations but images.", agreed="weights"
    )
    normalize_rewards: bool = setting(True, "Divide rewards by the spread of the return.")
    clip_reward: float | None = setting(
        None, "Clips normalised rewards, which discounts rare large ones. None does not.", above=0
    )
    sequence_length: int = setting(
        32, "With Policy.memory: the steps that gradients cross.", least=1, most=4096
    )
    baseline: Literal["critic", "task_mean"] = setting(
        "critic", "What returns are compared with. 'task_mean' needs Collection.whole_episodes."
    )
    baseline_decay: float = share(
        0.8, "The share of a task's mean that an update with that task keeps."
    )
    critic_warm_up: int | None = setting(
        None, "Environment steps that train only the critic. None: 0, but after cloning.", least=0
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check_schedule("clip_range")
        self.check_schedule("ent_coef")

    def planned(self, config: Config) -> Config:
        config.policy.require_heads("pi", "vf")
        if self.baseline == "task_mean" and not config.collection.whole_episodes:
            raise SettingsError(
                "PPO.baseline = 'task_mean' needs Collection.whole_episodes = True."
            )
        if self.baseline == "task_mean" and self.critic_warm_up:
            raise SettingsError("PPO.baseline = 'task_mean' has no critic for PPO.critic_warm_up.")
        config = super().planned(config)
        total = config.run.total_timesteps
        n_steps = config.algorithm.n_steps
        if self.critic_warm_up and self.critic_warm_up > total - n_steps:
            raise SettingsError(
                f"PPO.critic_warm_up = {self.critic_warm_up:,} leaves the policy no whole update "
                f"of the run's {total:,} steps. Lower it, or raise Run.total_timesteps."
            )
        config = _dividing(config, "batch_size", config.algorithm.n_steps, "an update")
        if not config.policy.memory:
            return config
        return _dividing(config, "sequence_length", config.algorithm.batch_size, "a minibatch")

    def fitted(self, config: Config, task: Task) -> Config:
        n_epochs, ent_coef = (4, 0.01) if task.has_images else (10, 0.0)
        config = super().fitted(config, task)
        return config.with_defaults("algorithm", n_epochs=n_epochs, ent_coef=ent_coef)

    def memory_needs(self, config: Config, task: Task, memory: int) -> list[MemoryNeed]:
        minibatch = MemoryNeed(
            "learner", "PPO.batch_size", self.batch_size, task.minibatch_row_bytes(config.policy)
        )
        needs = [*super().memory_needs(config, task, memory), minibatch]
        if config.policy.memory:
            per_unit = _STATE_BYTES * self.n_steps + _SEQUENCE_BYTES * self.batch_size
            needs.append(
                MemoryNeed("learner", "Policy.memory_size", config.policy.memory_size, per_unit)
            )
        return needs


def _dividing(config: Config, name: str, steps: int, whole: str) -> Config:
    """Rounds a setting to a divisor of `steps`."""
    asked = getattr(config.algorithm, name)
    if (rounded := nearest_divisor(steps, asked)) == asked:
        return config
    return config.changed("algorithm", **{name: rounded}).noting(
        f"PPO.{name} is rounded from {asked:,} to {rounded:,}, "
        f"which divides the {steps:,} steps of {whole}."
    )
