"""Checks, in a process of its own, that the roles can find the environment and that it works."""

import contextlib
import sys
from collections.abc import Sequence
from typing import Any

from distributed.config.errors import SettingsError
from distributed.config.gin.gin_state import apply_user_gin
from distributed.config.settings.config import Config
from distributed.config.user_code import import_object
from distributed.envs.checker import EnvReport
from distributed.envs.make import registry
from distributed.launchers.local.children import ChildFailure, call_in_child, config_in_child
from distributed.launchers.local.importable_names import GUARD, script_module
from distributed.roles.learner.checks.env import check_envs

_SLACK_S = 60.0


def preflight(config: Config, code: Sequence[str] = ()) -> EnvReport:
    """Returns what the check found, or raises `SettingsError`. It also imports `code`."""
    # The check keeps its own deadlines, unless native code hangs and holds the interpreter.
    timeout_s = 3 * config.env.start_timeout_s + 2 * config.env.step_timeout_s + _SLACK_S
    gin = config.to_gin(keep_credentials=True)
    try:
        return EnvReport.from_json(call_in_child(_check, gin, code, timeout_s=timeout_s))
    except ChildFailure as failure:
        raise SettingsError(
            "The environment {} crashed or hung in its check (exit status: {}). Its last "
            "output:\n{}".format(config.env_name, *failure.args)
        ) from None


def _check(gin: str, code: Sequence[str]) -> dict[str, Any]:
    config = config_in_child(gin)
    for path in code:
        import_object(path)
    return check_envs(config).to_json()


def with_importable_ids(config: Config) -> Config:
    """Turns each such id into "module:Id-v0", or raises `SettingsError` with the fix."""
    if config.env.python or config.env.executable:
        return config
    config = config.changed("env", id=_importable(config.env.id, config))
    return config.changed("evaluation", env_id=_importable(config.evaluation.env_id, config))


def _importable(env_id: str | None, config: Config) -> str | None:
    module, _, name = (env_id or "").rpartition(":")
    if module == "__main__":
        return f"{script_module(name)}:{name}"
    # Only a program that has imported Gymnasium can have registered something.
    entry = getattr(sys.modules.get("gymnasium"), "registry", {}).get(env_id)
    if entry is None:
        return env_id
    candidates = [name, *(f"{home}:{name}" for home in _candidate_modules(entry))]
    if found := _first_found_elsewhere(candidates, config):
        return found
    raise SettingsError(
        f"{name} is registered in this process only. Call gymnasium.register at the top level of "
        f"a module, and give env='that_module:{name}'. A script can be that module, if it trains "
        f"only under {GUARD}."
    )


def _candidate_modules(entry: Any) -> list[str]:
    """Returns the modules whose import may register it: the environment's own, and the script."""
    creator = entry.entry_point
    own = creator.partition(":")[0] if isinstance(creator, str) else creator.__module__
    homes = [] if own == "__main__" else [own]
    with contextlib.suppress(SettingsError):
        homes.append(script_module(entry.id))
    return homes


def _first_found_elsewhere(candidates: list[str], config: Config) -> str | None:
    timeout_s = config.env.start_timeout_s + _SLACK_S
    with contextlib.suppress(ChildFailure, SettingsError):
        return call_in_child(_first_found, config.user_gin, candidates, timeout_s=timeout_s) or None
    return None


def _first_found(user_gin: str, candidates: Sequence[str]) -> str:
    apply_user_gin(user_gin)
    for candidate in candidates:
        with contextlib.suppress(SettingsError):
            registry.find(candidate)
            return candidate
    return ""
