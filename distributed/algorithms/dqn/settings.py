"""The gin section `DQN`."""

import dataclasses
from typing import Literal

from distributed.algorithms.replay.settings import QLearningSettings, ReplaySettings
from distributed.config.errors import SettingsError, option
from distributed.config.settings.algorithm import OPEN_SCHEDULE_DOC
from distributed.config.settings.config import WARNING, Config
from distributed.config.settings.section import setting, share
from distributed.config.settings.shared import Schedule
from distributed.config.settings.sizes import MemoryNeed, Task
from distributed.config.values import Reference

_ONLY_FOR = {
    "schedule": ("exploration_initial_eps", "exploration_fraction"),
    "ladder": ("ladder_eps", "ladder_exponent"),
}
_SMALLEST_BUFFER, _LARGEST_BUFFER = 10_000, 100_000
# Normalised layers keep values from running away, so they allow larger and more frequent changes.
# With a lower discount, putting off a risky ending looks as good as reaching it.
_FOR_DENSE_NETWORKS = {"target_update_interval": 100, "advantage_learning": 0.5, "gamma": 0.995}
_FOR_OTHER_NETWORKS = {"target_update_interval": 1_000, "advantage_learning": 0.0, "gamma": 0.99}
# The differences between every pair of quantiles, their losses and their gradients.
_COPIES_OF_A_QUANTILE_PAIR = 6


