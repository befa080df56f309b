import io
import shutil
import socket
import subprocess
import sys

import pytest

from distributed.config.errors import Interrupted, RollcastError, SettingsError
from distributed.launchers.buckets import stores as artifact_retries
from distributed.launchers.buckets import stores as artifact_stores
from distributed.launchers.buckets.stores import open_store
from distributed.launchers.buckets.sync import Copy, copying_results
from distributed.storage.atomic_files import write_json
from distributed.storage.directory import RunDirectory
from tests.support.commands import wait_until


@pytest.fixture
def run(tmp_path):
    return RunDirectory(tmp_path / "run")


@pytest.fixture(params=["folder", "bucket"])
def place(request, tmp_path, storage):
    """Returns a location, and a function that lists the files there."""
    if request.param == "bucket":
        return "gs://results/a b/", lambda: {n[4:]: x for n, x in storage.objects.copy().items()}
    return str(tmp_path / "copy"), lambda: files(tmp_path / "copy")


def files(folder):
    paths = [path for path in folder.rglob("*") if path.is_file() and path.suffix != ".partial"]
    return {str(path.relative_to(folder)): path.read_bytes() for path in paths}


def copying(run, location, resume=False, force=False):
    return copying_results(run, location, resume=resume, force=force)


def save(run, step, uid="ours", is_complete=True):
    folder = run.checkpoints / f"step-{step:012d}"
    folder.mkdir(parents=True)
    write_json(run.description, {"format_version": 1, "uid": uid})
    (folder / "variables.data").write_text(str(step))
    if is_complete:
        write_json(folder / "checkpoint.json", {})
    return folder


def test_the_copy_follows_each_save_and_ends_equal_to_the_run(run, place):
    location, held = place
    with copying(run, location):
        first = save(run, 1)
        wait_until(lambda: held() == files(run.root), "the first copy", 60)
        shutil.rmtree(first)
        save(run, 2)
        (run.root / "monitor.csv").write_bytes(bytes(range(256)) * 40_000)
        run.mark("finished")
    assert held() == files(run.root)


def test_markers_come_last_and_half_written_files_never(run, storage):
    with copying(run, "gs://results"):
        save(run, 2, is_complete=False)
        save(run, 1)
        (run.root / "summary.json.partial").touch()
        run.mark("finished")
    assert [name for _, name in storage.log] == [
        "run.json",
        "checkpoints/step-000000000001/variables.data",
        "checkpoints/step-000000000001/checkpoint.json",
        "finished",
    ]


def test_a_resumed_run_replaces_its_outcome_and_keeps_the_users_files(run, place):
    location, held = place
    with pytest.raises(RollcastError, match="NaN"), copying(run, location):
        first = save(run, 1)
        run.mark("failed", "NaN")
        raise RollcastError("NaN")
    assert held()["failed"] == b"NaN\n"
    open_store(location).write("notes.txt", io.BytesIO(), 0)
    with copying(run, location, resume=True):
        shutil.rmtree(first)
        save(run, 2)
        run.mark("finished")
    assert held() == files(run.root) | {"notes.txt": b""}


def test_the_copy_keeps_checkpoints_that_the_directory_has_lost(run, place):
    location, held = place
    with copying(run, location):
        lost = save(run, 9)
    shutil.rmtree(lost)
    with copying(run, location, resume=True):
        save(run, 1)
    assert held()["checkpoints/step-000000000009/variables.data"] == b"9"


def test_an_export_that_is_being_replaced_in_the_copy_has_no_policy_json(run, storage):
    run.best_model.mkdir(parents=True)
    for step in (1, 2):
        storage.log.clear()
        with copying(run, "gs://results", resume=True):
            for name in ("policy.json", "policy.onnx", "sampling.onnx"):
                (run.best_model / name).write_text(str(step))
            save(run, step)
    changes = [name for _, name in storage.log if name.startswith("best_model")]
    assert changes[0] == changes[-1] == "best_model/policy.json"
    assert storage.objects["best_model/policy.json"] == b"2"


def test_another_runs_copy_is_overwritten_only_by_force(run, place, tmp_path):
    location, held = place
    other = RunDirectory(tmp_path / "other")
    with copying(other, location):
        save(other, 9, uid="theirs")
        other.eval_monitor.touch()
    with pytest.raises(SettingsError, match="already holds a run"), copying(run, location):
        save(run, 1)
    assert held() == files(other.root)
    shutil.rmtree(run.root, ignore_errors=True)
    with pytest.raises(RollcastError, match="NaN"), copying(run, location, force=True):
        save(run, 0)
        run.mark("failed", "NaN")
        raise RollcastError("NaN")
    assert held() == files(other.root)
    shutil.rmtree(run.root)
    with copying(run, location, force=True):
        save(run, 1)
    assert held() == files(run.root)


