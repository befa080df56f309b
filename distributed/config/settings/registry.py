"""Finds the algorithm that `Run.algorithm` names: a built-in one, or 'module:Builder'."""

from typing import Any, NamedTuple

from distributed.config.errors import SettingsError, did_you_mean
from distributed.config.settings.algorithm import AlgorithmSettings
from distributed.config.settings.suggestions import advice_for_value
from distributed.config.user_code import import_object


class _Entry(NamedTuple):
    """Import paths. The settings have their own, because a builder imports TensorFlow."""

    settings: str
    builder: str


_BUILT_IN = {
    "ppo": _Entry(
        "distributed.algorithms.ppo.settings:PPO", "distributed.algorithms.ppo.builder:PPOBuilder"
    ),
    "sac": _Entry(
        "distributed.algorithms.sac.settings:SAC", "distributed.algorithms.sac.builder:SACBuilder"
    ),
    "dqn": _Entry(
        "distributed.algorithms.dqn.settings:DQN", "distributed.algorithms.dqn.builder:DQNBuilder"
    ),
    "tf_agents": _Entry(
        "distributed.algorithms.tf_agents.settings:TFAgents",
        "distributed.algorithms.tf_agents.builder:StockBuilder",
    ),
}


def is_built_in(algorithm: str) -> bool:
    return algorithm in _BUILT_IN


def built_in_settings() -> dict[str, type[AlgorithmSettings]]:
    return {name: import_object(entry.settings) for name, entry in _BUILT_IN.items()}


def settings_class_of(algorithm: str) -> type[AlgorithmSettings]:
    if is_built_in(algorithm):
        return built_in_settings()[algorithm]
    if ":" not in algorithm:
        names = ", ".join(map(repr, _BUILT_IN))
        raise SettingsError(
            f"Run.algorithm must be {names} or 'module:Builder', not {algorithm!r}."
            + (advice_for_value("Run.algorithm", algorithm) or did_you_mean(algorithm, _BUILT_IN))
        )
    settings = getattr(import_object(algorithm), "settings_class", None)
    if not (isinstance(settings, type) and issubclass(settings, AlgorithmSettings)):
        raise SettingsError(f"{algorithm} needs a `settings_class` based on AlgorithmSettings.")
    return settings


def import_builder(algorithm: str) -> Any:
    return import_object(_BUILT_IN[algorithm].builder if is_built_in(algorithm) else algorithm)
