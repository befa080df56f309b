"""Ends a process with one message and the exit status that goes with it."""

import contextlib
import os
import sys
from typing import NoReturn

from distributed.process.launcher_link import launcher
from distributed.run.credentials import hide_credentials
from distributed.run.errors import RollcastError


def leave_with(error: RollcastError | None, *, at_once: bool = False) -> NoReturn:
    """Exits, telling the user and the launcher of `error`, if there is one."""
    if error:
        message = hide_credentials(str(error))
        launcher().tell("error", message=message)
        with contextlib.suppress(OSError):
            print(message if error.exit_status > 128 else f"Error: {message}", file=sys.stderr)
    launcher().close()
    status = error.exit_status if error else 0
    _remove_autograph_files()
    # Threads that are blocked inside Reverb would abort an orderly interpreter shutdown.
    if not at_once and "reverb" not in sys.modules:
        sys.exit(status)
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError, ValueError):
            stream.flush()
    os._exit(status)


def _remove_autograph_files() -> None:
    """TensorFlow leaves that to `atexit`, which `os._exit` skips."""
    for name, module in sys.modules.copy().items():
        if name.startswith("__autograph_generated_file"):
            with contextlib.suppress(OSError):
                os.remove(str(module.__file__))
                os.remove(compiled := module.__cached__)
                os.rmdir(os.path.dirname(compiled))
