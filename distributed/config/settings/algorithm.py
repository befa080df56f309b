"""The bases of an algorithm's settings, which need no TensorFlow."""

import dataclasses
import math
from typing import ClassVar, Literal

from distributed.config.errors import SettingsError
from distributed.config.settings.config import Config
from distributed.config.settings.section import Section, setting, share
from distributed.config.settings.shared import Schedule
from distributed.config.settings.sizes import Horizon, MemoryNeed, Task
from distributed.config.values import Reference

SCHEDULE_DOC = "A name, a function of the share of the run done, or a Keras schedule."
OPEN_SCHEDULE_DOC = f"{SCHEDULE_DOC} None: 'linear' if the rate is a default for dense networks."


@dataclasses.dataclass(frozen=True)
class AlgorithmSettings(Section):
    """The gin section of one algorithm.

    Attributes:
        default_collectors: Stands in for `Collection.collectors`.
        default_envs_per_collector: Stands in for `Collection.envs_per_collector`.
        shaping: Fields on which all roles must agree, besides those declared `agreed`.
        network: Likewise, fields that saved weights depend on.
        shared_by_policies: Fields that shape a queue or a table, which several policies share.
        makes_stock_agents: The user's bindings of TF-Agents' own agents may take effect.

    The attributes that start with `takes_` accept a feature, as `capabilities.FEATURES` lists them.
    """

    default_collectors: ClassVar[int] = 2
    default_envs_per_collector: ClassVar[int] = 8
    shaping: ClassVar[tuple[str, ...]] = ()
    network: ClassVar[tuple[str, ...]] = ()
    shared_by_policies: ClassVar[tuple[str, ...]] = ()
    makes_stock_agents: ClassVar[bool] = False
    takes_model: ClassVar[bool] = False
    takes_memory: ClassVar[bool] = False
    takes_critic_fields: ClassVar[bool] = False
    takes_composite_actions: ClassVar[bool] = False
    takes_global_state: ClassVar[bool] = False
    takes_mixed_columns: ClassVar[bool] = False
    takes_whole_episodes: ClassVar[bool] = False
    takes_curiosity: ClassVar[bool] = False
    takes_several_policies: ClassVar[bool] = False
    takes_sets: ClassVar[bool] = True
    takes_determinism: ClassVar[bool] = True
    takes_noise: ClassVar[bool] = True
    takes_compilation: ClassVar[bool] = True
    takes_cloning: ClassVar[bool] = True

    @property
    def normalizes_observations(self) -> bool:
        """Whether the section has `normalize_observations`, and that is on."""
        return bool(getattr(self, "normalize_observations", False))

    @property
    def may_relabel_goals(self) -> bool:
        """Whether it will train with hindsight if the environment has goals."""
        return False

    @property
    def minibatch_size(self) -> int:
        """The section's `batch_size`, or 1 if it has none."""
        return int(getattr(self, "batch_size", 1))

    @property
    def allows_async_stepping(self) -> bool:
        return self.takes_mixed_columns

    def most_unrolls_ahead(self, config: Config) -> int | None:
        """Returns how many unrolls may be under way or waiting at once, if that is limited."""
        return None

    def n_steps_for(self, collectors: int, config: Config) -> int | None:
        """Returns the `n_steps` that lets this many collectors work at once, if some cannot now."""
        return None

    def planned(self, config: Config) -> Config:
        """Returns `config` with its unroll length derived and its counts rounded.

        Raises:
            SettingsError: The run could only stall.
        """
        raise NotImplementedError

    def described(self, config: Config) -> list[str]:
        """Returns sentences on the run's shape, for start-up."""
        return [
            f"{config.collectors} collector(s) with {config.envs_per_collector} environment(s) "
            f"each, in unrolls of {config.unroll_length:,} steps."
        ]

    def fitted(self, config: Config, task: Task) -> Config:
        """Returns `config` with the defaults filled that depend on the spaces.

        Args:
            config: The run's settings, after `planned`.
            task: The kinds and sizes of the environment's spaces.

        Raises:
            SettingsError: The spaces do not suit the algorithm.
        """
        # A CNN ends with a hidden layer, but one that has seen no other field.
        policy = config.policy
        has_images_and_more = task.has_images and task.fields > 1
        if has_images_and_more and policy.has_built_in_encoder and policy.net_arch is None:
            config = config.with_defaults("policy", net_arch=(256, 256), activation_fn="relu")
        return config.with_defaults(
            "policy",
            net_arch=() if task.has_images else (64, 64),
            activation_fn="tanh",
            ortho_init=True,
        )

    def memory_needs(self, config: Config, task: Task, memory: int) -> list[MemoryNeed]:
        """Lists what the learner and the replay server hold, on a machine with `memory` bytes."""
        return []


