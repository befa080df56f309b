"""Which settings must agree: between roles, with a stored run, and between compared scores."""

import hashlib
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from distributed.config import formats
from distributed.config.credentials import drop_credentials
from distributed.config.gin_secrets import comparable
from distributed.config.settings.config import Config
from distributed.config.settings.section import Agreement
from distributed.config.values import gin_text

Terms = dict[str, str]
"""Values as text, by the name under which a user knows them."""
THE_WEIGHTS = "the weights"
"""The term of a role that makes the network itself: the names and shapes of its variables."""
_LONGEST_SHOWN = 300
_SCORING_BY_ELO = "scoring by Elo (see SelfPlay)"
# Simulators and environments that are never cut there score alike with it and without.
_FIRST_EPISODE_CAP = 27_000
TRAINED_POLICIES = "the policies that are trained"
_INTERPRETING = ("images", "image_bounds", "normalize_images", "pad_images", "max_action_range")


def space_terms(spec: Mapping[str, Any]) -> Terms:
    """Returns what must match for a policy to act, given an `EnvSpec` as JSON."""
    if kinds := spec.get("kinds"):
        return {
            f"{name} of kind {index + 1}": value
            for index, kind in enumerate(kinds)
            for name, value in space_terms(kind).items()
        }
    return {
        "the observation space": ", ".join(map(_described, spec["observation"])),
        "the action space": _described(spec["action"]),
        "action masking": repr(spec["masked"]),
    }


def network_terms(config: Config, spec: Mapping[str, Any]) -> Terms:
    """Returns what must match to reuse weights."""
    terms = _of_each_policy(config, _network_settings)
    terms[TRAINED_POLICIES] = ", ".join(config.agents.trained)
    terms["the fields for critics"] = ", ".join(map(_described, spec.get("critic_fields", ())))
    return terms | space_terms(spec) | interpretation_terms(config, spec)


def _network_settings(config: Config) -> Terms:
    terms = _agreed(config, "weights", also=config.algorithm.network)
    terms["Policy.net_arch"] = repr({h: config.policy.layers(h) for h in ("pi", "vf", "qf")})
    if not config.policy.memory:
        del terms["Policy.memory_size"]
    if not config.policy.set_fields:
        del terms["Policy.set_width"], terms["Policy.set_layers"]
    if config.agents.are_several:  # `interpretation_terms` sees no one policy's spaces.
        terms |= {f"Policy.{name}": repr(getattr(config.policy, name)) for name in _INTERPRETING}
    return terms


def _of_each_policy(config: Config, terms_of: Callable[[Config], Terms]) -> Terms:
    """Returns the terms of the run's policy, or of each one in its scope."""
    if not config.agents.are_several:
        return terms_of(config)
    return {
        f"{name}/{term}": value
        for name, own in config.by_policy().items()
        for term, value in terms_of(own).items()
    }


def interpretation_terms(config: Config, spec: Mapping[str, Any]) -> Terms:
    """Returns what the settings make of the spaces, as far as these spaces need them."""
    policy = config.policy
    images = [
        f"{field['name']}: {field['image_layout']}{' grid' if field['is_grid'] else ''}"
        for field in spec["observation"]
        if field["image_layout"]
    ]
    settings = f", Policy.pad_images = {policy.pad_images}, bounds {policy.image_bounds}"
    if policy.normalize_images:
        settings += ", Policy.normalize_images = True"
    replaces = "observations" in spec.get("replaced_normalizers", ())
    return {
        "replacing NormalizeObservation (see Env.tolerate)": repr(replaces),
        "the images (see Policy.images)": ", ".join(images) + settings if images else "none",
        "the scaled actions (see Policy.max_action_range)": repr(spec["action"]["scaled"]),
    }


def resume_terms(config: Config, spec: Mapping[str, Any]) -> Terms:
    """Returns what must match to go on with a run."""
    terms = _agreed(config, "run")
    terms[_SCORING_BY_ELO] = repr(config.self_play.is_competitive)
    return terms | network_terms(config, spec)


def joining_terms(config: Config, spec: Mapping[str, Any], shards: int = 1) -> Terms:
    """Returns what must match for a collector's data to suit the learner."""
    terms = resume_terms(config, spec)
    shaping = config.algorithm.shaping
    terms |= _of_each_policy(config, lambda own: _agreed(own, "roles", "items", also=shaping))
    del terms[_SCORING_BY_ELO]  # The learner may have found a constant sum. No collector scores.
    return terms | {"the number of replay shards": str(shards)}


def item_terms(config: Config) -> Terms:
    """Returns the settings that went into the items of the algorithm's own tables."""
    shaping = config.algorithm.shaping
    return _of_each_policy(config, lambda own: _agreed(own, "items") or _agreed(own, also=shaping))


