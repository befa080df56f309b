"""changes.json, which records what `rollcast set` has changed in a run."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

from distributed.config import formats
from distributed.config.errors import SettingsError
from distributed.storage.atomic_files import read_json, write_json

ENV_PREFIX = "env."
"""Starts the name of a change to an attribute of the environments."""


class Change(NamedTuple):
    """One new value.

    Attributes:
        env_steps: Where the run stood.
        name: A setting's gin name, or `ENV_PREFIX` and an attribute's.
        value: As gin text. None says that a resume has set it, so config.gin holds again.
    """

    env_steps: int
    name: str
    value: str | None


def read_changes(path: Path) -> list[Change]:
    """Returns every change, oldest first."""
    if not path.exists():
        return []
    stored = read_json(path)
    formats.LIVE_CHANGES.version_of(stored, path)
    try:
        return [Change(**each) for each in stored["changes"]]
    except (KeyError, TypeError):
        raise SettingsError(f"{path} is damaged. Removing it undoes the run's changes.") from None


def write_changes(path: Path, changes: Sequence[Change]) -> None:
    content = {"changes": [each._asdict() for each in changes]}
    write_json(path, formats.LIVE_CHANGES.stamped(content), durable=True)


def in_force(changes: Sequence[Change]) -> dict[str, str]:
    """Returns the newest value of each name that still differs from config.gin."""
    newest: dict[str, str | None] = {}
    for change in changes:  # In their order, since one for all policies overrules a scoped one.
        newest.pop(change.name, None)
        newest[change.name] = change.value
    return {name: value for name, value in newest.items() if value is not None}


def release(path: Path, names: Collection[str], env_steps: int, policies: Sequence[str]) -> None:
    """Ends the changes to these settings, which a resume has given other values."""
    changes = read_changes(path)
    released = []
    for name, value in in_force(changes).items():
        scoped = [f"{policy}/{name}" for policy in policies]
        if name in names or name.rpartition("/")[2] in names:
            released.append(Change(env_steps, name, None))
        elif any(each in names for each in scoped):  # It still holds for the other policies.
            released.append(Change(env_steps, name, None))
            released += [Change(env_steps, each, value) for each in scoped if each not in names]
        elif any(each.name == name for each in released):  # Its own later value comes first.
            released.append(Change(env_steps, name, value))
    if released:
        write_changes(path, [*changes, *released])
