"""Repeats a use of a store that may fail only for a while."""

import logging
import time
from collections.abc import Callable
from typing import TypeVar

from distributed.config.errors import DeadlineError, SettingsError
from distributed.launchers.artifact_stores import StorageRefusal

_RETRY_S = 120.0
_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 1.0, 15.0
_T = TypeVar("_T")
_log = logging.getLogger(__name__)


def retried(call: Callable[[], _T], place: str) -> _T:
    """Repeats `call` for two minutes, and then raises its `OSError`. A refusal is not repeated."""
    deadline, pause_s = time.monotonic() + _RETRY_S, _FIRST_PAUSE_S
    while True:
        try:
            return call()
        except OSError as error:
            if isinstance(error, StorageRefusal) or time.monotonic() + pause_s > deadline:
                raise
            _log.warning("Cannot reach %s: %s. Trying again in %g s.", place, error, pause_s)
        time.sleep(pause_s)
        pause_s = min(2 * pause_s, _LONGEST_PAUSE_S)


def retried_at_start(call: Callable[[], _T], place: str) -> _T:
    """As `retried`, with the exit status that tells a cluster whether a restart could help.

    Raises:
        SettingsError: The place has refused.
        DeadlineError: It has kept failing in some other way.
    """
    try:
        return retried(call, place)
    except StorageRefusal as error:
        raise SettingsError(f"Cannot use {place}: {error}") from error
    except OSError as error:
        raise DeadlineError(
            f"Cannot reach {place} in {_RETRY_S:g} s: {error}. "
            "Check the network and the credentials, and start again."
        ) from error
