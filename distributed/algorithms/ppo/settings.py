"""The gin section `PPO`."""

import dataclasses
from typing import Literal

from distributed.config.errors import SettingsError
from distributed.config.settings.algorithm import (
    OPEN_SCHEDULE_DOC,
    SCHEDULE_DOC,
    HorizonSettings,
    OnPolicySettings,
    OptimizerSettings,
    nearest_divisor,
)
from distributed.config.settings.config import Config
from distributed.config.settings.section import setting, share
from distributed.config.settings.shared import Schedule
from distributed.config.settings.sizes import Horizon, MemoryNeed, Task
from distributed.config.values import Reference

# For each unit of an LSTM: the copies of a step's stored state, and its activations in a minibatch.
_STATE_BYTES, _SEQUENCE_BYTES = 48, 160
_BY_HORIZON: dict[Horizon, dict[str, float]] = {
    "short": {"gamma": 0.99, "gae_lambda": 0.85, "ent_coef": 0.0},
    "medium": {"gamma": 0.995, "gae_lambda": 0.95, "ent_coef": 0.003},
    "long": {"gamma": 0.999, "gae_lambda": 0.99, "ent_coef": 0.003},
}
# The more slowly a state changes, the more of the noise cancels out.
_FIRST_LOG_STD: dict[Horizon, float] = {"short": -0.7, "medium": -0.5, "long": -0.3}
# A shorter run cannot average out the variance of such long returns.
_FEWEST_STEPS_FOR_LONG = 300_000


@dataclasses.dataclass(frozen=True)
class PPO(HorizonSettings, OptimizerSettings, OnPolicySettings):
    """Proximal policy optimisation."""

    takes_model = takes_memory = takes_composite_actions = takes_critic_fields = True
    takes_several_policies = True
    takes_global_state = takes_mixed_columns = takes_whole_episodes = takes_curiosity = True

    learning_rate: float | None = setting(  # type: ignore[assignment]
        None, "The first step size. None: 0.0005 for dense networks, or 0.0003.", above=0, most=10
    )
    learning_rate_schedule: Schedule | Reference | None = setting(  # type: ignore[assignment]
        None, OPEN_SCHEDULE_DOC
    )
    desired_kl: float | None = setting(
        None,
        "The policy's rate follows this KL of an update, times the schedule's share; 0 does not. "
        "None: 0.015 if the rate is a default for dense networks.",
        least=0,
    )
    critic_learning_rate: float | None = setting(
        None,
        "Gives the critic an optimiser and a gradient clip of its own. None: 0.001 if the rate is "
        "a default for dense networks, and else it shares the policy's.",
        above=0,
        most=10,
        live=True,
    )
    batch_size: int = setting(256, "Steps in one minibatch.", least=1)
    n_epochs: int | None = setting(
        None,
        "Passes over each update's steps. None: 10, or 4 for images and sets.",
        least=1,
        most=10_000,
    )
    gamma: float | None = share(None, "The discount. None: by horizon, or 0.99.", agreed="roles")
    gae_lambda: float | None = share(
        None, "The lambda of the advantage estimate. None: by horizon, or 0.95."
    )
    clip_range: float = setting(
        0.2, "How far the probability ratio may move from 1.", above=0, live=True
    )
    clip_range_schedule: Schedule | Reference = setting("constant", SCHEDULE_DOC)
    clip_range_warm_up: float = setting(0.0, "As for the learning rate.", least=0, most=0.99)
    clip_range_floor: float = share(0.0, "As for the learning rate.")
    clip_range_vf: float | None = setting(
        None, "How far a value may move in one update. None: freely.", above=0
    )
    ent_coef: float | None = setting(
        None,
        "Weight of the entropy bonus. None: by horizon, or 0; for images 0.01.",
        least=0,
        live=True,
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
    center_values: bool | None = setting(
        None,
        "Learn the mean value as an offset, apart from the critic. None: for dense networks.",
        agreed="weights",
    )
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
        if self.baseline == "task_mean" and config.curiosity.coef:
            raise SettingsError(
                "PPO.baseline = 'task_mean' has no critic to learn Curiosity.coef's bonus."
            )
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
        if task.horizon == "long" and config.run.total_timesteps < _FEWEST_STEPS_FOR_LONG:
            task = dataclasses.replace(task, horizon="medium")
        config = self.with_horizon(config, task)
        if horizon := config.algorithm.horizon:
            source = f"the {horizon} horizon"
            config = config.with_derived(source, "algorithm", **_BY_HORIZON[horizon])
            if not task.logits:
                config = config.with_derived(source, "policy", log_std_init=_FIRST_LOG_STD[horizon])
        is_dense = task.is_for_dense_networks(config.policy)
        if is_dense:
            config = self._for_dense_networks(config)
        config = self.with_rate(config, 5e-4 if is_dense else None, 3e-4)
        return (
            super()
            .fitted(config, task)
            .with_defaults(
                "algorithm",
                n_epochs=4 if task.has_images or task.set_rows else 10,
                ent_coef=0.01 if task.has_images else 0.0,
                gamma=0.99,
                gae_lambda=0.95,
                desired_kl=0.0,
                center_values=False,
            )
        )

    def _for_dense_networks(self, config: Config) -> Config:
        """Fills in a small policy beside a stronger critic, and a rate that follows the KL."""
        if config.policy.activation_fn is None and config.policy.normalize_layers is None:
            config = config.with_defaults(
                "policy",
                critic_activation_fn="relu",
                normalize_layers="critic",
                net_arch={"pi": (64, 64), "vf": (128, 128)},
            )
        config = config.with_defaults("algorithm", center_values=self.baseline == "critic")
        if self.leaves_rate_open:
            config = config.with_defaults("algorithm", desired_kl=0.015, critic_learning_rate=1e-3)
        return config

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