@dataclasses.dataclass(frozen=True)
class OnPolicySettings(AlgorithmSettings):
    """An algorithm that trains once on each unroll, while it is fresh."""

    shared_by_policies: ClassVar[tuple[str, ...]] = ("max_policy_lag",)

    n_steps: int = setting(2048, "Steps in one update, over all environments.", least=1, most=10**8)
    max_policy_lag: int = setting(
        4, "Data more updates old than this is dropped; 0 makes collectors wait.", least=0
    )

    @property
    def allows_async_stepping(self) -> bool:
        # A step that is running when the weights change arrives one update late.
        return self.takes_mixed_columns and self.max_policy_lag > 0

    def unrolls_per_update(self, config: Config) -> int:
        return self.n_steps // config.unroll_steps

    def most_unrolls_ahead(self, config: Config) -> int:
        return self.unrolls_per_update(config) * (2 if self.max_policy_lag else 1)

    def n_steps_for(self, collectors: int, config: Config) -> int | None:
        most = self.most_unrolls_ahead(config)
        if collectors <= most or config.run.deterministic:
            return None
        unrolls = math.ceil(collectors * self.n_steps / most / config.unroll_steps)
        return unrolls * config.unroll_steps

    def planned(self, config: Config) -> Config:
        envs = config.envs_per_collector
        label = f"{type(self).__name__}.n_steps"
        length = config.collection.unroll_length or self._unroll_length(config)
        n_steps = max(1, round(self.n_steps / (length * envs))) * length * envs
        config = config.changed("collection", unroll_length=length)
        config = config.changed("algorithm", n_steps=n_steps)
        if n_steps != self.n_steps:
            config = config.noting(
                f"{label} is rounded from {self.n_steps:,} to {n_steps:,}, a whole number of "
                f"unrolls of {length:,} steps in {envs:,} environments."
            )
        asked = config.run.total_timesteps
        total = math.ceil(asked / n_steps) * n_steps
        if total != asked:
            config = config.changed("run", total_timesteps=total).noting(
                f"Run.total_timesteps is rounded from {asked:,} to {total:,}, "
                f"a multiple of the {n_steps:,} steps of an update."
            )
        if config.run.deterministic and n_steps % (length * envs * config.collectors):
            raise SettingsError(
                f"A deterministic run takes an equal share from each of its {config.collectors} "
                f"collectors, so {label} must be a multiple of "
                f"{length * envs * config.collectors:,}, not {n_steps:,}."
            )
        return config

    def described(self, config: Config) -> list[str]:
        envs = config.collectors * config.envs_per_collector
        window = self.most_unrolls_ahead(config)
        sentences = [
            *super().described(config),
            f"An update takes n_steps = {self.n_steps:,} in all, which is "
            f"{self.n_steps / envs:,.6g} per environment, as Stable-Baselines3 counts it.",
        ]
        if enough := self.n_steps_for(config.collectors, config):
            sentences.append(
                f"Only {window} collectors can work at once. To use all, give --n_envs={envs}, or "
                f"--n_steps={enough} "
                f"--gin_bindings=Collection.unroll_length={config.unroll_length}."
            )
        return sentences

    def memory_needs(self, config: Config, task: Task, memory: int) -> list[MemoryNeed]:
        # The update being trained on, the next one's unrolls, and those unrolls as they arrive.
        step = 2 * task.step_bytes + 2 * task.sent_step_bytes
        return [MemoryNeed("learner", f"{type(self).__name__}.n_steps", self.n_steps, step)]

    def _unroll_length(self, config: Config) -> int:
        """Gives each collector about one unroll per update, keeping `n_steps` exact if it can."""
        per_env = max(1, round(self.n_steps / config.envs_per_collector))
        if config.run.deterministic:
            return max(1, round(per_env / config.collectors))
        unrolls = nearest_divisor(per_env, config.collectors)
        if unrolls * 2 <= config.collectors <= per_env:
            return round(per_env / config.collectors)
        return per_env // unrolls


