"""Checks the environment in a process of its own, so that it leaves the caller untouched."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from distributed.envs.spec import EnvSpec
from distributed.launchers.environment import child_environment
from distributed.roles.admission import checked_spec
from distributed.run.config import Config
from distributed.run.errors import RollcastError, SettingsError
from distributed.run.exits import leave_with
from distributed.run.files import read_json, write_json
from distributed.run.loading import Sources, load_config
from distributed.run.user_gin import apply_user_gin

_SLACK_S = 60.0


def preflight(config: Config) -> EnvSpec:
    """Returns the environment's spaces, or raises `SettingsError`."""
    # The check keeps its own deadlines, unless native code hangs and holds the interpreter.
    timeout_s = 2 * (config.env.start_timeout_s + config.env.step_timeout_s) + _SLACK_S
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile() as log:
        question, answer = Path(folder, "config.gin"), Path(folder, "answer.json")
        question.write_text(config.to_gin(keep_credentials=True), encoding="utf-8")
        try:
            status: object = subprocess.run(
                [sys.executable, "-m", __name__, question, answer],
                env=child_environment(),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                timeout=timeout_s,
            ).returncode
        except subprocess.TimeoutExpired:
            status = f"none after {timeout_s:g} s"
        if not answer.exists():
            log.seek(max(0, log.tell() - 2000))
            raise SettingsError(
                f"The environment {config.env_name} crashed or hung in its check (exit status: "
                f"{status}). Its last output:\n{log.read().decode(errors='replace')}"
            )
        found = read_json(answer)
    if "error" in found:
        raise SettingsError(found["error"])
    return EnvSpec.from_json(found)


def _answer(question: str, answer: Path) -> None:
    try:
        config = load_config(Sources([question]))
        apply_user_gin(config.user_gin)
        write_json(answer, checked_spec(config).to_json())
    except RollcastError as error:
        answer.write_text(json.dumps({"error": str(error)}))
    leave_with(None, at_once=True)


if __name__ == "__main__":
    _answer(sys.argv[1], Path(sys.argv[2]))
