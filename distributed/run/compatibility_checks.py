"""The settings that shape a run's data and weights, on which roles and resumes must agree."""

import hashlib
from collections.abc import Mapping
from typing import Any

from distributed.run.config import Config
from distributed.run.credentials import drop_credentials
from distributed.run.gin_config.gin_secrets import comparable
from distributed.run.storage import formats
from distributed.run.values import gin_text

Terms = dict[str, str]
"""Values as text, by the name under which a user knows them."""

_LONGEST_SHOWN = 300
_SCORING_BY_ELO = "scoring by Elo (see SelfPlay)"
_NETWORK = (
    "activation_fn",
    "cnn",
    "features_dim",
    "standardize_images",
    "encoder",
    "model",
    "raw_fields",
    "quantile_fields",
    "memory",
    "share_features_extractor",
)


def space_terms(spec: Mapping[str, Any]) -> Terms:
    """What must match for a policy to act. `spec` is an `EnvSpec` as JSON."""
    return {
        "the observation space": ", ".join(map(_described, spec["observation"])),
        "the action space": _described(spec["action"]),
        "action masking": repr(spec["masked"]),
    }


def network_terms(config: Config, spec: Mapping[str, Any]) -> Terms:
    """What must match to reuse weights."""
    names = ["Run.algorithm", "Env.global_state", *(f"Policy.{field}" for field in _NETWORK)]
    terms = _bound(config, names + _of_algorithm(config, config.algorithm.network))
    terms["Policy.net_arch"] = repr({h: config.policy.layers(h) for h in ("pi", "vf", "qf")})
    if config.policy.memory:
        terms |= _bound(config, ["Policy.memory_size", "Policy.memory_inputs"])
    return terms | space_terms(spec) | interpretation_terms(config, spec)


def interpretation_terms(config: Config, spec: Mapping[str, Any]) -> Terms:
    """What the settings make of the spaces. Those that these spaces do not need are left out."""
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
    """What must match to go on with a run."""
    terms = _bound(config, ["Env.id", "Env.kwargs", "Env.wrappers", "SelfPlay.enabled"])
    terms[_SCORING_BY_ELO] = repr(config.self_play.is_competitive)
    return terms | network_terms(config, spec)


def joining_terms(config: Config, spec: Mapping[str, Any], weights: str, shards: int = 1) -> Terms:
    """What must match for a collector's data to suit the learner."""
    names = ["Env.max_episode_steps", "Run.deterministic"]
    names += ["Collection.envs_per_collector", "Collection.unroll_length"]
    names += ["Collection.whole_episodes", "Collection.rewrite_rewards", "Env.task_key"]
    names += _of_algorithm(config, config.algorithm.shaping)
    terms = resume_terms(config, spec) | _bound(config, names)
    del terms[_SCORING_BY_ELO]  # The learner may have found a constant sum. No collector scores.
    return terms | {
        "the weights": weights,
        "the number of replay shards": str(shards),
    }


def item_tag(config: Config, run: str) -> str:
    """Names the run, and the settings that went into the items of the algorithm's own tables."""
    settings = config.algorithm
    fields = settings.shaping if settings.in_items is None else settings.in_items
    terms = _bound(config, _of_algorithm(config, fields))
    return hashlib.sha256(repr((run, terms)).encode()).hexdigest()[:16]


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


def _of_algorithm(config: Config, fields: tuple[str, ...]) -> list[str]:
    return [f"{type(config.algorithm).__name__}.{field}" for field in fields]


def _bound(config: Config, names: list[str]) -> Terms:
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
