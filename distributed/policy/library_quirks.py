"""Keeps TensorFlow's side effects from users: its advice, files, globbing and probing of GPUs."""

import contextlib
import functools
import itertools
import linecache
import logging
import os
import sys
import types
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

from tensorflow.core.protobuf import device_properties_pb2
from tensorflow.python.autograph.pyct import loader as autograph_loader
from tensorflow.python.grappler import cluster as grappler_cluster
from tensorflow.python.grappler import tf_optimizer


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """Hushes what converting and saving make libraries print, which no user can act on."""
    loggers = [logging.getLogger(name) for name in ("tensorflow", "tf2onnx")]
    levels = [logger.level for logger in loggers]
    for logger in loggers:
        logger.setLevel(logging.CRITICAL)
    # Saving a policy resets absl's level, so that logger needs a filter.
    absl = logging.getLogger("absl")
    absl.addFilter(_is_critical)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        absl.removeFilter(_is_critical)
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


class LiteralFolder:
    """Gives a folder a plain `path`, since TensorFlow reads one as a glob, and only as UTF-8."""

    def __init__(self, folder: str | Path) -> None:
        self._descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
        self.path = f"/proc/self/fd/{self._descriptor}"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: Any) -> None:
        os.close(self._descriptor)


def keep_autograph_in_memory() -> None:
    """Has AutoGraph compile without the temporary files that a stopped role would leave behind."""
    numbers = itertools.count()

    def load_source(source: str, delete_on_exit: bool) -> tuple[types.ModuleType, str]:
        module = types.ModuleType(f"__autograph_generated_{next(numbers)}")
        path = module.__file__ = f"{module.__name__}.py"
        linecache.cache[path] = len(source), None, source.splitlines(True), path
        exec(compile(source, path, "exec"), vars(module))
        sys.modules[module.__name__] = module
        return module, path

    autograph_loader.load_source = load_source


def keep_grappler_off_gpus() -> None:
    """Has conversions optimise a graph for a described CPU.

    Left alone, Grappler opens every GPU to measure it, also those that TensorFlow was told to hide.
    """
    cpu = device_properties_pb2.NamedDevice(name="/job:localhost/replica:0/task:0/device:CPU:0")
    cpu.properties.type = "CPU"
    described = functools.partial(grappler_cluster.Cluster, devices=[cpu])
    tf_optimizer.gcluster = types.SimpleNamespace(Cluster=described)


def _is_critical(record: logging.LogRecord) -> bool:
    return record.levelno >= logging.CRITICAL
