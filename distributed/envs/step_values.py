"""Reads the numbers that a step gives besides its observation."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from distributed.config.errors import EnvError

NO_DECISION = "no_decision"
"""The key by which the info of a reset says that the episode is over before its first step."""
_SCALARS = (int, float, np.floating, np.integer, np.bool_)


def number_of(name: str, value: Any) -> float:
    """Returns a scalar, or an array's only element, as a float. Raises `EnvError` otherwise."""
    if isinstance(value, _SCALARS):
        return float(value)
    try:
        return float(np.asarray(value).item() + 0)
    except (TypeError, ValueError):
        raise EnvError(f"The {name} is {value!r:.80}. Make it a single number.") from None


def metrics_of(names: Sequence[str], info: Mapping[str, Any] | None) -> dict[str, float]:
    """Returns those of `names` that an episode's last info holds."""
    held = info or {}
    return {
        name: number_of(f"value of info['{name}'], which Env.info_metrics names,", held[name])
        for name in names
        if held.get(name) is not None
    }


def task_of(key: str | None, info: Mapping[str, Any] | None, at_reset: Any = None) -> str | None:
    """Returns the task that an episode's last info names, or else the one that its reset did."""
    if key is None:
        return None
    task = (info or {}).get(key)
    task = at_reset if task is None else task
    if task is None:
        raise EnvError(
            f"Env.task_key is {key!r}, and an episode ended without that in its info. Give it in "
            "the info of the last step or, unless the environment is a vector one, of reset()."
        )
    return str(task)
