"""The gin section `SAC`."""

import dataclasses
import math

from distributed.algorithms.replay.settings import QLearningSettings, ReplaySettings
from distributed.config.errors import SettingsError, option
from distributed.config.settings.config import Config
from distributed.config.settings.section import setting
from distributed.config.settings.sizes import Task


@dataclasses.dataclass(frozen=True)
class SAC(QLearningSettings):
    """Soft actor-critic."""

    takes_composite_actions = takes_critic_fields = takes_global_state = True

    block_length: int | None = setting(  # type: ignore[assignment]
        None, "Transitions in an item or a sequence. None: 64; with memory 32.", least=1, most=4096
    )
    critic_learning_rate: float | None = setting(None, "None: learning_rate.", above=0, most=10)
    temperature_learning_rate: float | None = setting(
        None, "None: learning_rate.", above=0, most=10
    )
    tau: float = setting(0.005, "How fast the target critics follow.", above=0, most=1)
    temperature: float = setting(1.0, "Weight of the entropy, at the start if learnt.", above=0)
    learn_temperature: bool = setting(True, "Tune the temperature towards target_entropy.")
    target_entropy: float | None = setting(
        None, "None: minus the size of a Box action, or by target_entropy_share."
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
        if 0 < (self.critic_warm_up or 0) <= self.learning_starts:
            raise SettingsError(
                f"SAC.critic_warm_up = {self.critic_warm_up:,} counts from the run's start, so it "
                f"is over by SAC.learning_starts = {self.learning_starts:,}. Raise it, or set 0."
            )
        config = self.with_sequences(config).with_defaults("algorithm", block_length=64)
        return ReplaySettings.planned(config.algorithm, config)

    def fitted(self, config: Config, task: Task) -> Config:
        is_discrete = task.action_kind == "discrete"
        if not (is_discrete or task.bounded_box_action):
            raise SettingsError(
                "SAC needs a Discrete action space, or one that is all Boxes with finite bounds. "
                f"Bound the actions, or use {option('algorithm', 'ppo')}."
            )
        config = config.with_defaults(
            "policy", net_arch=(256, 256), activation_fn="relu", ortho_init=False
        )
        has_share = self.target_entropy_share != SAC.target_entropy_share
        if has_share and not (is_discrete and self.target_entropy is None):
            raise SettingsError(
                "SAC.target_entropy_share has no effect with a Box action space or with "
                "SAC.target_entropy. Remove it."
            )
        if not is_discrete:
            return config.with_defaults("algorithm", target_entropy=-task.action_size)
        most = math.log(task.logits)
        if self.target_entropy is not None and not 0 < self.target_entropy < most:
            raise SettingsError(
                f"The entropy of a choice among {task.logits:,} actions lies between 0 and "
                f"{most:.3g}, and SAC.target_entropy is {self.target_entropy:g}. Leave it out."
            )
        return config
