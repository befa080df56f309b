import itertools
import os
import subprocess
import sys
import threading

import pytest

from distributed.config.errors import SettingsError
from distributed.config.gin.loading import Sources, load_config
from distributed.storage import directory as module
from distributed.storage.atomic_files import write_atomically, write_json
from distributed.storage.directory import RunDirectory
from distributed.storage.leases import this_process

OURS = [
    *("config.gin", "run.json", "summary.json", "summary.json.partial", "monitor.csv"),
    *("metrics.csv", "curves.png", "eval_monitor.csv", "finished", "train_fitness.txt"),
    *("hard_config.gin", "hard_fitness.txt", "logs/learner.log", "logs/collector-12.log"),
    *("checkpoints/step-000000000064/variables.index", "checkpoints/replay/a.blocks"),
    *("policy/policy.onnx", "policy/saved_model/saved_model.pb", "best_model/policy.json"),
    *("videos/step-000000000064.mp4", "videos/step-000000000128.mp4.partial"),
    "checkpoints/best/step-000000000032/checkpoint.json",
    "tensorboard/events.out.tfevents.1.host",
]
THEIRS = [
    *("notes.txt", "my_config.gin", "data/monitor.csv", "logs/web_server.log", "policy/notes.md"),
    *("checkpoints/step-000000000064-good/variables.index", "videos/step-1-edited.mp4"),
    *("policy/saved_model/NOTES.txt", "checkpoints/best/model.pt"),
]
DESCRIBED = '{"format_version": 2}'


def fill(root, names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(DESCRIBED if name == "run.json" else "{}")
    return RunDirectory(root)


def files(root):
    return {str(path.relative_to(root)) for path in root.rglob("*") if path.is_file()}


def test_force_removes_only_what_rollcast_wrote(tmp_path):
    directory = fill(tmp_path / "é [1] *", OURS + THEIRS)
    directory.check_usable(resume=False, force=True)
    directory.clear()
    assert files(directory.root) == set(THEIRS)
    directory.check_usable(resume=False, force=False)


def test_force_does_not_follow_a_link(tmp_path):
    fill(tmp_path, ["elsewhere/saved_model.pb", "run/policy/policy.onnx"])
    (tmp_path / "run/policy/saved_model").symlink_to(tmp_path / "elsewhere")
    RunDirectory(tmp_path / "run").clear()
    assert files(tmp_path) == {"elsewhere/saved_model.pb"}


def test_a_used_directory_needs_resume_or_force(tmp_path):
    directory = fill(tmp_path, OURS)
    directory.check_usable(resume=True, force=False)
    for flags, said in ((False, r"--resume .* --force"), (True, "only one")):
        with pytest.raises(SettingsError, match=said):
            directory.check_usable(resume=flags, force=flags)
    assert files(tmp_path) == set(OURS)


def test_what_a_failed_launch_left_is_no_run(tmp_path):
    directory = fill(tmp_path, ["logs/learner.log", "failed"])
    directory.check_usable(resume=False, force=False)
    assert directory.outcome() == "failed"


def test_a_config_gin_of_the_users_is_never_overwritten(tmp_path):
    directory = fill(tmp_path, ["config.gin"])
    for resume, force in ((False, False), (True, False), (False, True)):
        with pytest.raises(SettingsError, match="did not write"):
            directory.check_usable(resume=resume, force=force)
    directory.clear()
    assert files(tmp_path) == {"config.gin"}
    directory.config.write_text(load_config(Sources()).to_gin())
    directory.check_usable(resume=True, force=False)


@pytest.mark.parametrize("name", ["metrics.csv", "run.json", "policy/saved_model/saved_model.pb"])
def test_a_users_file_with_one_of_our_names_is_refused_whatever_the_flags(tmp_path, name):
    (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / name).write_text("mine")
    for resume, force in ((False, False), (True, False), (False, True)):
        with pytest.raises(SettingsError, match=f"{name}, which Rollcast did not write"):
            RunDirectory(tmp_path).check_usable(resume=resume, force=force)


def promote_until_killed(directory, calls):
    """Promotes in a child that dies at its nth change to a file. Returns whether it finished."""
    if pid := os.fork():
        return os.waitpid(pid, 0)[1] == 0
    counter = itertools.count()

    def die_on_cue(event, _):
        if event in ("os.utime", "os.remove", "os.rename") and next(counter) == calls:
            os._exit(1)

    sys.addaudithook(die_on_cue)
    try:
        directory.promote_draft()
    finally:
        os._exit(0)


def test_a_kill_while_a_draft_replaces_a_run_leaves_one_of_them_whole(tmp_path):
    old = {"run.json", "finished", "policy/policy.onnx", "checkpoints/replay/old.blocks"}
    new = {"run.json", "metrics.csv", "checkpoints/replay/new.blocks"}
    theirs = {"checkpoints/notes.txt"}
    seen = []
    for calls in itertools.count():
        directory = fill(tmp_path / str(calls), old | theirs)
        fill(directory.new_draft().root, new)
        has_finished = promote_until_killed(directory, calls)
        directory.check_usable(resume=True, force=False)
        seen.append({name for name in files(directory.root) if ".partial" not in name})
        assert seen[-1] in (old | theirs, new | theirs)
        if has_finished:
            break
    assert (seen[0], seen[-1]) == (old | theirs, new | theirs)


def test_places_that_cannot_hold_a_run(tmp_path):
    fill(tmp_path, ["file"])
    (tmp_path / "link").symlink_to(tmp_path / "unmounted")
    for name in ("file", "file/run", "link"):
        with pytest.raises(SettingsError, match="no writable folder"):
            RunDirectory(tmp_path / name).check_usable(resume=False, force=False)
    with pytest.raises(SettingsError, match="Mount a bucket"):
        RunDirectory("gs://bucket/run")


def test_a_tilde_is_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert RunDirectory("~/my run").root == tmp_path / "my run"


def test_there_is_one_marker_at_most_and_no_password_in_it(tmp_path):
    directory = fill(tmp_path, ["finished"])
    directory.mark("failed", "No answer from http://me:hunter2@host.")
    assert files(tmp_path) == {"failed"}
    assert (tmp_path / "failed").read_text() == "No answer from http://<hidden>@host.\n"
    directory.mark(None)
    assert directory.outcome() is None


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (None, "holds no Rollcast run"),
        ('{"format_ver', "Cannot read"),
        ("[]", "damaged"),
        ("{}", "damaged"),
        ('{"format_version": 99}', "Upgrade Rollcast"),
    ],
)
def test_a_run_that_cannot_be_opened(tmp_path, content, said):
    if content:
        (tmp_path / "run.json").write_text(content)
    with pytest.raises(SettingsError, match=said):
        RunDirectory(tmp_path).described()


