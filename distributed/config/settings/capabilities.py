"""Which features work with which algorithm, and with each other."""

from collections.abc import Callable
from operator import attrgetter
from typing import Any, NamedTuple

from distributed.config.errors import SettingsError, option
from distributed.config.settings.config import Config
from distributed.config.settings.registry import built_in_settings


class Feature(NamedTuple):
    """One row of the table.

    Attributes:
        name: As users know it.
        in_settings: Tells from the settings whether a run uses it.
        in_spaces: Tells that from the `EnvSpec`. With neither, the command that offers it says so.
        taken_by: The attribute of `AlgorithmSettings` that accepts it, unless all do.
        needs: The feature without which it has no meaning.
        excludes: A feature that it does not work with.
    """

    name: str
    in_settings: Callable[[Config], Any] | None = None
    in_spaces: Callable[[Any], Any] | None = None
    taken_by: str | None = None
    needs: "Feature | None" = None
    excludes: "Feature | None" = None

    def is_taken_by(self, algorithm: Any) -> bool:
        return self.taken_by is None or bool(getattr(algorithm, self.taken_by))


def _setting(name: str, taken_by: str | None = None, **relations: Any) -> Feature:
    """Returns the feature that is used when the setting of this gin name is true."""
    section, field = name.split(".")
    return Feature(name, attrgetter(f"{section.lower()}.{field}"), None, taken_by, **relations)


_AGENTS = Feature("a PettingZoo environment", None, attrgetter("agents"), "takes_mixed_columns")
_SEVERAL_AGENTS = Feature(
    "a PettingZoo environment with several agents",
    None,
    lambda spec: len(spec.agents) > 1,
    _AGENTS.taken_by,
)
_CONTINUOUS = Feature("continuous actions", None, attrgetter("action.continuous"))
_DETERMINISM = _setting("Run.deterministic", "takes_determinism")
_EXECUTABLE = _setting("Env.executable")
_WHOLE_EPISODES = _setting("Collection.whole_episodes", "takes_whole_episodes")
PRETRAIN = Feature("`pretrain`", taken_by="takes_cloning", excludes=_AGENTS)
RECORDING = Feature("`play --record`", excludes=_AGENTS)
RELAYS = Feature("a weights relay", excludes=_DETERMINISM)
FEATURES = (
    _setting("Policy.model", "takes_model"),
    _setting("Policy.memory", "takes_memory"),
    _setting("Policy.set_fields", "takes_sets"),
    _setting("Policy.critic_fields", "takes_critic_fields"),
    Feature("a Dict or Tuple action", None, attrgetter("action.parts"), "takes_composite_actions"),
    _AGENTS,
    Feature(
        "several policies",
        attrgetter("agents.are_several"),
        taken_by="takes_several_policies",
        needs=_SEVERAL_AGENTS,
        excludes=_DETERMINISM,
    ),
    _setting("Env.agent_id", needs=_AGENTS),
    _setting("Env.global_state", "takes_global_state", needs=_AGENTS),
    Feature("--self_play", attrgetter("self_play.enabled"), needs=_SEVERAL_AGENTS),
    Feature("--opponent", lambda c: c.self_play.opponent is not None, needs=_SEVERAL_AGENTS),
    _setting("Curiosity.coef", "takes_curiosity"),
    Feature("a curriculum", attrgetter("curriculum.is_used"), excludes=_EXECUTABLE),
    _EXECUTABLE,
    _WHOLE_EPISODES,
    _setting("Collection.rewrite_rewards", needs=_WHOLE_EPISODES),
    _setting("Collection.noise_correlation", "takes_noise", needs=_CONTINUOUS),
    Feature(
        "Evaluation.greedy = False", lambda c: c.evaluation.greedy is False, None, "takes_noise"
    ),
    _DETERMINISM,
    _setting("Collection.max_non_finite_share", excludes=_DETERMINISM),
    _setting("Run.xla", "takes_compilation"),
    _setting("Run.mixed_precision", "takes_compilation"),
    PRETRAIN,
    RECORDING,
    RELAYS,
)


def check_features(config: Config, *offered: Feature, spec: Any = None) -> None:
    """Raises `SettingsError` unless the features that a run uses work together.

    Args:
        config: The run's settings.
        *offered: The features of the command that are in use.
        spec: The environment's `EnvSpec`. Without it, what depends on the spaces passes.
    """

    def is_used(feature: Feature) -> bool | None:
        if feature.in_spaces:
            return bool(feature.in_spaces(spec)) if spec else None
        return bool(feature.in_settings(config)) if feature.in_settings else feature in offered

    for feature in filter(is_used, FEATURES):
        if not feature.is_taken_by(config.algorithm):
            others = [name for name, x in built_in_settings().items() if feature.is_taken_by(x)]
            raise SettingsError(
                f"{type(config.algorithm).__name__} does not work with {feature.name}. Do without "
                f"that, or use {option('algorithm')} {' or '.join(others)}."
            )
        if feature.needs and is_used(feature.needs) is False:
            raise SettingsError(f"{feature.name} needs {feature.needs.name}, which this run lacks.")
        if feature.excludes and is_used(feature.excludes):
            raise SettingsError(
                f"This run has {feature.name} and {feature.excludes.name}, which do not work "
                "together. Leave one of them out."
            )
