"""What `export` does with the files that its folder already holds."""

import json
import os
from pathlib import Path
from unittest import mock

import pytest

from distributed.config.errors import SettingsError
from distributed.roles.export_job import write_export

MODEL = "saved_model/saved_model.pb"


def export(output, *names, content=b"new"):
    about = {"format_version": 1, "algorithm": "ppo", "spaces": {}, "env_steps": 8}
    files = dict.fromkeys(names, content) | {"policy.json": json.dumps(about).encode()}
    return write_export(output, files)


def held(folder):
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


@pytest.mark.parametrize("name", [MODEL, "policy.onnx", "policy.json"])
@pytest.mark.parametrize("has_exported", [False, True])
def test_a_users_file_is_never_overwritten(tmp_path, name, has_exported):
    if has_exported:
        export(tmp_path, MODEL, "policy.onnx")
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("{}")
    before = held(tmp_path)
    with pytest.raises(SettingsError, match="did not write"):
        export(tmp_path, MODEL, "policy.onnx")
    assert held(tmp_path) == before


def test_an_export_replaces_an_earlier_one_and_leaves_the_rest(tmp_path):
    export(tmp_path, MODEL, "saved_model/assets/old", "policy.tflite", content=b"old")
    (tmp_path / "saved_model/NOTES.txt").write_bytes(b"mine")
    export(tmp_path, MODEL)
    export(tmp_path, "policy.tflite")
    found = held(tmp_path)
    del found["policy.json"]
    assert found == {MODEL: b"new", "policy.tflite": b"new", "saved_model/NOTES.txt": b"mine"}


def test_the_draft_of_a_killed_export_is_removed_by_the_next(tmp_path):
    (tmp_path / "tmp-mine").mkdir()
    if not (child := os.fork()):
        with mock.patch.object(Path, "replace", lambda *_: os._exit(0)):
            export(tmp_path, MODEL)
        os._exit(1)
    os.waitpid(child, 0)
    assert len(list(tmp_path.glob("tmp*"))) == 2
    export(tmp_path, MODEL)
    assert sorted(os.listdir(tmp_path)) == ["policy.json", "saved_model", "tmp-mine"]