def test_a_live_learner_keeps_its_directory(tmp_path):
    directory, stop = fill(tmp_path, ["run.json"]), threading.Event()

    def beat(count):
        learner = this_process() | {"beat": count}
        write_json(directory.summary, {"state": "running", "learner": learner})

    def keep_beating():
        for count, _ in enumerate(iter(lambda: stop.wait(0.05), True), 1):
            beat(count)

    beat(0)
    heart = threading.Thread(target=keep_beating)
    heart.start()
    try:
        with pytest.raises(SettingsError, match="Another learner"):
            directory.check_usable(resume=False, force=True)
    finally:
        stop.set()
        heart.join()


def test_a_dead_learner_does_not(tmp_path, monkeypatch):
    ended = subprocess.Popen([sys.executable, "-c", ""])
    os.waitid(os.P_PID, ended.pid, os.WEXITED | os.WNOWAIT)
    here, elsewhere = this_process() | {"pid": ended.pid}, {"host": "other", "pid": ended.pid}
    assert module.is_gone(here), "as a zombie"
    ended.wait()
    assert module.is_gone(here) and not module.is_gone(elsewhere)
    assert not module.is_gone(this_process())
    monkeypatch.setattr(module, "LEASE_S", 0.3)
    fill(tmp_path, ["run.json"])
    for learner in (here, elsewhere):
        write_json(tmp_path / "summary.json", {"state": "running", "learner": learner})
        RunDirectory(tmp_path).check_usable(resume=True, force=False)


def test_a_failed_write_leaves_the_old_file(tmp_path):
    fill(tmp_path, ["summary.json"])
    (tmp_path / "summary.json.partial").symlink_to("/dev/full")
    with pytest.raises(OSError, match="No space"):
        write_atomically(tmp_path / "summary.json", "new")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["{}"]


def test_a_finished_write_leaves_the_next_writers_partial_file_alone(tmp_path, monkeypatch):
    rename, theirs = os.replace, tmp_path / "file.partial"

    def rename_as_another_begins(source, target):
        rename(source, target)
        theirs.write_text("next")

    monkeypatch.setattr(os, "replace", rename_as_another_begins)
    write_atomically(tmp_path / "file", "first")
    assert theirs.read_text() == "next"
