"""The gin section `TFAgents`."""

import dataclasses
from typing import Any, ClassVar

from distributed.algorithms.replay.settings import ReplaySettings
from distributed.config.errors import SettingsError, option
from distributed.config.settings.algorithm import AlgorithmSettings, OnPolicySettings
from distributed.config.settings.config import Config
from distributed.config.settings.section import setting
from distributed.config.settings.shared import Policy
from distributed.config.settings.sizes import MemoryNeed, Task
from distributed.config.values import Reference

_ON_POLICY_ONLY = ("n_steps", "max_policy_lag", "n_epochs")
_OFF_POLICY_ONLY = (
    "buffer_size",
    "learning_starts",
    "updates_per_step",
    "gradient_steps",
    "block_length",
    "pool_size",
    "save_replay",
)
# They decide how observations travel, or they are filled in for every run.
_POLICY_SETTINGS_ALLOWED = (
    "images",
    "detect_grids",
    "pad_images",
    "normalize_images",
    "embed_large_discrete",
    "layer_losses",
    "max_action_range",
    "assume_unit_scale",
)
# A stored config.gin has these, though nobody gave them.
_FITTED_VALUES = {"features_dim": (256, 512), "normalize_layers": (False,), "log_std_init": (0,)}


@dataclasses.dataclass(frozen=True)
class TFAgents(OnPolicySettings, ReplaySettings):
    """A TF-Agents agent that your own function makes."""

    makes_stock_agents = True
    takes_mixed_columns = takes_noise = takes_compilation = takes_cloning = takes_sets = False

    # These are the agent's own business, so here they are constants and not settings.
    gamma: ClassVar[float] = 1.0  # type: ignore[misc]
    n_step_returns: ClassVar[int] = 1  # type: ignore[misc]
    normalize_observations: ClassVar[bool] = False  # type: ignore[misc]
    priority_exponent: ClassVar[float] = 0.0  # type: ignore[misc]
    priority_max_share: ClassVar[float] = 0.0  # type: ignore[misc]
    importance_exponent: ClassVar[float] = 0.0  # type: ignore[misc]

    agent: Reference | None = setting(
        None, "Called with time_step_spec and action_spec, it returns a TFAgent.", agreed="weights"
    )
    on_policy: bool = setting(
        True, "Train on fresh sequences. False: on samples from a replay.", agreed="weights"
    )
    batch_size: int | None = setting(  # type: ignore[assignment]
        None,
        "What one call of `train` gets. On-policy: steps, or with None whole sequences. "
        "Off-policy: samples, or with None 256.",
        least=1,
        most=10**6,
    )
    n_epochs: int = setting(
        1, "On-policy: passes of `train` over each update's steps.", least=1, most=10_000
    )
    learning_starts: int = setting(100, "Steps collected before the first update.", least=0)

    @property
    def default_collectors(self) -> int:  # type: ignore[override]
        return self._feeding.default_collectors

    @property
    def default_envs_per_collector(self) -> int:  # type: ignore[override]
        return self._feeding.default_envs_per_collector

    @property
    def minibatch_size(self) -> int:
        return self.batch_size or self.n_steps

    @property
    def _feeding(self) -> Any:
        """The base class whose methods apply."""
        return OnPolicySettings if self.on_policy else ReplaySettings

    def most_unrolls_ahead(self, config: Config) -> int | None:  # type: ignore[override]
        return super().most_unrolls_ahead(config) if self.on_policy else None

    def n_steps_for(self, collectors: int, config: Config) -> int | None:
        return super().n_steps_for(collectors, config) if self.on_policy else None

    def described(self, config: Config) -> list[str]:
        if self.on_policy:
            return super().described(config)
        return AlgorithmSettings.described(self, config)

    def memory_needs(self, config: Config, task: Task, memory: int) -> list[MemoryNeed]:
        return list(self._feeding.memory_needs(self, config, task, memory))

    def planned(self, config: Config) -> Config:
        _refuse_policy_settings(config)
        if unused := _changed(self, _OFF_POLICY_ONLY if self.on_policy else _ON_POLICY_ONLY):
            raise SettingsError(
                f"TFAgents.{unused[0]} has no effect with TFAgents.on_policy = {self.on_policy}. "
                "Remove it, or change on_policy."
            )
        if not self.on_policy:
            config = config.with_defaults("algorithm", batch_size=ReplaySettings.batch_size)
            return ReplaySettings.planned(config.algorithm, config)
        config = super().planned(config)
        if self.batch_size and self.batch_size > config.algorithm.n_steps:
            raise SettingsError(
                f"TFAgents.batch_size = {self.batch_size:,} is more than the "
                f"{config.algorithm.n_steps:,} steps of an update (TFAgents.n_steps)."
            )
        return config

    def fitted(self, config: Config, task: Task) -> Config:
        if self.agent is None:
            raise SettingsError(
                f"{option('algorithm', 'tf_agents')} needs TFAgents.agent = 'module:function', "
                "which makes the agent from (time_step_spec, action_spec)."
            )
        return config


def _changed(section: Any, names: tuple[str, ...]) -> list[str]:
    defaults = type(section)()
    return [name for name in names if getattr(section, name) != getattr(defaults, name)]


def _refuse_policy_settings(config: Config) -> None:
    for name in _changed(config.policy, tuple(Policy.field_names())):
        is_fitted = getattr(config.policy, name) in _FITTED_VALUES.get(name, ())
        if not (is_fitted or name in _POLICY_SETTINGS_ALLOWED):
            raise SettingsError(
                f"Policy.{name} has no effect with {option('algorithm', 'tf_agents')}, where "
                "TFAgents.agent makes the networks. Remove it, and bind the network's own "
                "arguments."
            )
