"""What a process settles as it starts: its platform, its output and TensorFlow's variables."""

from __future__ import annotations  # An older Python must get as far as the message.

import contextlib
import errno
import importlib
import io
import os
import platform
import sys
from importlib import metadata
from typing import Any

from distributed.config.errors import SettingsError

# Each part's release series, and the distributions that can provide it.
_STACK = {
    "TensorFlow": ("2.15", ("tensorflow", "tensorflow-cpu")),
    "Reverb": ("0.14", ("dm-reverb",)),
    "TF-Agents": ("0.19", ("tf-agents",)),
}
LIGHT_COMMANDS = ("collector", "status", "play", "compare", "settings", "certificates", "replica")
"""Those that the distribution rollcast-collector has, as they need no TensorFlow."""
FULL_INSTALL = "the distribution `rollcast` and the image `cpu` have it"
_FIX = "Install Rollcast in a virtual environment of its own; scripts/rollcast makes one."
# Beside typing-extensions 4.6 or later, wrapt's C proxies break the saving of a SavedModel.
BEFORE_ANY_IMPORT = {"WRAPT_DISABLE_EXTENSIONS": "1"}
"""Needed even before a gin file is read, since the modules that it names may import TensorFlow."""


def check_platform(command: str = "train") -> None:
    """Checks the interpreter, the machine and the packages that a command needs.

    Raises:
        SettingsError: Rollcast cannot run here. The message says what would fit.
    """
    if dask := _installed_version("distributed"):
        raise SettingsError(
            f"Dask's 'distributed' {dask} is installed, and Rollcast has that import name too. "
            + _FIX
        )
    if command in LIGHT_COMMANDS:
        return
    if _installed_version("rollcast-collector") and not _installed_version("rollcast"):
        raise SettingsError(
            f"`{command}` needs TensorFlow, and this is rollcast-collector ({FULL_INSTALL}). "
            f"It has: {', '.join(LIGHT_COMMANDS)}."
        )
    if sys.version_info[:2] != (3, 11) or (sys.platform, platform.machine()) != ("linux", "x86_64"):
        raise SettingsError(
            "Rollcast needs Python 3.11 on Linux x86-64, which is all that Reverb is built for. "
            f"This is Python {platform.python_version()} on {platform.system()} "
            f"{platform.machine()}."
        )
    if not (numpy := _installed_version("numpy") or "1.").startswith("1."):
        raise SettingsError(
            f"Rollcast needs NumPy 1.26, but {numpy} is installed. pip upgrades it for another "
            'package unless it is named too. Run: pip install "numpy<2" THAT_PACKAGE'
        )
    for part, (series, distributions) in _STACK.items():
        versions = [version for name in distributions if (version := _installed_version(name))]
        if not versions:
            raise SettingsError(f"Rollcast needs {part} {series}, which is not installed. {_FIX}")
        for version in versions:
            if version.split(".")[:2] != series.split("."):
                raise SettingsError(
                    f"Rollcast needs {part} {series}, but {version} is installed. {_FIX}"
                )


def _installed_version(distribution: str) -> str | None:
    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return None


def version_text() -> str:
    for distribution in ("rollcast", "rollcast-collector"):
        if version := _installed_version(distribution):
            return f"{distribution} {version}"
    return "rollcast, from a checkout that is not installed"


def ignore_closed_pipes() -> None:
    """Discards output once its reader, such as `head` or a terminal, has left."""
    for name in ("stdout", "stderr"):
        if (old := getattr(sys, name)) is not None:
            old.flush()
            raw = _Output(old.fileno(), "w", closefd=False)
            new = io.TextIOWrapper(io.BufferedWriter(raw), old.encoding, old.errors, None, True)
            setattr(sys, name, new)


class _Output(io.FileIO):
    def write(self, content: Any) -> int:
        try:
            return super().write(content)
        except OSError as error:
            if error.errno not in (errno.EPIPE, errno.EIO):
                raise
            return len(content)


def tensorflow_variables(*, convolutions: bool, use_gpu: bool = False) -> dict[str, str]:
    """Returns the environment variables that the user has not set already."""
    wanted = {
        "TF_CPP_MIN_LOG_LEVEL": "3",
        # oneDNN more than doubles the speed of convolutions, and slows small matrices.
        "TF_ENABLE_ONEDNN_OPTS": str(int(convolutions)),
        "OPENBLAS_NUM_THREADS": "1",
        **BEFORE_ANY_IMPORT,
        "PYGAME_HIDE_SUPPORT_PROMPT": "1",
    }
    if use_gpu:  # Only this log names a CUDA library that is missing.
        wanted |= {"TF_CPP_MIN_LOG_LEVEL": "0", "TF_CPP_VMODULE": "dso_loader=1"}
    return {name: value for name, value in wanted.items() if name not in os.environ}


def collector_variables() -> dict[str, str]:
    """Returns those that keep an environment's own TensorFlow from taking every core and GPU."""
    wanted = {
        "TF_NUM_INTRAOP_THREADS": "1",
        "TF_NUM_INTEROP_THREADS": "1",
        "TF_FORCE_GPU_ALLOW_GROWTH": "true",
    }
    unset = {name: value for name, value in wanted.items() if name not in os.environ}
    return tensorflow_variables(convolutions=False) | unset


def prepare_tensorflow(*, convolutions: bool = False, use_gpu: bool = False) -> None:
    os.environ.update(tensorflow_variables(convolutions=convolutions, use_gpu=use_gpu))
    # TF-Agents imports the old Gym, which prints advice that does not apply here.
    with contextlib.redirect_stderr(io.StringIO()):
        importlib.import_module("gym")
