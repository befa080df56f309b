"""Finds the algorithm that `Run.algorithm` names: a built-in one, or 'module:Builder'."""

from typing import Any

from distributed.config.errors import SettingsError, did_you_mean
from distributed.config.settings.algorithm import AlgorithmSettings
from distributed.config.settings.suggestions import advice_for_value
from distributed.config.user_code import import_object

# Each one's folder is `algorithms/<name>`. Its settings are apart, as a builder imports TensorFlow.
_BUILT_IN = {"ppo": "PPO", "sac": "SAC", "dqn": "DQN", "tf_agents": "TFAgents"}
# What a collector needs of each algorithm for which it needs no TensorFlow.
_COLLECTOR_BUILDERS = {
    "ppo": "ppo.collecting:PPOCollectorBuilder",
    "sac": "replay.collecting:ReplayCollectorBuilder",
    "dqn": "dqn.collecting:DQNCollectorBuilder",
}


def has_light_collectors(algorithm: str) -> bool:
    """Whether its collectors need no TensorFlow, as long as the network converts to ONNX."""
    return algorithm in _COLLECTOR_BUILDERS


def is_built_in(algorithm: str) -> bool:
    return algorithm in _BUILT_IN


def built_in_settings() -> dict[str, type[AlgorithmSettings]]:
    return {name: _imported(name, "settings", section) for name, section in _BUILT_IN.items()}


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
    if is_built_in(algorithm):
        return _imported(algorithm, "builder", f"{_BUILT_IN[algorithm]}Builder")
    return import_object(algorithm)


def import_collector_builder(algorithm: str) -> Any:
    return import_object(f"distributed.algorithms.{_COLLECTOR_BUILDERS[algorithm]}")


def _imported(algorithm: str, module: str, name: str) -> Any:
    return import_object(f"distributed.algorithms.{algorithm}.{module}:{name}")
