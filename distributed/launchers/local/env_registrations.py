"""Lets the roles find an environment id that only the calling program has registered."""

import contextlib
import subprocess
import sys
from pathlib import Path
from typing import Any

from distributed.config.errors import SettingsError
from distributed.config.gin.gin_state import apply_user_gin
from distributed.config.settings.config import Config
from distributed.config.user_code import take_over_process
from distributed.envs import registry
from distributed.launchers.local.importable_names import GUARD, script_module
from distributed.launchers.local.memory_files import MemoryFile, run_module
from distributed.process.shutdown import exit_with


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
    with MemoryFile(config.user_gin) as user_gin, MemoryFile() as answer:
        arguments = [answer.path, user_gin.path, *candidates]
        timeout_s = config.env.start_timeout_s + 60
        run_module(__name__, arguments, [user_gin, answer], subprocess.DEVNULL, timeout_s)
        return answer.read() or None


def _answer(answer: str, user_gin: str, *candidates: str) -> None:
    take_over_process()
    apply_user_gin(Path(user_gin).read_text(encoding="utf-8"))
    for candidate in candidates:
        with contextlib.suppress(SettingsError):
            registry.find(candidate)
            Path(answer).write_text(candidate)
            break
    exit_with(None, at_once=True)


if __name__ == "__main__":
    _answer(*sys.argv[1:])