@dataclasses.dataclass(frozen=True)
class DQN(QLearningSettings):
    """Double, duelling, n-step Q-learning from uniform or prioritised replay."""

    has_first_priorities = True

    learning_rate: float | None = setting(  # type: ignore[assignment]
        None, "The first step size. None: 0.001, or 0.0005 for images or memory.", above=0, most=10
    )
    learning_rate_schedule: Schedule | Reference | None = setting(  # type: ignore[assignment]
        None, OPEN_SCHEDULE_DOC
    )
    normalize_observations: bool | None = setting(  # type: ignore[assignment]
        None, "Standardise Box observations but images. None: True.", agreed="weights"
    )
    normalize_rewards: bool | None = setting(  # type: ignore[assignment]
        None, "Divide rewards by the size of the return. None: True.", agreed="weights"
    )
    batch_size: int | None = setting(  # type: ignore[assignment]
        None, "Transitions in a gradient step. None: 128; with memory 256.", least=1, most=10**6
    )
    buffer_size: int | None = setting(  # type: ignore[assignment]
        None,
        "Transitions that the replay holds. None: a quarter of the run, from 10,000 to 100,000.",
        least=1,
    )
    learning_starts: int = setting(1_000, "Steps of random play before the first update.", least=0)
    updates_per_step: float = setting(
        0.5, "Gradient steps per environment step.", above=0, most=1000
    )
    gradient_steps: int | None = setting(  # type: ignore[assignment]
        None, "Gradient steps in one graph call. None: 32; with memory 8.", least=1, most=10_000
    )
    gamma: float | None = share(  # type: ignore[assignment]
        None, "The discount. None: 0.995, or 0.99 for images, memory or hindsight.", agreed="items"
    )
    n_step_returns: int = setting(3, "Rewards summed before bootstrapping.", least=1, most=1000)
    block_length: int | None = setting(  # type: ignore[assignment]
        None, "Transitions in an item or a sequence. None: 16; with memory 32.", least=1, most=4096
    )
    pool_size: int = setting(
        4_096, "Transitions in the learner's shuffle buffer.", least=0, most=10**7
    )
    priority_exponent: float = share(
        0.0,
        "Sample blocks by their error to this power; 0 is uniform.",
        agreed="roles",
    )
    priority_max_share: float = share(
        0.9, "A block's error is this share of its largest, and the rest its mean.", agreed="roles"
    )
    importance_exponent: float = share(
        1.0, "How fully weights correct for priorities. Below 1, rare outcomes count too much."
    )

    double_q: bool = setting(True, "The online network picks the action that the target values.")
    dueling: bool = setting(
        True, "Q is a state's value plus advantages. Not for a Policy.model.", agreed="weights"
    )
    n_quantiles: int = setting(
        1, "Quantiles to learn; 1 learns the return's mean.", least=1, most=1000, agreed="weights"
    )
    loss: Literal["huber", "squared"] = setting(
        "squared", "Of the TD error. 'huber' discounts rare large rewards."
    )
    max_grad_norm: float | None = setting(
        None, "Clips the gradient's norm, if set, which discounts rare large rewards.", above=0
    )
    advantage_learning: float | None = setting(
        None,
        "The share of an action's shortfall from the best that is taken off its target. None: "
        "0.5; for images or memory 0.",
        least=0,
        most=0.99,
    )
    target_update_interval: int | None = setting(
        None,
        "Environment steps between updates of the target network. None: 100; for images or memory "
        "1,000.",
        least=1,
    )
    tau: float = setting(1.0, "How far such an update moves it; 1 copies.", above=0, most=1)
    rescale_values: bool | None = setting(
        None,
        "Learn roughly the square roots of returns. None: with Policy.memory and no quantiles.",
        agreed="weights",
    )
    rescale_targets: bool = setting(
        False, "With rescale_values, fit the mean of the roots, which discounts rare large rewards."
    )
    exploration: Literal["schedule", "ladder"] = setting(
        "schedule", "One epsilon that falls, or a fixed one for each environment.", agreed="roles"
    )
    exploration_initial_eps: float = share(1.0, "The schedule's first epsilon.")
    exploration_final_eps: float = share(
        0.01, "Its last, and with a ladder that of sampled evaluation."
    )
    exploration_fraction: float = setting(
        0.1, "The share of the run over which it falls.", above=0, most=1
    )
    exploration_duration: float | None = setting(
        None,
        "The mean number of steps for which a random action is repeated. None: mostly one or two, "
        "and now and then up to 100.",
        least=1,
        most=1000,
    )
    ladder_eps: float = setting(
        0.4, "The ladder's largest epsilon.", above=0, most=1, agreed="roles"
    )
    ladder_exponent: float = setting(
        7.0, "Its smallest is ladder_eps ** (1 + this).", least=0, most=100, agreed="roles"
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        other = "ladder" if self.exploration == "schedule" else "schedule"
        for name in _ONLY_FOR[other]:
            if getattr(self, name) != getattr(DQN, name):
                raise SettingsError(
                    f"DQN.{name} has no effect with DQN.exploration = {self.exploration!r}. Leave "
                    f"it at {getattr(DQN, name):g}, or set DQN.exploration = {other!r}."
                )

    def planned(self, config: Config) -> Config:
        config.policy.require_heads("qf")
        has_memory = bool(config.policy.memory)
        config = self.with_sequences(config).with_defaults(
            "algorithm",
            batch_size=128,
            block_length=16,
            gradient_steps=8 if has_memory else 32,
            rescale_values=has_memory and self.n_quantiles == 1,
        )
        # The steps of much older policies hold a short run back.
        recent = max(config.run.total_timesteps // 4, 2 * self.learning_starts, _SMALLEST_BUFFER)
        config = config.with_derived(
            "the run's length", "algorithm", buffer_size=min(recent, _LARGEST_BUFFER)
        )
        if (self.target_update_interval or 0) > config.run.total_timesteps:
            config = config.noting(
                f"{WARNING}DQN.target_update_interval = {self.target_update_interval:,} is more "
                f"than the run's {config.run.total_timesteps:,} steps, so the target network "
                "stays as it starts."
            )
        return ReplaySettings.planned(config.algorithm, config)

    def fitted(self, config: Config, task: Task) -> Config:
        if task.action_kind != "discrete":
            others = ("ppo", "sac") if task.bounded_box_action else ("ppo",)
            advice = " or ".join(option("algorithm", name) for name in others)
            raise SettingsError(
                f"DQN needs a Discrete action space, and this one is {task.action_kind!r}. Use "
                f"{advice}, or a wrapper that numbers the actions."
            )
        config = self.with_hindsight(config, task)
        if config.algorithm.hindsight:
            config = config.with_derived("hindsight", "algorithm", gamma=0.99)
        is_dense = not (task.has_images or config.policy.memory)
        config = config.with_defaults(
            "algorithm", normalize_observations=True, normalize_rewards=True
        )
        config = self.with_rate(config, 1e-3 if is_dense else None, 5e-4)
        for_network = _FOR_DENSE_NETWORKS if is_dense else _FOR_OTHER_NETWORKS
        config = config.with_derived("the kind of network", "algorithm", **for_network)
        if task.has_images:
            net_arch = () if task.fields == 1 else (256, 256)
        else:
            net_arch = (
                (128, 128) if is_dense and config.policy.normalize_layers is not False else (64, 64)
            )
        return config.with_defaults(
            "policy",
            net_arch=net_arch,
            activation_fn="relu",
            ortho_init=False,
            normalize_layers=is_dense,
        )

    def memory_needs(self, config: Config, task: Task, memory: int) -> list[MemoryNeed]:
        needs = super().memory_needs(config, task, memory)
        if self.n_quantiles > 1:
            numbers = _COPIES_OF_A_QUANTILE_PAIR * (self.n_quantiles + task.logits)
            each = 4 * numbers * self.minibatch_size
            needs.append(MemoryNeed("learner", "DQN.n_quantiles", self.n_quantiles, each))
        return needs