def item_tag(config: Config, run: str) -> str:
    """Returns a name for the run and its `item_terms`."""
    return hashlib.sha256(repr((run, item_terms(config))).encode()).hexdigest()[:16]


def differences(ours: Terms, theirs: Terms, other: str) -> list[str]:
    """Describes each of `ours` that `theirs`, the terms of `other`, has another value for."""
    return [
        f"{name} is {_excerpt(value, theirs[name])} here, "
        f"and {_excerpt(theirs[name], value)} in {other}"
        for name, value in ours.items()
        if theirs.get(name, value) != value
    ]


def differences_from_saved(terms: Terms, described: Mapping[str, Any], other: str) -> list[str]:
    # Earlier releases stored more secrets than this one does.
    saved = {name: comparable(value) for name, value in described["terms"].items()}
    if described[formats.VERSION_KEY] == 1:
        terms = {name: drop_credentials(value) for name, value in terms.items()}
        saved = {name: drop_credentials(value) for name, value in saved.items()}
    return differences(terms, formats.ADDED_TERMS | saved, other)


def _agreed(config: Config, *reasons: Agreement, also: Sequence[str] = ()) -> Terms:
    """Returns the settings that are `agreed` for such a reason, and `also` of the algorithm's."""
    names = [f"{type(config.algorithm).__name__}.{field}" for field in also]
    for section in config.sections():
        names += [f"{type(section).__name__}.{field}" for field in section.agreed_fields(*reasons)]
    bindings = config.bindings()
    return {name: comparable(gin_text(_canonical(bindings[name]))) for name in names}


def _canonical(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _canonical(value[key]) for key in sorted(value, key=str)}
    return [_canonical(item) for item in value] if isinstance(value, list | tuple) else value


def _described(field: Mapping[str, Any]) -> str:
    if "parts" in field:
        return f"{', '.join(map(_described, field['parts']))}, nested as {field['structure']}"
    return "{name}: {kind} {dtype}{shape} from {low} to {high}".format_map(field)


def _excerpt(text: str, other: str) -> str:
    """Shortens a long text to the part where it begins to differ from the other."""
    if len(text) <= _LONGEST_SHOWN:
        return text or "nothing"
    alike = next((i for i, mark in enumerate(text) if mark != other[i : i + 1]), len(text))
    start = max(0, alike - _LONGEST_SHOWN // 3)
    end = start + _LONGEST_SHOWN
    return "..." * (start > 0) + text[start:end] + "..." * (end < len(text))


def scoring_terms(settings: Mapping[str, Any]) -> Terms:
    """Describes the evaluation environment and the opponent.

    Args:
        settings: Values by gin name, as a config.gin of any release has them.
    """
    env_id = settings.get("Evaluation.env_id") or settings.get("Env.id")
    inherited = settings.get("Env.kwargs", {}) if env_id == settings.get("Env.id") else {}
    kwargs = inherited | settings.get("Evaluation.env_kwargs", {})
    wrappers = settings.get("Evaluation.wrappers")
    if wrappers is None:
        wrappers = settings.get("Env.wrappers", [])
    limit = settings.get("Evaluation.max_episode_steps") or settings.get("Env.max_episode_steps")
    cap = settings.get("Evaluation.episode_cap")
    levels = settings.get("Curriculum.levels", [])
    last_level = {name: value for level in levels for name, value in level.items()}
    values = {
        "Evaluation.env_id": env_id,
        "Evaluation.env_kwargs": dict(sorted(kwargs.items())),
        "Evaluation.wrappers": list(wrappers),
        "Evaluation.max_episode_steps": limit,
        "Evaluation.episode_cap": None if cap == _FIRST_EPISODE_CAP else cap,
        "Evaluation.metric": settings.get("Evaluation.metric"),
        "Curriculum.levels": dict(sorted(last_level.items())),
        "Curriculum.fn": settings.get("Curriculum.fn"),
        "Agents.policies": settings.get("Agents.policies", {}),
        "Agents.fixed": settings.get("Agents.fixed", {}),
        "Env.executable": settings.get("Env.executable"),
        "Env.args": settings.get("Env.args", ""),
        "SelfPlay.opponent": settings.get("SelfPlay.opponent"),
        "SelfPlay.enabled": bool(settings.get("SelfPlay.enabled")),
    }
    if values["SelfPlay.opponent"] is not None:
        values["SelfPlay.enabled"] = False
    return {name: gin_text(value) for name, value in values.items()}


def bindings_of_env(settings: Mapping[str, Any], *made_by: Any) -> Terms:
    """Returns the user's own bindings of the configurables that the values `made_by` name."""
    named = set(re.findall(r"\w+", gin_text(list(made_by))))
    return {
        name: gin_text(value)
        for name, value in settings.items()
        if "." in name and re.split(r"[./]", name)[-2] in named and not name.startswith("Env.")
    }
