"""Imports users' modules, and gives them the process that they would have as a script."""

import contextlib
import importlib
import importlib.machinery
import importlib.util
import os
import sys
import traceback
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from distributed.config.errors import SettingsError, did_you_mean

FOLDERS_VARIABLE = "ROLLCAST_USER_FOLDERS"
"""The launching script's folders. They are not on PYTHONPATH, where they would hide packages."""
TENSORFLOW_LOG_LEVEL = "TF_CPP_MIN_LOG_LEVEL"
_start_folder: list[Path] = []
_OWN_FOLDER = os.path.dirname(os.path.dirname(__file__)) + os.sep


def take_over_process() -> None:
    """Readies a process of Rollcast's own for users' code, once it has read its arguments."""
    _start_folder[:] = [Path.cwd()]
    del sys.argv[1:]  # Some environments parse the command line.
    with contextlib.suppress(ImportError):  # A worker's interpreter may lack absl.
        importlib.import_module("absl.flags").FLAGS.mark_as_parsed()


def owns_process() -> bool:
    return bool(_start_folder)


def start_folder() -> Path:
    """Returns what relative paths mean, wherever an environment has moved the process since."""
    return _start_folder[0] if _start_folder else Path.cwd()


def absolute_path(path: str | os.PathLike[str]) -> Path:
    return start_folder() / os.path.expanduser(path)


def import_module(name: str) -> ModuleType:
    """Imports a module that the user named. No other is taken from the user's folders first."""
    if not name or name.startswith(".") or name.endswith(".py") or "/" in name:
        raise SettingsError(
            f"{name!r} is no module's name. For a file envs/maze.py under the current folder or "
            "PYTHONPATH, write envs.maze."
        )
    before = os.getcwd()
    try:
        with _looking_for(name), _quiet_tensorflow():
            return importlib.import_module(name)
    except ImportError as error:
        raise SettingsError(
            f"Cannot import {name}: {error}. Install it, or put its folder on PYTHONPATH."
        ) from error
    finally:
        if not owns_process():
            os.chdir(before)


def module_specs(name: str) -> list[importlib.machinery.ModuleSpec]:
    """Finds what `import_module` would run, outer packages first, and imports none of it.

    The list ends before the first part of the name that is not there.
    """
    top, *rest = name.split(".")
    specs = []
    with _looking_for(name), contextlib.suppress(ValueError):
        spec = importlib.util.find_spec(top)
        while spec:
            specs.append(spec)
            folders = spec.submodule_search_locations if rest else None
            spec = (
                importlib.machinery.PathFinder.find_spec(rest.pop(0), folders) if folders else None
            )
    return specs


@contextlib.contextmanager
def _looking_for(name: str) -> Iterator[None]:
    given = filter(None, os.environ.get(FOLDERS_VARIABLE, "").split(os.pathsep))
    folders = [*given, str(start_folder())]
    sys.path += [folder for folder in folders if folder not in sys.path]
    finder = _NamedModuleFinder(name.partition(".")[0], folders)
    sys.meta_path.insert(0, finder)
    try:
        yield
    finally:
        sys.meta_path.remove(finder)


@contextlib.contextmanager
def _quiet_tensorflow() -> Iterator[None]:
    """Hides the messages, many marked as errors, with which TensorFlow looks for devices.

    It reads its level once, as it loads. Unset again, that does not pass for the user's in a child.
    """
    if TENSORFLOW_LOG_LEVEL in os.environ:
        yield
        return
    os.environ[TENSORFLOW_LOG_LEVEL] = "3"
    try:
        yield
    finally:
        if os.getenv(TENSORFLOW_LOG_LEVEL) == "3":  # The module may have set its own.
            os.environ.pop(TENSORFLOW_LOG_LEVEL, None)


def import_object(path: str) -> Any:
    """Returns the object that "module:name" stands for."""
    module, _, qualified_name = path.partition(":")
    target: Any = import_module(_as_installed(module))
    for name in qualified_name.split("."):
        if not hasattr(target, name):
            raise SettingsError(f"{path}: {module} has no {name}.{did_you_mean(name, dir(target))}")
        target = getattr(target, name)
    return target


def _as_installed(module: str) -> str:
    """Renames a module inside Keras 2, so that a config.gin opens on either TensorFlow."""
    package, _, inside = module.partition(".")
    if package not in ("keras", "tf_keras") or not inside.startswith("src."):
        return module
    return f"{'tf_keras' if os.getenv('TF_USE_LEGACY_KERAS') == '1' else 'keras'}.{inside}"


class _NamedModuleFinder:
    """Prefers the user's copy of one module to an installed one, as a script would."""

    def __init__(self, name: str, folders: list[str]) -> None:
        self._name, self._folders = name, folders

    def find_spec(self, name: str, *_: Any) -> importlib.machinery.ModuleSpec | None:
        found = name == self._name and importlib.machinery.PathFinder.find_spec(name, self._folders)
        return found if found and found.origin else None


def own_traceback(error: BaseException) -> str:
    """Returns the traceback of `error` from the first frame that is the environment's."""
    frames = error.__traceback__
    while frames and frames.tb_next and frames.tb_frame.f_code.co_filename.startswith(_OWN_FOLDER):
        frames = frames.tb_next
    return "".join(traceback.format_exception(type(error), error, frames)).rstrip()
