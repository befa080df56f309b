"""A Vertex AI job's run directory: restored from the bucket, and copied back."""

import json
import os
import shutil
import signal
import tempfile

import pytest

from distributed.config.errors import Interrupted, RollcastError, SettingsError
from distributed.config.settings.options import ResultExporters, Start
from distributed.launchers.buckets import bucket_run
from distributed.launchers.buckets import stores as artifact_retries
from distributed.launchers.buckets import stores as artifact_stores
from distributed.launchers.buckets.bucket_run import run_from_bucket
from distributed.launchers.buckets.stores import BucketPath
from distributed.storage.directory import RunDirectory
from tests.support.commands import ROOT, wait_until

FIRST, SECOND = (f"checkpoints/step-{step:012d}" for step in (1, 2))


def described(uid="ours"):
    return {"run.json": json.dumps({"format_version": 1, "uid": uid}).encode(), "config.gin": b"#"}


def checkpoint(folder):
    return {f"{folder}/variables.data": folder.encode(), f"{folder}/checkpoint.json": b"{}"}


def files(folder):
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def write(directory, contents):
    for name, content in contents.items():
        (directory.root / name).parent.mkdir(parents=True, exist_ok=True)
        (directory.root / name).write_bytes(content)


def upload(storage, contents, folder="r"):
    storage.objects |= {f"{folder}/{name}": content for name, content in contents.items()}


def held(storage, folder="r"):
    found = {n.removeprefix(f"{folder}/"): x for n, x in storage.objects.copy().items()}
    return {
        n: x for n, x in found.items() if f"{folder}/{n}" in storage.objects and n != "job.json"
    }


def changes(storage):
    return [change for change in storage.log if change[1] != "r/job.json"]


@pytest.fixture
def job(tmp_path, storage, monkeypatch):
    """Starts a job on the disk of that name, and yields its directory and its start."""
    monkeypatch.setattr(artifact_retries, "_FIRST_PAUSE_S", 0.01)

    def start(disk="disk", artifact_folder=None, init_from=None):
        monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / disk))
        started, exporters = (
            Start(resume=True, init_from=init_from),
            ResultExporters(artifact_folder),
        )
        return run_from_bucket(BucketPath("results", "r"), started, exporters)

    return start


def test_a_new_disk_gets_the_run_and_sends_back_only_what_changes(job, storage, monkeypatch):
    monkeypatch.setattr(artifact_stores, "_IN_MEMORY_BYTES", 100)
    run = described() | checkpoint(FIRST) | {"logs/learner.log": b"", "finished": b""}
    run |= checkpoint("checkpoints/best/step-000000000001")
    run |= {"checkpoints/replay/a.blocks": bytes(range(250))}
    upload(storage, run)
    with job() as (directory, _):
        assert files(directory.root) == run
    assert not changes(storage)
    with job("another") as (directory, _):
        directory.mark(None)
        (directory.checkpoints / "replay" / "a.blocks").unlink()
        write(directory, {"checkpoints/replay/b.blocks": b"b"} | checkpoint(SECOND))
    assert held(storage) == files(directory.root)
    assert changes(storage) == [
        ("remove", "r/finished"),
        ("write", "r/checkpoints/replay/b.blocks"),
        ("write", f"r/{SECOND}/variables.data"),
        ("write", f"r/{SECOND}/checkpoint.json"),
        ("remove", "r/checkpoints/replay/a.blocks"),
    ]


def test_a_half_copied_checkpoint_is_not_restored_and_is_removed_later(job, storage):
    run = described() | checkpoint(FIRST)
    upload(storage, run | {f"{SECOND}/variables.more": b"half"})
    with job() as (directory, _):
        assert files(directory.root) == run
        write(directory, checkpoint(SECOND))
    assert held(storage) == run | checkpoint(SECOND)


def test_the_same_disk_keeps_what_was_not_copied_yet(job, storage):
    with job() as (directory, _):
        write(directory, described() | checkpoint(FIRST) | {"checkpoints/replay/a.blocks": b"a"})
    write(directory, checkpoint(SECOND))
    with job():
        assert (directory.root / SECOND).exists()
    assert held(storage) == files(directory.root)
    assert storage.log.count(("write", "r/checkpoints/replay/a.blocks")) == 1


@pytest.mark.parametrize("newer", [checkpoint(SECOND), described("theirs")], ids=["later", "other"])
def test_the_bucket_replaces_a_disk_that_is_out_of_date(job, storage, newer):
    with job() as (directory, _):
        write(directory, described() | checkpoint(FIRST))
    upload(storage, newer)
    with job():
        assert files(directory.root) == described() | checkpoint(FIRST) | newer


def test_a_restore_leaves_the_users_files_on_the_disk_and_in_the_bucket(job, storage):
    with job() as (directory, _):
        write(directory, described() | checkpoint(FIRST) | {".env": b"secret"})
    upload(storage, checkpoint(SECOND) | {"notes.txt": b"mine"})
    run = described() | checkpoint(FIRST) | checkpoint(SECOND)
    with job():
        assert files(directory.root) == run | {".env": b"secret"}
    assert held(storage) == run | {"notes.txt": b"mine"}


