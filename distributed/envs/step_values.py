"""Reads the numbers that a step gives besides its observation."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from distributed.run.errors import EnvError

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
