"""What the settings of every algorithm can do, before TensorFlow is loaded."""

import dataclasses
import math
from typing import ClassVar

from distributed.run.config import Config
from distributed.run.errors import SettingsError
from distributed.run.section import Section, setting
from distributed.run.sizes import MemoryNeed, Task


@dataclasses.dataclass(frozen=True)
class AlgorithmSettings(Section):
    """The gin section of one algorithm.

    Attributes:
        default_collectors: Stands in for `Collection.collectors`.
        default_envs_per_collector: Stands in for `Collection.envs_per_collector`.
        takes_model: Whether its builder uses `Policy.model`.
        takes_memory: Whether its agent trains an actor with `Policy.memory`.
        takes_composite_actions: Whether it takes Dict and Tuple actions.
        takes_global_state: Whether its critic reads `Env.global_state`.
        takes_mixed_columns: Whether its packer takes unrolls from environments that do not step
            together. See `Unroll.env`.
        takes_whole_episodes: Whether its agent takes rollouts whose length varies.
        shaping: The fields on which every role of a run must agree.
        network: Those of them that saved weights depend on.
        in_items: Those of them that the items of the algorithm's own tables depend on; None: all.
        makes_stock_agents: The user's bindings of TF-Agents' own agents may take effect.
    """

    default_collectors: ClassVar[int] = 2
    default_envs_per_collector: ClassVar[int] = 8
    takes_model: ClassVar[bool] = False
    takes_memory: ClassVar[bool] = False
    takes_composite_actions: ClassVar[bool] = False
    takes_global_state: ClassVar[bool] = False
    takes_mixed_columns: ClassVar[bool] = False
    takes_whole_episodes: ClassVar[bool] = False
    shaping: ClassVar[tuple[str, ...]] = ()
    network: ClassVar[tuple[str, ...]] = ()
    in_items: ClassVar[tuple[str, ...] | None] = None
    makes_stock_agents: ClassVar[bool] = False

    @property
    def normalizes_observations(self) -> bool:
        """Is the section's `normalize_observations`, if it has that setting."""
        return bool(getattr(self, "normalize_observations", False))

    @property
    def minibatch_size(self) -> int:
        """Is the section's `batch_size`, if it has that setting."""
        return int(getattr(self, "batch_size", 1))

    @property
    def allows_async_stepping(self) -> bool:
        return self.takes_mixed_columns

    def check_features(self, config: Config) -> None:
        """Refuses the settings that the algorithm does not take."""
        for name, is_refused in (
            ("Policy.memory", config.policy.memory and not self.takes_memory),
            (
                "Collection.whole_episodes",
                config.collection.whole_episodes and not self.takes_whole_episodes,
            ),
        ):
            if is_refused:
                raise SettingsError(
                    f"{type(self).__name__} takes no {name}. Leave it out, or use --algorithm=ppo."
                )

    def max_tickets(self, config: Config) -> int | None:
        """How many unrolls may be under way or waiting at once, if there is a limit."""
        return None

    def n_steps_for(self, collectors: int, config: Config) -> int | None:
        """Returns the `n_steps` that lets this many collectors work at once, if some cannot now."""
        return None

    def planned(self, config: Config) -> Config:
        """Derives the unroll length, rounds counts, and refuses what could only stall."""
        raise NotImplementedError

    def described(self, config: Config) -> list[str]:
        """Returns sentences on the run's shape, for start-up."""
        return [
            f"{config.collectors} collector(s) with {config.envs_per_collector} environment(s) "
            f"each, in unrolls of {config.unroll_length:,} steps."
        ]

    def fitted(self, config: Config, task: Task) -> Config:
        """Fills the defaults that depend on the spaces, and refuses spaces that do not suit."""
        # A CNN ends with a hidden layer, but one that has seen no other field.
        policy = config.policy
        if (
            task.has_images
            and task.fields > 1
            and policy.has_built_in_encoder
            and policy.net_arch is None
        ):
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

    n_steps: int = setting(2048, "Steps in one update, over all environments.", least=1, most=10**8)
    max_policy_lag: int = setting(
        4, "Data more updates old than this is dropped; 0 makes collectors wait.", least=0
    )

    @property
    def allows_async_stepping(self) -> bool:
        """A step that is running when the weights change arrives one update late."""
        return self.takes_mixed_columns and self.max_policy_lag > 0

    def unrolls_per_update(self, config: Config) -> int:
        return self.n_steps // config.unroll_steps

    def max_tickets(self, config: Config) -> int:
        return self.unrolls_per_update(config) * (2 if self.max_policy_lag else 1)

    def n_steps_for(self, collectors: int, config: Config) -> int | None:
        most = self.max_tickets(config)
        if collectors <= most or config.run.deterministic:
            return None
        unrolls = math.ceil(collectors * self.n_steps / most / config.unroll_steps)
        return unrolls * config.unroll_steps

    def planned(self, config: Config) -> Config:
        envs, label = config.envs_per_collector, f"{type(self).__name__}.n_steps"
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
        envs, window = config.collectors * config.envs_per_collector, self.max_tickets(config)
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
