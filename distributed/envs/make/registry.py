"""Finds what an `Env.id` stands for."""

import contextlib
import importlib
import importlib.util
import re
from collections.abc import Mapping
from typing import Any

from distributed.config.errors import SettingsError, did_you_mean, missing_extra
from distributed.config.user_code import import_module, import_object
from distributed.config.values import GinExpression

_VERSIONED = re.compile(r"(.+)-v(\d+)")
_REGISTERED_BY = {
    r"ALE/.+|\w+NoFrameskip-v\d+": "ale_py",
    r"SuperMarioBros.*-v\d+": "gym_super_mario_bros",
    r"popgym-.+": "popgym",
}
# Other people's packages, which are imported for their ids if they are installed.
_MAY_REGISTER = ("ale_py", "minigrid", "highway_env", "gymnasium_robotics", "shimmy")
_EXTRAS = {
    "Box2D": "box2d",
    "mujoco": "mujoco",
    "ale_py": "atari",
    "gym_super_mario_bros": "mario",
    "nes_py": "mario",
    "popgym": "popgym",
    "pettingzoo": "multiagent",
}


def find(env_id: str) -> Any:
    """Returns the registry entry of Gymnasium or Gym, or else the callable, that an id names.

    Raises:
        SettingsError: The id is unknown or retired, or its package is missing.
    """
    if env_id.startswith(("@", "%")):
        found = GinExpression(env_id).evaluate()
        if isinstance(found, str):
            return find(found)
        return found if callable(found) else lambda: found
    module_name, _, name = env_id.rpartition(":")
    if module_name:
        module = import_module(module_name)
        could_be_callable = all(part.isidentifier() for part in name.split("."))
        if could_be_callable and (hasattr(module, name) or _look_up(name) is None):
            return _callable(env_id)
    else:
        for pattern, package in _REGISTERED_BY.items():
            if re.fullmatch(pattern, name) and _look_up(name) is None:
                importlib.import_module(package)
    entry = _look_up(name)
    if entry is None or _lacks_mujoco_py(entry):
        raise _unknown(name)
    if entry.entry_point is None:
        raise SettingsError(f"{name} is registered without an entry_point. Give it one.")
    return entry


def explain_missing_extra(env_id: str, error: BaseException) -> SettingsError | None:
    """Returns the error to show if `error` comes from the lack of one of Rollcast's extras."""
    cause: BaseException | None = error
    while cause is not None:
        if isinstance(cause, ModuleNotFoundError) and cause.name in _EXTRAS:
            return missing_extra(f"The environment {env_id}", _EXTRAS[cause.name])
        cause = cause.__cause__ or cause.__context__
    return None


def _lacks_mujoco_py(entry: Any) -> bool:
    """Gymnasium keeps such tasks' ids only to refuse them. Gymnasium-Robotics takes them over."""
    if str(entry.entry_point).startswith("gymnasium_robotics.envs.mujoco."):
        return importlib.util.find_spec("mujoco_py") is None
    return getattr(entry.entry_point, "__name__", "") == "_raise_mujoco_py_error"


def _callable(path: str) -> Any:
    target = import_object(path)
    if not callable(target):
        raise SettingsError(
            f"Env.id {path} is of the type {type(target).__name__}. "
            "Name a class or a function that makes an environment."
        )
    return target


def _look_up(name: str) -> Any:
    if entry := _entry_in(_entries("gymnasium"), name):
        return entry
    for package in _MAY_REGISTER:  # An id such as Pong-v4 does not show whose it is.
        with contextlib.suppress(Exception):  # A broken one must not stand in another's way.
            importlib.import_module(package)
        if entry := _entry_in(_entries("gymnasium"), name):
            return entry
    return _entry_in(_old_entries(), name)


def _entry_in(entries: Mapping[str, Any], name: str) -> Any:
    return entries.get(name) or entries.get(_newest(entries, name) or "")


def _entries(library: str) -> Mapping[str, Any]:
    try:
        registry = importlib.import_module(f"{library}.envs.registration").registry
    except ImportError:
        return {}
    return registry if isinstance(registry, dict) else {each.id: each for each in registry.all()}


def _old_entries() -> Mapping[str, Any]:
    """Returns Gym's entries, without its own tasks where Gymnasium has their successors."""
    superseded = bool(_entries("gymnasium"))
    return {
        name: entry
        for name, entry in _entries("gym").items()
        if not (superseded and str(entry.entry_point).startswith("gym.envs."))
    }


def _newest(entries: Mapping[str, Any], stem: str) -> str | None:
    matches = filter(None, map(_VERSIONED.fullmatch, entries))
    versions = [int(match[2]) for match in matches if match[1] == stem]
    return f"{stem}-v{max(versions)}" if versions else None


def _unknown(name: str) -> SettingsError:
    entries = {**_old_entries(), **_entries("gymnasium")}
    if not entries:
        return SettingsError(f"{name} needs Gymnasium. Install it for this interpreter.")
    versioned = _VERSIONED.fullmatch(name)
    if versioned and (newest := _newest(entries, versioned[1])):
        retired = int(versioned[2]) < int(newest.rpartition("-v")[2])
        return SettingsError(
            f"The environment {name} {'is retired' if retired else 'does not exist'}. Use {newest}."
        )
    return SettingsError(
        f"No environment is registered as {name!r}.{did_you_mean(name, entries)} "
        "For one of your own, write 'module:Id-v0' or 'module:callable'."
    )