def test_a_forced_run_that_fails_does_not_copy_the_run_that_it_was_to_replace(run, place):
    location, held = place
    save(run, 1)
    with pytest.raises(Interrupted), copying(run, location, force=True):
        save(run.new_draft(), 2, uid="new")
        raise Interrupted(15)
    assert not held()


def test_only_rollcasts_files_are_copied(run, place):
    location, held = place
    theirs = [".env", "policy/saved_model/NOTES.txt", "checkpoints/best/mine.pt", "wandb/settings"]
    with copying(run, location):
        shutil.copytree(save(run, 1), run.best_checkpoints / "step-000000000001")
        ours = files(run.root)
        for name in theirs:
            (run.root / name).parent.mkdir(parents=True, exist_ok=True)
            (run.root / name).write_text("mine")
    assert held() == ours


@pytest.mark.parametrize("name", ["config.gin", "metrics.csv"])
def test_a_place_with_a_users_file_of_one_of_our_names_is_refused(run, place, name):
    location, held = place
    open_store(location).write(name, io.BytesIO(b"mine"), 4)
    with pytest.raises(SettingsError, match="did not write"), copying(run, location, force=True):
        save(run, 1)
    assert held() == {name: b"mine"}


def test_a_refused_run_copies_nothing(run, place):
    location, held = place
    save(run, 1)
    with pytest.raises(SettingsError, match="refused"), copying(run, location):
        raise SettingsError("refused")
    assert not held()


@pytest.mark.parametrize("location", ["gs://absent/x", "gs://", "s3://x", "run/copy", "file/copy"])
def test_a_place_that_cannot_be_used_is_refused_at_once(run, storage, monkeypatch, location):
    monkeypatch.chdir(run.root.parent)
    (run.root.parent / "file").touch()
    with pytest.raises(SettingsError, match="--artifact_folder"), copying(run, location):
        pytest.fail("The run started.")


def test_a_failed_sign_in_at_the_start_is_tried_again(run, storage, monkeypatch):
    from gcsfs.credentials import GoogleCredentials
    from google.auth.exceptions import DefaultCredentialsError

    connect, faults = GoogleCredentials.connect, [DefaultCredentialsError("No identity yet.")]

    def connect_late(credentials, method):
        if faults:
            raise faults.pop()
        connect(credentials, method)

    monkeypatch.setattr(GoogleCredentials, "connect", connect_late)
    monkeypatch.setattr(artifact_retries, "_FIRST_PAUSE_S", 0.01)
    storage.errors += [401, 401]
    with copying(run, "gs://results"):
        save(run, 1)
    assert storage.objects == files(run.root)
    assert not faults


@pytest.mark.parametrize(("answer", "exit_status"), [(400, 2), (403, 2), (401, 1), (503, 1)])
def test_only_a_definite_refusal_is_bad_input(run, storage, monkeypatch, answer, exit_status):
    monkeypatch.setattr(artifact_retries, "_RETRY_S", 0)
    if answer == 503:  # gcsfs itself repeats that request.
        monkeypatch.setattr(artifact_stores, "_CALL_S", 0.5)
    storage.errors += [answer] * 100
    with pytest.raises(RollcastError, match="--artifact") as raised, copying(run, "gs://results"):
        pytest.fail("The run started.")
    assert raised.value.exit_status == exit_status


def test_a_checkpoint_pruned_while_it_is_sent_does_not_cost_the_one_before(run, storage):
    first, store = save(run, 1), open_store("gs://results")
    (run.checkpoints / "replay").mkdir()
    (run.checkpoints / "replay" / "a.blocks").touch()
    copy = Copy(run.root, store, "gs://results", (), is_forced=False)
    copy.refresh()
    before = set(storage.objects)
    second = save(run, 2)
    shutil.rmtree(first)
    shutil.rmtree(run.checkpoints / "replay")
    store.write = lambda *_: shutil.rmtree(second, ignore_errors=True)
    copy.refresh()
    assert set(storage.objects) == before


