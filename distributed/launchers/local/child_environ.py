"""What a launcher's child processes need in order to import what its caller can."""

import os
import sys
from pathlib import Path

from distributed.config.errors import SettingsError
from distributed.config.user_code import FOLDERS_VARIABLE, start_folder
from distributed.launchers.local.importable_names import GUARD

CHECKED_SPEC_VARIABLE = "ROLLCAST_CHECKED_SPEC"
_CHILD_VARIABLE = "ROLLCAST_CHILD"


def child_environment() -> dict[str, str]:
    """Returns the environment, with the caller's own folders in it.

    Installed packages stay out, or they would reach workers under other interpreters. Only folders
    that the caller put ahead of them go on PYTHONPATH: any file of the others would hide a package.
    """
    standard, script = Path(sys.base_prefix).resolve() / "lib", Path(sys.argv[0]).resolve()
    local = {start_folder().resolve(), script.parent} - {Path(__file__).resolve().parents[2]}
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
        FOLDERS_VARIABLE: os.pathsep.join(last),
        _CHILD_VARIABLE: "1",
    }


def refuse_within_a_child() -> None:
    """Keeps a module that trains whenever it is imported from starting runs without end."""
    if _CHILD_VARIABLE in os.environ:
        raise SettingsError(
            "A module that the other processes import starts a run or an evaluation when it is "
            f"imported. Put that call under {GUARD}."
        )
