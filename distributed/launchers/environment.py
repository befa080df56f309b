"""What a launcher's child processes need in order to import what its caller can."""

import os
import sys
from pathlib import Path

from distributed.launchers.naming import GUARD
from distributed.run.errors import SettingsError

CHECKED_SPEC_VARIABLE = "ROLLCAST_CHECKED_SPEC"
_CHILD_VARIABLE = "ROLLCAST_CHILD"


def child_environment() -> dict[str, str]:
    """Returns the environment, with the caller's own folders on PYTHONPATH.

    Installed packages stay off it, or they would reach workers under other interpreters.
    """
    standard = Path(sys.base_prefix).resolve() / "lib"
    own = [
        str(path)
        for path in (Path(entry).resolve() for entry in sys.path)
        if path.is_dir()
        and not path.is_relative_to(standard)
        and {"site-packages", "dist-packages"}.isdisjoint(path.parts)
    ]
    given = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    folders = dict.fromkeys(filter(None, [*given, *own]))
    return os.environ | {"PYTHONPATH": os.pathsep.join(folders), _CHILD_VARIABLE: "1"}


def refuse_within_a_child() -> None:
    """Keeps a module that trains whenever it is imported from starting runs without end."""
    if _CHILD_VARIABLE in os.environ:
        raise SettingsError(
            "A module that the other processes import starts a run or an evaluation when it is "
            f"imported. Put that call under {GUARD}."
        )
