"""The faults that Rollcast explains in one message, each with its exit status."""

import contextlib
import contextvars
import difflib
import errno
import os
import signal
from collections.abc import Iterable, Iterator

CALLER_VARIABLE = "ROLLCAST_CALLER"
_FIRST_CALLER = os.environ.get(CALLER_VARIABLE, "command")
caller = contextvars.ContextVar("caller", default=_FIRST_CALLER)
_NEAR = 0.75  # One wrong letter in four.


class RollcastError(Exception):
    """A fault whose message gives the cause and the fix, so no traceback is shown."""

    exit_status = 1


class SettingsError(RollcastError, ValueError):
    """Bad input or a refused join. Nothing has been changed on disk."""

    exit_status = 2


class DeadlineError(RollcastError, TimeoutError):
    """A wait ran out."""


class EnvError(RollcastError):
    """An environment crashed, hung or broke its own contract during a run."""


class NonFiniteError(RollcastError, ArithmeticError):
    """A NaN or an infinity turned up. It was neither published nor saved."""


class RunFailed(RollcastError):
    """The learner has announced a failure, for which this role is not to blame."""


class Interrupted(RollcastError):
    """A signal asked the process to exit."""

    def __init__(self, signal_number: int) -> None:
        super().__init__(f"Stopped by signal {signal_number}.")
        self.exit_status = 128 + signal_number


class RunOver(BaseException):
    """Unwinds a role, from wherever it waits, once the run has ended well."""


def did_you_mean(name: str, known: Iterable[str], prefix: str = "") -> str:
    """Returns a sentence, with a leading space, that names the nearest of `known`, if it is near.

    `prefix` is put before that name, and does not count towards its nearness.
    """
    by_lower_case = {candidate.lower(): candidate for candidate in known}
    nearest = difflib.get_close_matches(name.lower(), by_lower_case, n=1, cutoff=_NEAR)
    return f" Did you mean {prefix}{by_lower_case[nearest[0]]}?" if nearest else ""


def option(name: str, value: object = None) -> str:
    """Returns an option, with any value, as the caller writes it: a flag, or a Python argument."""
    if caller.get() == "python":
        return name if value is None else f"{name}={value!r}"
    return f"--{name}" if value is None or value is True else f"--{name}={value}"


@contextlib.contextmanager
def called_from_python() -> Iterator[None]:
    """Has `option` give arguments in the block, and in the threads and processes that it starts."""
    token = caller.set("python")
    try:
        yield
    finally:
        caller.reset(token)


def missing_extra(need: str, extra: str) -> SettingsError:
    """Returns the error for an optional part that is not installed."""
    return SettingsError(
        f"{need} needs Rollcast's '{extra}' extra. In the checkout, run: pip install \".[{extra}]\""
    )


def explain_os_error(error: OSError) -> str:
    if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return f"{error}. Free some space."
    return f"{error}. Correct the path or its permissions." if error.filename else f"{error}."


def how_it_ended(status: int) -> str:
    """Describes a process's exit status, which is negative for a signal."""
    return f"by {signal.strsignal(-status)!r}" if status < 0 else f"with exit status {status}"
