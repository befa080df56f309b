"""The gin section `SAC`."""

import dataclasses
import math

from distributed.algorithms.replay.settings import QLearningSettings, ReplaySettings
from distributed.config.errors import SettingsError, option
from distributed.config.settings.algorithm import OPEN_SCHEDULE_DOC, HorizonSettings
from distributed.config.settings.config import Config
from distributed.config.settings.section import setting, share
from distributed.config.settings.shared import Schedule
from distributed.config.settings.sizes import Horizon, Task
from distributed.config.values import Reference

UNSCALED_TEMPERATURE = 1.0
"""The first temperature where rewards keep their own units."""
_BY_HORIZON: dict[Horizon, dict[str, float]] = {
    "short": {"gamma": 0.99, "n_step_returns": 1},
    "medium": {"gamma": 0.99, "n_step_returns": 3},
    "long": {"gamma": 0.995, "n_step_returns": 5},
}
# Goals from an episode's own future are near, and its later actions were not meant for them.
# With a longer view, a crash that ends a costly episode looks better than trying for the goal.
_FOR_HINDSIGHT = {"horizon": "short", "gamma": 0.95, "n_step_returns": 1}
_LONG_NOISE_CORRELATION = 0.9
_SHORTEST_WARM_UP, _LONGEST_WARM_UP = 100, 5_000
_ATOMS = 64


