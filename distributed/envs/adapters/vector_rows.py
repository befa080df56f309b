"""Reads what a Gymnasium vector environment gives."""

from collections.abc import Mapping
from typing import Any

from distributed.envs.adapters.kinds import is_envpool

# The values of Gymnasium's AutoresetMode.
NEXT_STEP, SAME_STEP, DISABLED = "NextStep", "SameStep", "Disabled"


def autoreset_mode(env: Any) -> str | None:
    """Returns one of the three modes, or None if the environment declares none."""
    base = getattr(env, "unwrapped", env)
    if is_envpool(base):
        return NEXT_STEP
    # Gymnasium's own write the mode into metadata that all instances of a class may share.
    mode = getattr(base, "autoreset_mode", None) or (env.metadata or {}).get("autoreset_mode")
    value = getattr(mode, "value", mode)
    return value if value in (NEXT_STEP, SAME_STEP, DISABLED) else None


def row_of(batched: Any, row: int) -> Any:
    """Returns one environment's part of an observation."""
    if isinstance(batched, Mapping):
        return {key: row_of(part, row) for key, part in batched.items()}
    if isinstance(batched, tuple):
        return tuple(row_of(part, row) for part in batched)
    return batched[row]


def info_of_row(info: Any, row: int) -> dict[str, Any]:
    """Returns one environment's info. The flags under "_name" say which rows have "name"."""
    if not isinstance(info, Mapping):  # One info per row, as DictInfoToList gives them.
        return dict(info[row] or {})
    held: dict[str, Any] = {}
    for name, values in info.items():
        flags = info.get(f"_{name}")
        is_flags = str(name).startswith("_") and name[1:] in info
        if is_flags or (flags is not None and not flags[row]):
            continue
        if isinstance(values, Mapping):
            held[name] = info_of_row(values, row)
        elif isinstance(values, list | tuple) or getattr(values, "shape", None):
            held[name] = values[row] if row < len(values) else None
    return held
