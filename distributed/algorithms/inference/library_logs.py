"""Hushes the advice that converting and saving make libraries print, which no user can act on."""

import contextlib
import logging
import os
import warnings
from collections.abc import Iterator


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    loggers = [logging.getLogger(name) for name in ("tensorflow", "tf2onnx")]
    levels = [logger.level for logger in loggers]
    for logger in loggers:
        logger.setLevel(logging.CRITICAL)
    # Saving a policy resets absl's level, so that logger needs a filter.
    absl, only_critical = logging.getLogger("absl"), lambda r: r.levelno >= logging.CRITICAL
    absl.addFilter(only_critical)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        absl.removeFilter(only_critical)
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)


@contextlib.contextmanager
def without_native_stderr() -> Iterator[None]:
    """Discards what any thread writes to standard error, so it is not for a role that trains."""
    with open(os.dup(2), "wb") as original, open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(original.fileno(), 2)