@dataclasses.dataclass(frozen=True)
class SAC(HorizonSettings, QLearningSettings):
    """Soft actor-critic."""

    takes_composite_actions = takes_critic_fields = takes_global_state = True

    learning_rate: float | None = setting(  # type: ignore[assignment]
        None, "The first step size. None: 0.001 for dense networks, or 0.0003.", above=0, most=10
    )
    learning_rate_schedule: Schedule | Reference | None = setting(  # type: ignore[assignment]
        None, OPEN_SCHEDULE_DOC
    )
    batch_size: int | None = setting(  # type: ignore[assignment]
        None, "Transitions in a gradient step. None: 128; with memory 256.", least=1, most=10**6
    )
    learning_starts: int | None = setting(  # type: ignore[assignment]
        None,
        "Steps of random play before the first update. None: a sixth of the run, up to 5,000.",
        least=0,
    )
    gamma: float | None = share(  # type: ignore[assignment]
        None, "The discount. None: by horizon, or 0.99; with hindsight 0.95.", agreed="items"
    )
    n_step_returns: int | None = setting(  # type: ignore[assignment]
        None,
        "Rewards summed before bootstrapping. None: by horizon, or 1.",
        least=1,
        most=1000,
        agreed="items",
    )
    normalize_observations: bool | None = setting(  # type: ignore[assignment]
        None, "Standardise Box observations but images. None: True.", agreed="weights"
    )
    normalize_rewards: bool | None = setting(  # type: ignore[assignment]
        None,
        "Divide rewards by the size of the return. None: unless the temperature is fixed, and "
        "thus in the rewards' own units.",
        agreed="weights",
    )
    n_atoms: int | None = setting(
        None,
        "Returns whose probabilities a critic learns; with 1 it learns their mean. None: 64 for "
        "dense networks with a Box action, normalised rewards and no curiosity.",
        least=1,
        most=1000,
        agreed="weights",
    )
    policy_delay: int | None = setting(
        None,
        "The critics' gradient steps for each of the actor's. None: 2 with several atoms, or 1.",
        least=1,
        most=16,
    )
    pessimism: float | None = share(
        None,
        "How far targets lean from the twin critics' mean to the lower one. Below 1, the actor "
        "follows the mean. None: 0.5 with several atoms, or 1.",
    )
    block_length: int | None = setting(  # type: ignore[assignment]
        None, "Transitions in an item or a sequence. None: 16; with memory 32.", least=1, most=4096
    )
    critic_learning_rate: float | None = setting(
        None, "None: learning_rate.", above=0, most=10, live=True
    )
    temperature_learning_rate: float | None = setting(
        None, "None: learning_rate.", above=0, most=10, live=True
    )
    tau: float | None = setting(
        None,
        "How fast the target critics follow. None: 0.01 for dense networks, or 0.005.",
        above=0,
        most=1,
    )
    temperature: float | None = setting(
        None,
        "Weight of the entropy, at the start if learnt. None: 0.01, or 0.1 for a Discrete action; "
        "without normalize_rewards 1.",
        above=0,
    )
    learn_temperature: bool = setting(True, "Tune the temperature towards target_entropy.")
    target_entropy: float | None = setting(
        None,
        "None: minus the size of a Box action, halved with several atoms; or by "
        "target_entropy_share.",
    )
    target_entropy_share: float = setting(
        0.5, "For a Discrete action: a share of a uniform choice's entropy.", above=0, most=0.98
    )
    critic_warm_up: int | None = setting(
        None,
        "Environment steps in which only the critics train. None: some if --init_from is a cloned "
        "policy, and else none.",
        least=0,
    )

    def planned(self, config: Config) -> Config:
        config.policy.require_heads("pi", "qf")
        if (self.critic_warm_up or 0) >= config.run.total_timesteps:
            raise SettingsError(
                f"SAC.critic_warm_up = {self.critic_warm_up:,} leaves the actor none of the run's "
                f"{config.run.total_timesteps:,} steps. Lower it, or raise Run.total_timesteps."
            )
        if 0 < (self.critic_warm_up or 0) <= (self.learning_starts or 0):
            raise SettingsError(
                f"SAC.critic_warm_up = {self.critic_warm_up:,} counts from the run's start, so it "
                f"is over by SAC.learning_starts = {self.learning_starts:,}. Raise it, or set 0."
            )
        if self.gradient_steps % (self.policy_delay or 1):
            raise SettingsError(
                f"SAC.gradient_steps = {self.gradient_steps} must be a multiple of "
                f"SAC.policy_delay = {self.policy_delay}."
            )
        config = self.with_sequences(config)
        config = config.with_defaults("algorithm", block_length=16, batch_size=128)
        warm_up = min(max(config.run.total_timesteps // 6, _SHORTEST_WARM_UP), _LONGEST_WARM_UP)
        room = min(self.buffer_size, self.critic_warm_up or self.buffer_size) // 2
        config = config.with_derived(
            "the run's length", "algorithm", learning_starts=min(warm_up, room)
        )
        return ReplaySettings.planned(config.algorithm, config)

    def fitted(self, config: Config, task: Task) -> Config:
        is_discrete = task.action_kind == "discrete"
        if not (is_discrete or task.bounded_box_action):
            raise SettingsError(
                "SAC needs a Discrete action space, or one that is all Boxes with finite bounds. "
                f"Bound the actions, or use {option('algorithm', 'ppo')}."
            )
        config = self.with_hindsight(config, task)
        config = self._with_networks(self._with_returns(config, task), task)
        has_share = self.target_entropy_share != SAC.target_entropy_share
        if has_share and not (is_discrete and self.target_entropy is None):
            raise SettingsError(
                "SAC.target_entropy_share has no effect with a Box action space or with "
                "SAC.target_entropy. Remove it."
            )
        if not is_discrete:
            each = -0.5 if config.algorithm.n_atoms > 1 else -1
            return config.with_defaults("algorithm", target_entropy=each * task.action_size)
        most = math.log(task.logits)
        if self.target_entropy is not None and not 0 < self.target_entropy < most:
            raise SettingsError(
                f"The entropy of a choice among {task.logits:,} actions lies between 0 and "
                f"{most:.3g}, and SAC.target_entropy is {self.target_entropy:g}. Leave it out."
            )
        return config

    def _with_returns(self, config: Config, task: Task) -> Config:
        """Fills in how returns are summed and scaled, and the temperature that suits that scale."""
        if config.algorithm.hindsight:
            config = config.with_derived("hindsight", "algorithm", **_FOR_HINDSIGHT)
        config = self.with_horizon(config, task)
        if horizon := config.algorithm.horizon:
            source = f"the {horizon} horizon"
            values = _BY_HORIZON[horizon].copy()
            values["n_step_returns"] = min(values["n_step_returns"], config.unroll_length)
            config = config.with_derived(source, "algorithm", **values)
            if horizon == "long" and task.bounded_box_action:
                noise = {"noise_correlation": _LONG_NOISE_CORRELATION}
                config = config.with_derived(source, "collection", **noise)
        config = config.with_defaults(
            "algorithm",
            gamma=0.99,
            n_step_returns=1,
            normalize_observations=True,
            normalize_rewards=self.learn_temperature,
        )
        for_scaled_rewards = 0.01 if task.bounded_box_action else 0.1
        temperature = (
            for_scaled_rewards if config.algorithm.normalize_rewards else UNSCALED_TEMPERATURE
        )
        return config.with_defaults("algorithm", temperature=temperature)

    def _with_networks(self, config: Config, task: Task) -> Config:
        """Fills in the networks, and how fast they train."""
        is_dense = task.is_for_dense_networks(config.policy)
        has_bounded_returns = config.algorithm.normalize_rewards and not config.curiosity.coef
        takes_atoms = task.bounded_box_action and has_bounded_returns
        if (self.n_atoms or 1) > 1 and not takes_atoms:
            raise SettingsError(
                "SAC.n_atoms needs a Box action, and SAC.normalize_rewards and no Curiosity.coef "
                "to fit the returns between the atoms. Leave it out."
            )
        atoms = self.n_atoms or (_ATOMS if is_dense and takes_atoms else 1)
        config = self.with_rate(config, 1e-3 if is_dense else None, 3e-4)
        config = config.with_derived("the kind of network", "algorithm", n_atoms=atoms)
        config = config.with_defaults(
            "algorithm",
            policy_delay=2 if atoms > 1 and self.gradient_steps % 2 == 0 else 1,
            pessimism=0.5 if atoms > 1 else 1.0,
            tau=0.01 if is_dense else 0.005,
        )
        config = config.with_defaults(
            "policy", activation_fn="relu", ortho_init=False, normalize_layers=is_dense
        )
        # With hindsight, the networks learn a value for every goal at once.
        is_narrow = is_dense and config.policy.normalize_layers and not config.algorithm.hindsight
        return config.with_defaults("policy", net_arch=(128, 128) if is_narrow else (256, 256))
