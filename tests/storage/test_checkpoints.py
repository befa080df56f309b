import json
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from distributed.config.errors import RollcastError, SettingsError
from distributed.storage.checkpoints import (
    checkpoint_in,
    keep_for_good,
    newest_checkpoint,
    prune_checkpoints,
    save_checkpoint,
)


def save(parent, steps, content=b"weights"):
    def write(prefix):
        for suffix in (".index", ".data"):
            Path(prefix + suffix).write_bytes(content)

    return save_checkpoint(parent, steps, write, {"steps": steps, "starts": {10: 1, 2: 1}})


def newest_steps(parent):
    return newest_checkpoint(parent).state["steps"]


def test_the_newest_is_found(tmp_path):
    assert newest_checkpoint(tmp_path / "absent") is None
    for steps in (9, 1000, 10):
        save(tmp_path, steps, b"%d" % steps)
    assert Path(newest_checkpoint(tmp_path).prefix + ".data").read_bytes() == b"1000"


def test_a_second_save_at_one_step_leaves_the_first_whole(tmp_path):
    first, second = save(tmp_path, 5, b"first"), save(tmp_path, 5, b"second")
    assert (first / "variables.data").read_bytes() == b"first"
    assert newest_checkpoint(tmp_path).folder == second


def test_a_kill_during_a_save_leaves_the_earlier_one(tmp_path):
    save(tmp_path, 1)
    code = """
import os, pathlib, sys
from distributed.storage.checkpoints import save_checkpoint
def write(prefix):
    pathlib.Path(prefix + ".data").write_text("half")
    os.kill(os.getpid(), 9)
save_checkpoint(pathlib.Path(sys.argv[1]), 2, write, {})
"""
    assert subprocess.run([sys.executable, "-c", code, tmp_path]).returncode == -signal.SIGKILL
    assert (len(list(tmp_path.iterdir())), newest_steps(tmp_path)) == (2, 1)
    save(tmp_path, 2)
    assert newest_steps(tmp_path) == 2


@pytest.mark.parametrize("name", ["variables.data", "checkpoint.json.partial"])
def test_a_full_disk_leaves_the_earlier_one(tmp_path, name):
    def write(prefix):
        Path(prefix).with_name(name).symlink_to("/dev/full")
        Path(prefix + ".data").write_bytes(b"weights")

    earlier = save(tmp_path, 1)
    with pytest.raises(RollcastError, match=r"No space left.*earlier ones are kept"):
        save_checkpoint(tmp_path, 2, write, {})
    assert (list(tmp_path.iterdir()), newest_steps(tmp_path)) == ([earlier], 1)


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("variables.data", lambda content: content[:-1]),
        ("variables.data", lambda content: content.upper()),
        ("variables.index", None),
        ("checkpoint.json", None),
        ("checkpoint.json", lambda content: content[:40]),
        ("checkpoint.json", lambda content: b""),
        ("checkpoint.json", lambda content: b'{"other": 1}'),
        ("checkpoint.json", lambda content: b'{"format_version": 1}'),
        ("checkpoint.json", lambda content: content.replace(b'"steps": 2', b'"steps": 3')),
    ],
)
def test_a_damaged_newest_gives_way_with_a_warning(tmp_path, caplog, name, damage):
    save(tmp_path, 1)
    path = save(tmp_path, 2) / name
    path.write_bytes(damage(path.read_bytes())) if damage else path.unlink()
    assert newest_steps(tmp_path) == 1
    assert f"{path.parent} is damaged" in caplog.text


def test_a_run_never_starts_afresh_over_damaged_checkpoints(tmp_path):
    (save(tmp_path, 1) / "variables.data").unlink()
    with pytest.raises(SettingsError, match=r"Every checkpoint .* --force"):
        newest_checkpoint(tmp_path)


def test_a_later_format_is_refused_rather_than_skipped(tmp_path):
    save(tmp_path, 1)
    (save(tmp_path, 2) / "checkpoint.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(SettingsError, match=r"version 99.*Upgrade"):
        newest_checkpoint(tmp_path)


def test_pruning_keeps_the_newest_few_and_what_is_the_users(tmp_path):
    folders = [save(tmp_path, steps) for steps in range(1, 7)]
    (folders[3] / "checkpoint.json").unlink()
    own = [tmp_path / "step-000000000009-good", tmp_path / "step-notes.txt"]
    shutil.copytree(folders[0], own[0])
    own[1].touch()
    prune_checkpoints(tmp_path, folders[4], keep=2)
    assert set(tmp_path.iterdir()) == {*folders[2:], *own}


def test_pruning_spares_a_kept_checkpoint_and_a_users_file_in_another(tmp_path):
    kept = save(tmp_path, 1)
    keep_for_good(newest_checkpoint(tmp_path))
    notes = save(tmp_path, 2) / "notes.txt"
    notes.touch()
    prune_checkpoints(tmp_path, save(tmp_path, 3), keep=1)
    assert checkpoint_in(kept).state["steps"] == 1
    assert list(notes.parent.iterdir()) == [notes]


def test_saving_and_pruning_remove_no_later_checkpoint_and_no_damaged_one(tmp_path):
    later, unmarked = save(tmp_path, 9), save(tmp_path, 5)
    (unmarked / "checkpoint.json").unlink()
    prune_checkpoints(tmp_path, first := save(tmp_path, 1), keep=1)
    again = save(tmp_path, 5, b"again")
    assert set(tmp_path.iterdir()) == {first, unmarked, again, later}
    assert (unmarked / "variables.data").read_bytes() == b"weights"
