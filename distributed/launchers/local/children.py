"""Starts child processes, which can import what their caller can, and hands them their input."""

import json
import math
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Self

from distributed.config import user_code
from distributed.config.errors import CALLER_VARIABLE, RollcastError, SettingsError, caller
from distributed.config.gin.gin_state import apply_user_gin
from distributed.config.gin.loading import Sources, load_config
from distributed.config.settings.config import Config
from distributed.config.settings.options import Deadlines
from distributed.envs.adapters.rendering import install_gl_selection
from distributed.launchers.local.importable_names import GUARD
from distributed.process.deadlines import wait_for_exit
from distributed.process.shutdown import exit_with
from distributed.process.startup import prepare_imports

CHECKED_SPEC_VARIABLE = "ROLLCAST_CHECKED_SPEC"
_CHILD_VARIABLE = "ROLLCAST_CHILD"


def child_environment() -> dict[str, str]:
    """Returns the environment, with the caller's own folders in it.

    Installed packages stay out, or they would reach workers under other interpreters. Only folders
    that the caller put ahead of them go on PYTHONPATH: any file of the others would hide a package.
    """
    standard = Path(sys.base_prefix).resolve() / "lib"
    script = Path(sys.argv[0]).resolve()
    local = {user_code.start_folder().resolve(), script.parent} - {
        Path(__file__).resolve().parents[2]
    }
    first: list[str] = []
    last: list[str] = []
    is_past_packages = False
    for path in (Path(entry).resolve() for entry in sys.path):
        if not {"site-packages", "dist-packages"}.isdisjoint(path.parts):
            is_past_packages = True
        elif path.is_dir() and not path.is_relative_to(standard):
            (last if is_past_packages or path in local else first).append(str(path))
    given = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    return os.environ | {
        "PYTHONPATH": os.pathsep.join(dict.fromkeys(filter(None, [*given, *first]))),
        user_code.FOLDERS_VARIABLE: os.pathsep.join(last),
        _CHILD_VARIABLE: "1",
        CALLER_VARIABLE: caller.get(),
    }


def refuse_within_a_child() -> None:
    """Keeps a module that trains whenever it is imported from starting runs without end."""
    if _CHILD_VARIABLE in os.environ:
        raise SettingsError(
            "A module that the other processes import starts a run or an evaluation when it is "
            f"imported. Put that call under {GUARD}."
        )


def as_flags(**values: Any) -> list[str]:
    given = {n: value for n, value in values.items() if value is not None and value is not False}
    return [f"--{name}" if value is True else f"--{name}={value}" for name, value in given.items()]


def deadline_flags(deadlines: Deadlines) -> list[str]:
    return [f"--{name}={getattr(deadlines, name):g}" for name in Deadlines.field_names()]


class MemoryFile:
    """Hands text to a child without a disk, where a kill would leave its secrets behind."""

    def __init__(self, text: str = "") -> None:
        self.descriptor = os.memfd_create("rollcast")
        self.path = f"/proc/self/fd/{self.descriptor}"
        with open(self.path, "w", encoding="utf-8") as file:
            file.write(text)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: Any) -> None:
        os.close(self.descriptor)

    def read(self) -> str:
        with open(self.path, encoding="utf-8", errors="replace") as file:
            return file.read()


class ChildFailure(Exception):
    """A child crashed or hung. The arguments are its exit status and the end of its output."""


def run_module(
    module: str, arguments: Sequence[str], files: Sequence[MemoryFile], timeout_s: float = math.inf
) -> tuple[int | None, str]:
    """Runs `python -m module`. Returns its exit status, or None if it was late, and its output."""
    with (
        tempfile.TemporaryFile("w+", errors="replace") as log,
        subprocess.Popen(
            [sys.executable, "-P", "-m", module, *arguments],
            cwd=user_code.start_folder(),
            env=child_environment(),
            pass_fds=[file.descriptor for file in files],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
        ) as process,
    ):
        try:
            status = wait_for_exit(process, timeout_s)
        finally:
            process.kill()
        log.seek(0)
        return status, log.read()


def call_in_child(function: Callable[..., Any] | str, *arguments: Any, timeout_s: float) -> Any:
    """Calls a function of ours in a new process, where users' code may print, crash or hang.

    The arguments and the result are plain JSON values. One that the caller must not import is
    given as "module:name".

    Raises:
        SettingsError: It raised a `RollcastError`.
        ChildFailure: It gave no answer.
    """
    name = function if isinstance(function, str) else f"{function.__module__}:{function.__name__}"
    call = json.dumps([name, arguments])
    with MemoryFile(call) as question, MemoryFile() as answer:
        files = question, answer
        status, output = run_module(__name__, [each.path for each in files], files, timeout_s)
        text = answer.read()
    if not text:
        raise ChildFailure(
            f"none after {timeout_s:g} s" if status is None else status, output[-2000:]
        )
    found = json.loads(text)
    if "error" in found:
        raise SettingsError(found["error"])
    return found["result"]


def config_in_child(gin: str) -> Config:
    """Returns the config that a child was given as text, with the user's bindings applied."""
    with MemoryFile(gin) as file:
        config = load_config(Sources([file.path]))
    apply_user_gin(config.user_gin)
    return config


def _answer(question: Path, answer: Path) -> None:
    path, arguments = json.loads(question.read_text())
    prepare_imports()
    user_code.take_over_process()
    install_gl_selection()
    try:
        found = {"result": user_code.import_object(path)(*arguments)}
    except RollcastError as error:
        found = {"error": str(error)}
    answer.write_text(json.dumps(found))
    exit_with(None, at_once=True)


if __name__ == "__main__":
    _answer(Path(sys.argv[1]), Path(sys.argv[2]))
