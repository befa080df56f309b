"""The gin section `SAC`."""

import dataclasses

from distributed.algorithms.replay.settings import ReplaySettings
from distributed.run.algorithm_settings import Task
from distributed.run.config import Config
from distributed.run.errors import SettingsError
from distributed.run.optimizer_settings import OptimizerSettings
from distributed.run.section import setting


@dataclasses.dataclass(frozen=True)
class SAC(OptimizerSettings, ReplaySettings):
    """Soft actor-critic."""

    critic_learning_rate: float | None = setting(None, "None: learning_rate.", above=0, most=10)
    temperature_learning_rate: float | None = setting(
        None, "None: learning_rate.", above=0, most=10
    )
    tau: float = setting(0.005, "How fast the target critics follow.", above=0, most=1)
    temperature: float = setting(1.0, "Weight of the entropy, at the start if learnt.", above=0)
    learn_temperature: bool = setting(True, "Tune the temperature towards target_entropy.")
    target_entropy: float | None = setting(None, "None: minus the size of an action.")
    critic_warm_up: int = setting(
        0, "Environment steps in which only the critics train, as after --init_from.", least=0
    )

    def planned(self, config: Config) -> Config:
        config.policy.require_heads("pi", "qf")
        if self.critic_warm_up >= config.run.total_timesteps:
            raise SettingsError(
                f"SAC.critic_warm_up = {self.critic_warm_up:,} leaves the actor none of the run's "
                f"{config.run.total_timesteps:,} steps. Lower it, or raise Run.total_timesteps."
            )
        return super().planned(config)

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