def nearest_divisor(number: int, wish: int) -> int:
    """Returns the divisor of `number` whose ratio to `wish` is nearest to one."""
    small = [factor for factor in range(1, math.isqrt(number) + 1) if number % factor == 0]
    divisors = {*small, *(number // factor for factor in small)}
    return min(sorted(divisors), key=lambda divisor: abs(math.log(divisor / wish)))


@dataclasses.dataclass(frozen=True)
class OptimizerSettings(Section):
    """A second base for an algorithm's settings, which `make_optimizer` reads."""

    optimizer: Literal["adam", "adamw", "rmsprop", "sgd"] | Reference = setting(
        "adam", "A name, or a reference to a Keras optimiser."
    )
    weight_decay: float | None = setting(None, "For 'adamw'. None: 0.01.", least=0)
    learning_rate: float = setting(3e-4, "The step size at the start.", above=0, most=10, live=True)
    learning_rate_schedule: Schedule | Reference = setting("constant", SCHEDULE_DOC)
    learning_rate_warm_up: float = setting(
        0.0, "The share of the run in which a named schedule first rises.", least=0, most=0.99
    )
    learning_rate_floor: float = share(
        0.0, "The share of learning_rate that it rises from and falls to."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.weight_decay is not None and self.optimizer != "adamw":
            name = type(self).__name__
            raise SettingsError(f"{name}.weight_decay needs {name}.optimizer = 'adamw'.")
        self.check_schedule("learning_rate")

    def with_rate(self, config: Config, annealed: float | None, constant: float) -> Config:
        """Fills a learning rate and a schedule that are None.

        The rate falls linearly from `annealed`, if there is one and `leaves_rate_open`.
        """
        if annealed and self.leaves_rate_open:
            rate = {"learning_rate": annealed, "learning_rate_schedule": "linear"}
            return config.with_derived("the kind of network", "algorithm", **rate)
        return config.with_defaults(
            "algorithm", learning_rate=constant, learning_rate_schedule="constant"
        )

    @property
    def leaves_rate_open(self) -> bool:
        """Whether the user has given no rate, and no optimiser or function that implies one."""
        has_own_schedule = isinstance(self.learning_rate_schedule, Reference)
        return self.learning_rate is None and self.optimizer == "adam" and not has_own_schedule

    def check_schedule(self, of: str) -> None:
        """Refuses a warm-up or a floor that would have no effect."""
        name = type(self).__name__
        kind = getattr(self, f"{of}_schedule")
        warm_up, floor = (getattr(self, f"{of}_{part}") for part in ("warm_up", "floor"))
        if (warm_up or floor) and isinstance(kind, Reference):
            raise SettingsError(
                f"{name}.{of}_warm_up and {name}.{of}_floor are for named schedules, and "
                f"{name}.{of}_schedule is {kind.path}."
            )
        if floor and not warm_up and kind == "constant":
            raise SettingsError(
                f"{name}.{of}_floor needs {name}.{of}_schedule = 'linear' or 'cosine'."
            )


@dataclasses.dataclass(frozen=True)
class HorizonSettings(Section):
    """A further base for an algorithm whose defaults follow the task's horizon."""

    horizon: Horizon | None = setting(
        None,
        "How far ahead an action's consequences lie, which other defaults follow. None: measured "
        "by random play, but not for images, memory or several agents.",
    )

    def with_horizon(self, config: Config, task: Task) -> Config:
        """Fills `horizon`, unless the task is of a kind that has defaults of its own."""
        if not task.is_for_dense_networks(config.policy):
            return config
        if task.horizon:
            return config.with_derived("random play", "algorithm", horizon=task.horizon)
        return config.with_defaults("algorithm", horizon="medium")
