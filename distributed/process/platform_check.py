"""Names the release, and refuses a platform or packages that would fail deep inside an import."""

from __future__ import annotations  # An older Python must get as far as the message.

import platform
import sys
from importlib import metadata

from distributed.config.errors import SettingsError

# Each part's release series, and the distributions that can provide it.
_STACK = {
    "TensorFlow": ("2.15", ("tensorflow", "tensorflow-cpu")),
    "Reverb": ("0.14", ("dm-reverb",)),
    "TF-Agents": ("0.19", ("tf-agents",)),
}
_FIX = "Install Rollcast in a virtual environment of its own; scripts/rollcast makes one."


def check_platform() -> None:
    """Checks the interpreter, the machine and the packages that must fit each other.

    Raises:
        SettingsError: Rollcast cannot run here. The message says what would fit.
    """
    if sys.version_info[:2] != (3, 11) or (sys.platform, platform.machine()) != ("linux", "x86_64"):
        raise SettingsError(
            "Rollcast needs Python 3.11 on Linux x86-64, which is all that Reverb is built for. "
            f"This is Python {platform.python_version()} on {platform.system()} "
            f"{platform.machine()}."
        )
    if dask := _installed_version("distributed"):
        raise SettingsError(
            f"Dask's 'distributed' {dask} is installed, and Rollcast has that import name too. "
            + _FIX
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
    try:
        return f"rollcast {metadata.version('rollcast')}"
    except metadata.PackageNotFoundError:
        return "rollcast, from a checkout that is not installed"
