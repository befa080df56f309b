"""A kill at any moment of an export leaves the old one whole, or the new one."""

import itertools
import os
import sys

import pytest

from distributed.storage import atomic_folders
from distributed.storage.atomic_folders import replace_files, whole_folder

OURS = r"manifest|model|parts/a|extra"


def version(text, *more):
    return dict.fromkeys(["manifest", "model", "parts/a", *more], text)


def held(folder):
    paths = (path for path in folder.rglob("*") if path.is_file() and path.name[0] != ".")
    return {str(path.relative_to(folder)): path.read_bytes() for path in paths}


def replace_until_killed(folder, files, calls):
    """Replaces in a child that dies at its nth operation on files. Returns whether it finished."""
    if pid := os.fork():
        return os.waitpid(pid, 0)[1] == 0
    counter = itertools.count()

    def die_on_cue(event, _):
        if event.startswith(("open", "os.", "ctypes.dlsym")) and next(counter) == calls:
            os._exit(1)

    sys.addaudithook(die_on_cue)
    try:
        replace_files(folder, files, OURS, "manifest")
    finally:
        os._exit(0)


@pytest.mark.parametrize("can_exchange", [True, False])
def test_a_kill_at_any_step_leaves_one_whole_version(tmp_path, monkeypatch, can_exchange):
    old, new, own = version(b"old", "extra"), version(b"new"), {"parts/mine": b"mine"}
    if not can_exchange:
        monkeypatch.setattr(
            atomic_folders, "_RENAME_EXCHANGE", 2**20
        )  # The kernel refuses, as NFS does.
    seen = []
    for calls in itertools.count():
        folder = tmp_path / f"[{calls}]" / "policy"
        replace_files(folder, old, OURS, "manifest")
        (folder / "parts/mine").write_bytes(b"mine")
        has_finished = replace_until_killed(folder, new, calls)

        seen.append({name: x for name, x in held(whole_folder(folder)).items() if name not in own})
        assert seen[-1] in (old, new)
        assert held(folder).items() >= own.items()
        if can_exchange or (folder / "manifest").exists():
            assert held(folder) in (old | own, new | own)

        replace_files(folder, version(b"next"), OURS, "manifest")
        assert held(folder) == version(b"next") | own
        assert list(folder.parent.iterdir()) == [folder]
        if has_finished:
            break
    assert (seen[0], seen[-1]) == (old, new)


def test_a_linked_folder_stays_linked(tmp_path):
    (tmp_path / "elsewhere").mkdir()
    (folder := tmp_path / "policy").symlink_to("elsewhere")
    replace_files(folder, version(b"new"), OURS, "manifest")
    assert held(tmp_path / "elsewhere") == version(b"new")