def test_a_download_that_breaks_off_leaves_no_run_on_the_disk(job, storage, monkeypatch):
    upload(storage, run := described() | checkpoint(FIRST) | {"tasks.json": b"x"})
    read_parts = artifact_stores.Store.read_parts

    def failing(store, name, size):
        if name == "tasks.json":
            raise Interrupted(signal.SIGTERM)
        return read_parts(store, name, size)

    with monkeypatch.context() as patched:
        patched.setattr(artifact_stores.Store, "read_parts", failing)
        with pytest.raises(Interrupted), job():
            pytest.fail("The run started.")
    with job() as (directory, _):
        assert files(directory.root) == run


def test_names_that_would_leave_the_directory_are_left_alone(job, storage, tmp_path):
    names = ["../escaped", "a/../../escaped", f"{tmp_path}/escaped", "./run.json", "a\0", "logs"]
    run = described() | {"logs/learner.log": b"a"}
    upload(storage, everything := run | dict.fromkeys(names, b"x"))
    with job() as (directory, _):
        assert files(directory.root) == run
    assert len(files(tmp_path)) == len(run)
    assert held(storage) == everything


def test_a_run_that_a_killed_job_wrote_through_the_mount_is_restored(job, storage, monkeypatch):
    monkeypatch.setattr(bucket_run, "_EXPIRY_S", 0.01)
    learner = {"generation": "000007-a", "host": "gone"}
    run = described() | checkpoint(FIRST)
    run |= {"summary.json": json.dumps({"state": "running", "learner": learner}).encode()}
    export = {"policy.json": b"new", "policy.onnx": b"new"}
    upload(storage, run | dict.fromkeys(["", "checkpoints/", "videos/", ".reserve.partial"], b""))
    upload(storage, {f"{SECOND}/unfinished.partial": b"", "best_model/policy.onnx": b"old"})
    upload(storage, export | {".complete": b""}, "r/best_model.0123abcd.partial")
    with job() as (directory, _):
        lease = directory.read_lease()
        assert (lease["state"], lease["learner"]) == ("interrupted", learner)
        assert files(directory.root).keys() == {
            *run,
            "lease.json",
            *(f"best_model/{n}" for n in export),
        }
    assert held(storage, "r/best_model") == export
    assert not held(storage, "r/best_model.0123abcd.partial")


def test_a_second_job_is_refused_while_the_first_is_live(job, storage, monkeypatch):
    monkeypatch.setattr(bucket_run, "_RENEW_S", 0.01)
    with job(), pytest.raises(SettingsError, match="Another job is training"), job("another"):
        pytest.fail("The run started.")


def test_a_job_that_has_been_replaced_stops_and_copies_nothing(job, storage, monkeypatch):
    monkeypatch.setattr(bucket_run, "_RENEW_S", 0.01)
    monkeypatch.setattr(os, "kill", lambda *arguments: signals.append(arguments))
    signals, successor = [], b'{"state": "running", "holder": "successor"}'

    def has_stopped():
        storage.objects["r/job.json"] = successor  # A renewal may have been under way.
        return signals

    with pytest.raises(RollcastError, match="taken over"), job() as (directory, _):
        wait_until(has_stopped, "the signal", 60)
        write(directory, described() | checkpoint(FIRST))
    assert signals == [(os.getpid(), signal.SIGTERM)]
    assert storage.objects == {"r/job.json": successor}


def test_a_bucket_that_cannot_be_written_is_refused_before_training(job, storage):
    storage.is_full = True
    with pytest.raises(SettingsError, match="--root_dir=gs://results/r: Forbidden"), job():
        pytest.fail("The run started.")


def test_a_run_that_is_too_large_for_the_disk_names_the_flag(job, storage, monkeypatch):
    upload(storage, described())
    usage = shutil.disk_usage(ROOT)._replace(free=1)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    with pytest.raises(SettingsError, match="--boot_disk_gb"), job():
        pytest.fail("The run started.")


def test_the_last_copy_outlasts_an_outage(job, storage):
    with job() as (directory, _):
        write(directory, described())
        storage.errors += [401, 401]
    assert held(storage) == described()


@pytest.mark.parametrize("fault", [Interrupted(15), SettingsError("A hook is wrong.")], ids=repr)
def test_the_bucket_is_copied_to_first_and_however_the_run_ends(job, storage, fault):
    upload(storage, described())
    upload(storage, described(), "copy")
    with pytest.raises(type(fault)), job(artifact_folder="/gcs/results/copy") as (directory, _):
        write(directory, {"metrics.csv": b"1"})
        raise fault
    assert changes(storage)[0] == ("write", "r/metrics.csv")
    if isinstance(fault, Interrupted):
        assert held(storage, "copy") == held(storage)


@pytest.mark.parametrize("part", ["", f"/{FIRST}"])
def test_init_from_is_downloaded_until_the_run_has_a_checkpoint(job, storage, tmp_path, part):
    needed = described("old") | checkpoint(FIRST)
    upload(storage, needed | {"checkpoints/replay/a.blocks": b"a", "videos/a.mp4": b"a"}, "old")
    with job(init_from=f"gs://results/old{part}") as (directory, start):
        assert files(RunDirectory(start.init_from.removesuffix(part)).root) == needed
        assert start.init_from.endswith(f"old{part}")
        write(directory, described() | checkpoint(FIRST))
    with job("another", init_from="gs://results/deleted") as (_, start):
        assert start.init_from is None


def test_init_from_without_a_checkpoint_is_refused(job):
    with pytest.raises(SettingsError, match="old has none"), job(init_from="gs://results/old"):
        pytest.fail("The run started.")
