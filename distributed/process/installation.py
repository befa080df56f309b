"""Which of Rollcast's installs this is, and whether it can run a command."""

from __future__ import annotations  # An older Python must get as far as the message.

import importlib.util
import os
import platform
import shutil
import sys
from importlib import metadata

from distributed.config.errors import SettingsError

SERVER_PYTHON = "ROLLCAST_SERVER_PYTHON"
"""Names a Python with Reverb, which runs the servers for an install without it."""
LIGHT_COMMANDS = (
    "collector",
    "status",
    "set",
    "play",
    "compare",
    "settings",
    "certificates",
    "replica",
)
"""Those that the distribution rollcast-collector has, as they need no TensorFlow."""
SERVER_COMMANDS = ("replay_server", "variable_server", "weights_relay")
FULL_INSTALL = "the distribution `rollcast` and the image `cpu` have it"
_STARTING_SERVERS = ("train", "sweep", *SERVER_COMMANDS)
_FIX = "Install Rollcast in a virtual environment of its own; scripts/rollcast makes one."
_LEARNER_FIX = "Run: pip install --no-deps -r requirements/learner.txt"
_BUILDS = ("tensorflow", "tensorflow-cpu", "tensorflow-tpu")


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
    if _installed_version("dm-reverb"):
        _check_full_install()
    elif _installed_version("tf-agents"):
        _check_learner_install()
        if command in _STARTING_SERVERS:
            server_python()
    elif _installed_version("rollcast-collector"):
        raise SettingsError(
            f"`{command}` needs TensorFlow, and this is rollcast-collector ({FULL_INSTALL}). "
            f"It has: {', '.join(LIGHT_COMMANDS)}."
        )
    else:
        _check_full_install()


def has_reverb() -> bool:
    return importlib.util.find_spec("reverb") is not None


def has_tpu_build() -> bool:
    return _installed_version("tensorflow-tpu") is not None


def server_python() -> str:
    """Returns the Python that runs the servers of an install without Reverb."""
    name = os.environ.get(SERVER_PYTHON)
    if name and (found := shutil.which(name)):
        return os.path.abspath(found)
    cause = f"{SERVER_PYTHON}={name} is no program" if name else "this install has none"
    raise SettingsError(
        f"The servers need Reverb, and {cause}. Set {SERVER_PYTHON} to the python of a full "
        "install, which `pip install .` makes under Python 3.11."
    )


def version_text() -> str:
    for distribution in ("rollcast", "rollcast-collector"):
        if version := _installed_version(distribution):
            return f"{distribution} {version}"
    return "rollcast, from a checkout that is not installed"


def _check_full_install() -> None:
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
    _require("TensorFlow", "2.15", _BUILDS, _FIX)
    _require("Reverb", "0.14", ("dm-reverb",), _FIX)
    _require("TF-Agents", "0.19", ("tf-agents",), _FIX)


def _check_learner_install() -> None:
    tensorflow = next(iter(_foremost_versions(_BUILDS)), None)
    if not tensorflow:
        raise SettingsError(f"Rollcast needs TensorFlow, which is not installed. {_LEARNER_FIX}")
    if _series(tensorflow) != "2.15":  # That one's own Keras is Keras 2.
        _require("tf-keras", _series(tensorflow), ("tf-keras",), _LEARNER_FIX)
    _require("TF-Agents", "0.19", ("tf-agents",), _LEARNER_FIX)


def _require(part: str, series: str, distributions: tuple[str, ...], fix: str) -> None:
    versions = _foremost_versions(distributions)
    if not versions:
        raise SettingsError(f"Rollcast needs {part} {series}, which is not installed. {fix}")
    for version in versions:
        if _series(version) != series:
            raise SettingsError(
                f"Rollcast needs {part} {series}, but {version} is installed. {fix}"
            )


def _foremost_versions(distributions: tuple[str, ...]) -> list[str]:
    """Looks no further than the first folder that has any. The images' servers have two."""
    for folder in sys.path:
        found = [
            each for n in distributions for each in metadata.distributions(name=n, path=[folder])
        ]
        if found:
            return [each.version for each in found]
    return []


def _series(version: str) -> str:
    return ".".join(version.split(".")[:2])


def _installed_version(distribution: str) -> str | None:
    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return None
