"""The gin section `PPO`."""

import dataclasses

from distributed.run.algorithm_settings import OnPolicySettings, Task, nearest_divisor
from distributed.run.config import Config
from distributed.run.optimizer_settings import SCHEDULE_DOC, OptimizerSettings
from distributed.run.references import Reference
from distributed.run.section import setting
from distributed.run.settings import Schedule
from distributed.run.sizes import MemoryNeed


@dataclasses.dataclass(frozen=True)
class PPO(OptimizerSettings, OnPolicySettings):
    """Proximal policy optimisation."""

    takes_model = True
    shaping = ("gamma", "normalize_observations")
    network = ("normalize_observations",)

    batch_size: int = setting(256, "Steps in one minibatch.", least=1)
    n_epochs: int | None = setting(
        None, "Passes over each update's steps. None: 10, or 4 for images.", least=1, most=10_000
    )
    gamma: float = setting(0.99, "The discount.", least=0, most=1)
    gae_lambda: float = setting(0.95, "The lambda of the advantage estimate.", least=0, most=1)
    clip_range: float = setting(0.2, "How far the probability ratio may move from 1.", above=0)
    clip_range_schedule: Schedule | Reference = setting("constant", SCHEDULE_DOC)
    clip_range_warm_up: float = setting(0.0, "As for the learning rate.", least=0, most=0.99)
    clip_range_floor: float = setting(0.0, "As for the learning rate.", least=0, most=1)
    clip_range_vf: float | None = setting(
        None, "How far a value may move in one update. None: freely.", above=0
    )
    ent_coef: float | None = setting(
        None, "Weight of the entropy bonus. None: 0, or 0.01 for images.", least=0
    )
    ent_coef_schedule: Schedule | Reference = setting("constant", SCHEDULE_DOC)
    ent_coef_warm_up: float = setting(0.0, "As for the learning rate.", least=0, most=0.99)
    ent_coef_floor: float = setting(0.0, "As for the learning rate.", least=0, most=1)
    vf_coef: float = setting(0.5, "Weight of the value loss.", least=0)
    max_grad_norm: float | None = setting(0.5, "Clips the gradient's norm; None does not.", above=0)
    target_kl: float | None = setting(
        None, "An update stops early once its KL passes 1.5 times this.", above=0
    )
    normalize_advantage: bool = setting(True, "Standardise advantages in each minibatch.")
    normalize_observations: bool = setting(True, "Standardise Box observations but images.")
    normalize_rewards: bool = setting(True, "Divide rewards by the spread of the return.")

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check_schedule("clip_range")
        self.check_schedule("ent_coef")

    def planned(self, config: Config) -> Config:
        config.policy.require_heads("pi", "vf")
        config = super().planned(config)
        n_steps = config.algorithm.n_steps
        batch_size = nearest_divisor(n_steps, self.batch_size)
        if batch_size == self.batch_size:
            return config
        return config.changed("algorithm", batch_size=batch_size).noting(
            f"PPO.batch_size is rounded from {self.batch_size:,} to {batch_size:,}, "
            f"which divides the {n_steps:,} steps of an update."
        )

    def fitted(self, config: Config, task: Task) -> Config:
        n_epochs, ent_coef = (4, 0.01) if task.has_images else (10, 0.0)
        config = super().fitted(config, task)
        return config.with_defaults("algorithm", n_epochs=n_epochs, ent_coef=ent_coef)

    def memory_needs(self, config: Config, task: Task, memory: int) -> list[MemoryNeed]:
        minibatch = MemoryNeed(
            "learner", "PPO.batch_size", self.batch_size, task.minibatch_row_bytes
        )
        return [*super().memory_needs(config, task, memory), minibatch]