def test_an_outage_does_not_stop_the_run_and_is_made_up_for(run, storage, caplog):
    with copying(run, "gs://results"):
        storage.is_full = True
        save(run, 1)
        wait_until(lambda: "Over quota" in caplog.text, "the warning", 60)
        storage.is_full = False
    assert storage.objects == files(run.root)


def test_a_failed_last_copy_is_a_fault_that_hides_no_other(run, storage):
    storage.is_full = True
    with pytest.raises(RollcastError, match="complete in"), copying(run, "gs://results"):
        save(run, 1)
    with pytest.raises(Interrupted), copying(run, "gs://results"):
        raise Interrupted(15)


@pytest.mark.parametrize("folder", ["arch=[64,64]", "a*", "a?b#1", "a::b", "100%25"])
@pytest.mark.parametrize("is_bucket", [False, True])
def test_paths_are_literal_and_listings_are_fresh(tmp_path, storage, folder, is_bucket):
    parent = "gs://results" if is_bucket else tmp_path
    store, other = open_store(f"{parent}/{folder}"), open_store(f"{parent}/{folder}")
    open_store(f"{parent}/{folder}2").write("neighbour", io.BytesIO(), 0)
    assert store.names() == set()
    for name in ("x/[ab]", "x/a"):
        other.write(name, io.BytesIO(name.encode()), len(name))
    assert store.names() == {"x/[ab]", "x/a"}
    assert store.read("x/[ab]") == b"x/[ab]"
    other.remove("x/[ab]")
    other.remove("x/[ab]")
    assert store.names() == {"x/a"}


def test_a_large_file_is_read_and_sent_in_parts(storage):
    class Parts(io.BytesIO):
        def read(self, size=-1):
            assert 0 < size < 2**24
            return super().read(size)

    content = bytes(range(251)) * 220_000
    open_store("gs://results").write("large", Parts(content), len(content))
    assert storage.objects == {"large": content}


def test_a_bucket_that_is_deleted_during_the_run_is_a_fault(run, storage, monkeypatch):
    with pytest.raises(RollcastError, match="Not found"), copying(run, "gs://results"):
        monkeypatch.setattr("tests.support.google_cloud.BUCKET", "another")
        save(run, 1)


@pytest.mark.parametrize("location", ["gs://results/x", "az://results/x"])
def test_every_call_to_a_silent_server_has_a_deadline(monkeypatch, location):
    monkeypatch.setattr(artifact_stores, "_CALL_S", 0.2)
    monkeypatch.setattr(artifact_stores, "_IN_MEMORY_BYTES", 1)
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"http://127.0.0.1:{server.getsockname()[1]}"
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", url)
        monkeypatch.setenv(
            "AZURE_STORAGE_CONNECTION_STRING", f"AccountName=a;AccountKey=a2V5;BlobEndpoint={url}/a"
        )
        store = open_store(location)
        for call in (
            store.names,
            lambda: store.read("a"),
            lambda: store.write("a", io.BytesIO(b"a"), 1),
            lambda: store.write("a", io.BytesIO(b"ab"), 2),
            lambda: store.remove("a"),
        ):
            with pytest.raises(OSError, match="No answer in time"):
                call()


@pytest.mark.parametrize(
    ("location", "module", "extra"),
    [
        ("gs://results", "gcsfs.core", "gcp"),
        ("s3://results/x", "s3fs", "s3"),
        ("az://results", "adlfs", "azure"),
        ("abfss://results@account.dfs.core.windows.net/x", "adlfs", "azure"),
    ],
)
def test_a_missing_backend_names_its_extra(monkeypatch, location, module, extra):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(SettingsError, match=f"'{extra}' extra"):
        open_store(location)


@pytest.mark.parametrize(
    ("location", "advice"),
    [
        ("ftp://me:hunter2@host/x", "gs://, s3://, az://, abfs://, abfss://"),
        ("s3://me:hunter2@results/x", "s3://BUCKET/FOLDER"),
        ("gs://me:hunter2@results/x", "gs://BUCKET/FOLDER"),
        ("az://results/x?sv=1&sig=hunter2", "environment variables"),
    ],
)
def test_a_refused_url_is_explained_without_its_credentials(run, location, advice):
    with pytest.raises(SettingsError, match=advice) as refusal, copying(run, location):
        pytest.fail("The run started.")
    assert "hunter2" not in str(refusal.value)


def test_fsspec_is_imported_only_for_a_copy():
    program = "import sys, distributed.config.settings.options; sys.exit('fsspec' in sys.modules)"
    subprocess.run([sys.executable, "-c", program], check=True, timeout=60)
