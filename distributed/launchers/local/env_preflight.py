"""Checks the environment in a process of its own, so that it leaves the caller untouched."""

import json
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from distributed.config.errors import RollcastError, SettingsError
from distributed.config.gin.gin_state import apply_user_gin
from distributed.config.gin.loading import Sources, load_config
from distributed.config.settings.config import Config
from distributed.config.user_code import import_object, take_over_process
from distributed.envs.env_checker import EnvReport
from distributed.envs.rendering import install_gl_selection
from distributed.launchers.local.memory_files import MemoryFile, run_module
from distributed.process.shutdown import exit_with
from distributed.roles.learner.env_checks import check_envs

_SLACK_S = 60.0


def preflight(config: Config, code: Sequence[str] = ()) -> EnvReport:
    """Returns what the check found, or raises `SettingsError`. It also imports `code`."""
    # The check keeps its own deadlines, unless native code hangs and holds the interpreter.
    timeout_s = 3 * config.env.start_timeout_s + 2 * config.env.step_timeout_s + _SLACK_S
    with (
        MemoryFile(config.to_gin(keep_credentials=True)) as question,
        MemoryFile() as answer,
        tempfile.TemporaryFile() as log,
    ):
        files = [question, answer]
        status = run_module(__name__, [question.path, answer.path, *code], files, log, timeout_s)
        if not (text := answer.read()):
            log.seek(max(0, log.tell() - 2000))
            how = f"none after {timeout_s:g} s" if status is None else status
            raise SettingsError(
                f"The environment {config.env_name} crashed or hung in its check (exit status: "
                f"{how}). Its last output:\n{log.read().decode(errors='replace')}"
            )
    found = json.loads(text)
    if "error" in found:
        raise SettingsError(found["error"])
    return EnvReport.from_json(found)


def _answer(question: str, answer: Path, code: Sequence[str]) -> None:
    take_over_process()
    install_gl_selection()
    try:
        config = load_config(Sources([question]))
        apply_user_gin(config.user_gin)
        for path in code:
            import_object(path)
        answer.write_text(json.dumps(check_envs(config).to_json()))
    except RollcastError as error:
        answer.write_text(json.dumps({"error": str(error)}))
    exit_with(None, at_once=True)


if __name__ == "__main__":
    _answer(sys.argv[1], Path(sys.argv[2]), sys.argv[3:])
