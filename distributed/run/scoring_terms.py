"""The settings that decide what a score means. Scores compare only where these are the same."""

import re
from collections.abc import Mapping
from typing import Any

from distributed.run.compatibility_checks import Terms
from distributed.run.values import gin_text

# Simulators and environments that are never cut there score alike with it and without.
_FIRST_EPISODE_CAP = 27_000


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
    values = {
        "Evaluation.env_id": env_id,
        "Evaluation.env_kwargs": dict(sorted(kwargs.items())),
        "Evaluation.wrappers": list(wrappers),
        "Evaluation.max_episode_steps": limit,
        "Evaluation.episode_cap": None if cap == _FIRST_EPISODE_CAP else cap,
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
