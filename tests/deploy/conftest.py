import os
import subprocess

import pytest

from tests.support.commands import ROLLCAST, ROOT
from tests.support.google_cloud import RecordingGcloud, storage_emulator


@pytest.fixture
def gcloud(tmp_path):
    return RecordingGcloud(tmp_path / "bin")


@pytest.fixture
def storage(monkeypatch):
    with storage_emulator() as server:
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", server.url)
        yield server


@pytest.fixture
def rollcast(tmp_path, gcloud):
    """Runs a command in the test's folder. The only program on its PATH is the recording gcloud."""

    def run(*arguments, status=0, **variables):
        done = subprocess.run(
            [*ROLLCAST, *arguments],
            cwd=tmp_path,
            env=os.environ | {"PATH": str(gcloud.folder), "PYTHONPATH": str(ROOT)} | variables,
            capture_output=True,
            text=True,
            timeout=280,
        )
        assert done.returncode == status, done.stderr
        assert "Traceback" not in done.stderr
        return done

    return run
