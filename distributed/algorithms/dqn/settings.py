"""The gin section `DQN`."""

import dataclasses
from typing import Literal

from distributed.algorithms.replay.settings import ReplaySettings
from distributed.run.config import WARNING, Config
from distributed.run.errors import SettingsError
from distributed.run.optimizer_settings import OptimizerSettings
from distributed.run.section import setting
from distributed.run.sizes import MemoryNeed, Task

_ONLY_FOR = {
    "schedule": ("exploration_initial_eps", "exploration_fraction"),
    "ladder": ("ladder_eps", "ladder_exponent"),
}
# The differences between every pair of quantiles, their losses and their gradients.
_COPIES_OF_A_QUANTILE_PAIR = 6
# Per unit of an LSTM: two numbers in each call that is built, waits or is trained on.
_COPIES_OF_A_STATE, _ACTIVATIONS_OF_A_CELL = 14, 60


@dataclasses.dataclass(frozen=True)
class DQN(OptimizerSettings, ReplaySettings):
    """Double, duelling, n-step Q-learning from prioritised replay."""

    takes_model = takes_memory = has_first_priorities = True
    network = (
        *ReplaySettings.network,
        "dueling",
        "n_quantiles",
        "rescale_values",
        "normalize_rewards",
    )  # type: ignore[assignment]
    in_items = (*ReplaySettings.in_items, "burn_in")  # type: ignore[assignment]
    shaping = (  # type: ignore[assignment]
        *dict.fromkeys((*ReplaySettings.shaping, *network, *in_items)),
        "priority_exponent",
        "priority_max_share",
        "exploration",
        *_ONLY_FOR["ladder"],
    )

    learning_rate: float = setting(5e-4, "The step size at the start.", above=0, most=10)
    batch_size: int | None = setting(  # type: ignore[assignment]
        None,
        "Transitions in one gradient step. None: 128, or 256 with Policy.memory.",
        least=1,
        most=10**6,
    )
    buffer_size: int = setting(100_000, "Transitions that the replay holds.", least=1)
    learning_starts: int = setting(1_000, "Steps of random play before the first update.", least=0)
    updates_per_step: float = setting(
        0.25, "Gradient steps per environment step.", above=0, most=1000
    )
    gradient_steps: int | None = setting(  # type: ignore[assignment]
        None,
        "Gradient steps in one graph call. None: 32, or 8 with Policy.memory.",
        least=1,
        most=10_000,
    )
    n_step_returns: int = setting(3, "Rewards summed before bootstrapping.", least=1, most=1000)
    block_length: int | None = setting(  # type: ignore[assignment]
        None,
        "Transitions in one replay item, which with Policy.memory is one sequence. None: 16, or "
        "32 with Policy.memory.",
        least=1,
        most=4096,
    )
    pool_size: int = setting(
        4_096, "Transitions in the learner's shuffle buffer.", least=0, most=10**7
    )
    priority_exponent: float = setting(
        0.6, "Sample blocks by their error to this power; 0 is uniform.", least=0, most=1
    )
    priority_max_share: float = setting(
        0.9, "A block's error is this share of its largest, and the rest its mean.", least=0, most=1
    )
    importance_exponent: float = setting(
        1.0,
        "How fully importance weights correct for priorities. Below 1, rare outcomes count for "
        "too much.",
        least=0,
        most=1,
    )

    double_q: bool = setting(True, "The online network picks the action that the target values.")
    dueling: bool = setting(True, "Q is a state's value plus advantages. Not for a Policy.model.")
    n_quantiles: int = setting(
        1, "Quantiles of each return to learn; 1 learns its mean.", least=1, most=1000
    )
    loss: Literal["huber", "squared"] = setting(
        "squared", "Of the TD error. 'huber' discounts rare large rewards."
    )
    max_grad_norm: float | None = setting(
        None,
        "Clips the gradient's norm, which discounts rare large rewards. None does not.",
        above=0,
    )
    normalize_rewards: bool = setting(False, "Divide rewards by the size of the return.")
    target_update_interval: int = setting(
        1_000, "Environment steps between updates of the target network.", least=1
    )
    tau: float = setting(1.0, "How far such an update moves it; 1 copies.", above=0, most=1)
    rescale_values: bool | None = setting(
        None,
        "Learn roughly the square roots of returns. None: with Policy.memory and no quantiles.",
    )
    rescale_targets: bool = setting(
        False,
        "With rescale_values, fit the mean of the roots, which discounts rare large rewards.",
    )
    burn_in: int | None = setting(
        None,
        "With Policy.memory, steps before a sequence that only renew its stored state. None: a "
        "quarter of block_length.",
        least=0,
        most=4096,
    )

    exploration: Literal["schedule", "ladder"] = setting(
        "schedule", "One epsilon that falls, or a fixed one for each environment."
    )
    exploration_initial_eps: float = setting(1.0, "The schedule's first epsilon.", least=0, most=1)
    exploration_final_eps: float = setting(
        0.05, "Its last, and with a ladder that of sampled evaluation.", least=0, most=1
    )
    exploration_fraction: float = setting(
        0.1, "The share of the run over which it falls.", above=0, most=1
    )
    exploration_duration: float = setting(
        1.0, "The mean number of steps for which a random action is repeated.", least=1, most=1000
    )
    ladder_eps: float = setting(0.4, "The ladder's largest epsilon.", above=0, most=1)
    ladder_exponent: float = setting(
        7.0, "Its smallest is ladder_eps to the power of 1 plus this.", least=0, most=100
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

    @property
    def stored_per_transition(self) -> float:
        return 1 + (self.burn_in or 0) / (self.block_length or 1)

    def planned(self, config: Config) -> Config:
        config.policy.require_heads("qf")
        if config.policy.memory:
            config = _with_sequences(config)
        elif self.burn_in is not None:
            raise SettingsError("DQN.burn_in needs Policy.memory = 'gru' or 'lstm'.")
        config = config.with_defaults(
            "algorithm", batch_size=128, gradient_steps=32, block_length=16, rescale_values=False
        )
        if self.target_update_interval > config.run.total_timesteps:
            config = config.noting(
                f"{WARNING}DQN.target_update_interval = {self.target_update_interval:,} is more "
                f"than the run's {config.run.total_timesteps:,} steps, so the target network "
                "stays as it starts."
            )
        return ReplaySettings.planned(config.algorithm, config)

    def fitted(self, config: Config, task: Task) -> Config:
        if task.action_kind != "discrete":
            others = "ppo or --algorithm=sac" if task.bounded_box_action else "ppo"
            raise SettingsError(
                f"DQN needs a Discrete action space, and this one is {task.action_kind!r}. Use "
                f"--algorithm={others}, or a wrapper that numbers the actions."
            )
        is_one_image = task.has_images and task.fields == 1
        return config.with_defaults(
            "policy",
            net_arch=() if is_one_image else (256, 256) if task.has_images else (64, 64),
            activation_fn="relu",
            ortho_init=False,
        )

    def memory_needs(self, config: Config, task: Task, memory: int) -> list[MemoryNeed]:
        needs = super().memory_needs(config, task, memory)
        if config.policy.memory:
            rows = self.minibatch_size * self.stored_per_transition
            numbers = _COPIES_OF_A_STATE * (self.gradient_steps or 1) + _ACTIVATIONS_OF_A_CELL
            size, each = config.policy.memory_size, 4 * numbers * rows
            needs.append(MemoryNeed("learner", "Policy.memory_size", size, each))
        if self.n_quantiles > 1:
            numbers = _COPIES_OF_A_QUANTILE_PAIR * (self.n_quantiles + task.logits)
            each = 4 * numbers * self.minibatch_size
            needs.append(MemoryNeed("learner", "DQN.n_quantiles", self.n_quantiles, each))
        return needs


def _with_sequences(config: Config) -> Config:
    length = config.algorithm.block_length or 32
    config = config.with_defaults(
        "algorithm",
        block_length=length,
        batch_size=max(1, 256 // length) * length,
        gradient_steps=8,
        burn_in=length // 4,
        rescale_values=config.algorithm.n_quantiles == 1,
    )
    settings = config.algorithm
    if settings.batch_size % length:
        nearest = max(1, round(settings.batch_size / length)) * length
        raise SettingsError(
            f"With Policy.memory a minibatch is whole sequences of DQN.block_length = {length}, so "
            f"DQN.batch_size must be a multiple of that, such as {nearest}, not "
            f"{settings.batch_size}."
        )
    if settings.n_step_returns > length:
        raise SettingsError(
            f"With Policy.memory returns are summed within a sequence, so DQN.n_step_returns = "
            f"{settings.n_step_returns} needs a DQN.block_length of at least as much, not {length}."
        )
    return config
