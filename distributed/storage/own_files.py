"""Tells the files that Rollcast writes in a run directory from those that users keep there."""

import contextlib
import os
import re
from collections.abc import Callable, Collection, Iterator
from pathlib import Path

from distributed.config.settings.config import GIN_HEADING
from distributed.storage.atomic_files import PARTIAL_SUFFIX

CHECKPOINT_NAME = r"step-\d{12,}\+*"
_CHECKPOINT_FILES = r"variables[._].*|checkpoint\.json|keep|unfinished"
EXPORT_FILES = (
    r"policy\.onnx|sampling\.onnx|policy\.json|saved_model(/((saved_model|fingerprint)\.pb"
    r"|policy_specs\.pbtxt|variables/variables\..*|assets/.*))?"
)
AGENTS_FILE = "agents.json"
"""Marks the folder of one of several policies, inside an export."""
FILES_OF_ONE_POLICY = f"({EXPORT_FILES}|{re.escape(AGENTS_FILE)})"
_OF_ONE_POLICY = re.compile(rf"((policy|best_model)/\w+/){FILES_OF_ONE_POLICY}")
# A run that was pruned, or has failed before its learner began, leaves only these.
_LEFTOVERS = r"finished|pruned|failed|train_fitness\.txt"
_LOGS = r"logs/(learner|evaluator|collector|(replay|variable)_server|weights_relay)(-\d+)?\.log"
_IN_CHECKPOINT = rf"checkpoints/(best/)?{CHECKPOINT_NAME}/({_CHECKPOINT_FILES})"
_EXPORT_DRAFT = r"(policy|best_model)\.[0-9a-f]{8}\.partial"
_OWN = re.compile(
    "|".join(
        [
            r"(config|operative)\.gin|(run|summary|lease|play|pretrain|tasks|ratings)\.json",
            r"changes\.json|change-[0-9a-f]{32}\.request",
            r"(monitor|eval_monitor|metrics)\.csv|curves\.png|\.reserve",
            _LEFTOVERS,
            _LOGS,
            _IN_CHECKPOINT,
            r"checkpoints/replay/.*",
            rf"(policy|best_model)/({EXPORT_FILES})",
            rf"{_EXPORT_DRAFT}/.*",
            r"videos/step-\d{12,}\.mp4",
            r"tensorboard/([^/]+/)?events\.out\.tfevents\.[^/]*",
        ]
    )
)
# W&B names these after the run's uid.
_OF_WANDB = re.compile(r"wandb/((offline-)?run-[\d_]+-[0-9a-f]{32}/.*|[0-9a-f]{32}\.json)")
_FOLDERS = re.compile(rf"checkpoints|policy|best_model|videos|tensorboard|logs|{_EXPORT_DRAFT}")
_SETTINGS = ("run.json", "config.gin")


def own_names(names: Collection[str], *, with_wandb: bool = False) -> list[str]:
    """Returns those of a run directory's files, by their relative names, that a run writes."""
    own = [name for name in names if _OWN.fullmatch(name.removesuffix(PARTIAL_SUFFIX))]
    for name in names:
        if (found := _OF_ONE_POLICY.fullmatch(name)) and found[1] + AGENTS_FILE in names:
            own.append(name)
        scored = name.removesuffix("_config.gin") + "_fitness.txt"
        if name.endswith("_config.gin") and "/" not in name and scored in names:
            own += [name, scored]
    if with_wandb:
        own += filter(_OF_WANDB.fullmatch, names)
    return list(dict.fromkeys(own))


def own_files(root: Path, *, with_wandb: bool = False) -> list[str]:
    """Lists `own_names` in a directory, without searching the user's folders."""
    names = set()
    for entry in root.glob("*"):
        is_searched = _FOLDERS.fullmatch(entry.name) or (with_wandb and entry.name == "wandb")
        if not entry.is_dir():
            names.add(entry.name)
        elif is_searched:
            names.update(f"{entry.name}/{name}" for name in files_in(entry))
    return sorted(own_names(names, with_wandb=with_wandb))


def is_run(own: Collection[str]) -> bool:
    """Whether these `own_names` are more than what a launch that never began has left."""
    return not all(re.fullmatch(f"{_LEFTOVERS}|{_LOGS}", name) for name in own)


def in_the_way(names: Collection[str], read: Callable[[str], bytes]) -> list[str]:
    """Returns the user's files that a run would overwrite, in a place that has `names`.

    Those are the files with one of our names, unless the place holds a run to account for them.
    """
    own = [name for name in own_names(names) if not name.endswith(PARTIAL_SUFFIX)]
    if "run.json" in own and b'"format_version"' in read("run.json"):
        return []
    if "config.gin" in own:
        return [] if read("config.gin").startswith(GIN_HEADING.encode()) else ["config.gin"]
    if any(re.fullmatch(_IN_CHECKPOINT, name) for name in own):
        return []
    # No run writes the files of a named evaluation.
    return sorted(name for name in own if is_run([name]) and _OWN.fullmatch(name))


def remove_own_files(root: Path, spared: Collection[str]) -> None:
    """Removes the settings last, so that a removal that is broken off can be repeated."""
    own = set(own_files(root)).difference(spared)
    for name in sorted(own, key=lambda name: name in _SETTINGS):
        (root / name).unlink(missing_ok=True)
    for entry in root.glob("*/"):
        if _FOLDERS.fullmatch(entry.name):
            remove_empty_folders(entry)


def exported_files(folder: Path) -> list[str]:
    """Lists the files of an export, without those that the user keeps beside them."""
    policies = "|".join(re.escape(path.parent.name) for path in folder.glob(f"*/{AGENTS_FILE}"))
    ours = f"{EXPORT_FILES}|({policies})/{FILES_OF_ONE_POLICY}"
    return [name for name in files_in(folder) if re.fullmatch(ours, name)]


def files_in(folder: Path) -> Iterator[str]:
    """Yields relative names. A link counts as a file, and is not followed."""
    for parent, folders, files in os.walk(folder):
        links = [name for name in folders if os.path.islink(os.path.join(parent, name))]
        for name in (*files, *links):
            yield os.path.relpath(os.path.join(parent, name), folder)


def remove_empty_folders(folder: Path) -> None:
    for parent, _, _ in os.walk(folder, topdown=False):
        with contextlib.suppress(OSError):
            os.rmdir(parent)
