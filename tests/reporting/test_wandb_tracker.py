"""The real wandb library, offline and against a stand-in for its server on loopback."""

import json
import os
import subprocess
import sys

import pytest

from distributed.config.errors import SettingsError
from distributed.config.settings.shared import Tracking
from distributed.reporting.trackers.scalars import check_tracking
from tests.support.wandb_server import wandb_server

FIRST = [(10, {"train/return": 1}), (20, {"train/return": 2}), (10, {"eval/return": 5})]
# From a checkpoint at step 10. Step 20 is trained again, and this time it is scored.
RESUMED = [(20, {"train/return": 7}), (30, {"train/return": 3}), (20, {"eval/return": 6})]
BOTH = [*FIRST, *RESUMED[1:]]


@pytest.fixture
def server():
    with wandb_server() as server:
        yield server
    assert server.elsewhere == []


@pytest.fixture
def root(tmp_path):
    (tmp_path / "run [1]").mkdir()
    return tmp_path / "run [1]"


@pytest.fixture
def learn(root, server):
    def learn(rows, tracking=None, key="wandb_v1_" + "0" * 77, **options):
        ours = ("WANDB_", "XDG_", "NETRC")
        environ = {
            name: value
            for name, value in os.environ.items()
            if not (name.startswith(ours) or name.lower().endswith("_proxy"))
        }
        environ |= dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY", "WANDB_BASE_URL"), server.url)
        environ |= {"HOME": str(root.parent), "NO_PROXY": "127.0.0.1"}
        environ |= {"WANDB_API_KEY": key} if key else {}
        tracking = {"wandb_project": "p"} | (tracking or {})
        given = json.dumps({"root": str(root), "tracking": tracking, "rows": rows} | options)
        program = [sys.executable, "-m", "tests.support.wandb_learner", given]
        return subprocess.run(
            program, env=environ, capture_output=True, text=True, timeout=200, check=True
        )

    return learn


def steps_and_values(history):
    return [
        (row["env_steps"], {name: value for name, value in row.items() if "/return" in name})
        for row in history
    ]


def stored_records(root, monkeypatch):
    """Returns the records of each start of an offline run, by their kind."""
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    from wandb.proto.wandb_internal_pb2 import Record
    from wandb.sdk.internal.datastore import DataStore

    records = {}
    for path in sorted(root.glob("wandb/offline-run-*/*.wandb")):
        store = DataStore()
        store.open_for_scan(str(path))
        for record in map(Record.FromString, iter(store.scan_data, None)):
            kind = record.WhichOneof("record_type")
            records.setdefault(kind, []).append(getattr(record, kind))
        store.close()
    return records


def as_dict(items):
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}


def test_an_offline_run_and_its_resume_are_stored_and_reach_no_host(
    root, learn, server, monkeypatch
):
    tracking = {"wandb_offline": True, "wandb_group": "g", "wandb_tags": ["a"]}
    learn(FIRST, tracking, key=None, state="interrupted")
    # Folders are named by the second, which two starts of a learner never share.
    next(root.glob("wandb/offline-run-*")).rename(root / "wandb/offline-run-0")
    (root / "policy").mkdir()
    for name in ("config.gin", "policy/policy.onnx"):
        (root / name).write_text("content")
    ended = learn(RESUMED, tracking, key=None, keep_until=10)

    records = stored_records(root, monkeypatch)
    assert steps_and_values(as_dict(row.item) for row in records["history"]) == BOTH
    assert {m.step_metric for m in records["metric"] if m.glob_name == "*"} == {"env_steps"}
    runs = {(r.run_id, r.display_name, r.project, r.run_group, *r.tags) for r in records["run"]}
    assert runs == {("key123", "my run", "p", "g", "a")}
    config = as_dict(item for each in records["config"] for item in each.update)
    assert config["PPO.gamma"] == 0.5
    assert config["Env.kwargs"] == "{'url': 'https://<hidden>@host'}"
    files = {file.path for each in records["files"] for file in each.files}
    assert files == {"config.gin", "policy/policy.onnx"}
    assert [each.exit_code for each in records["exit"]] == [255, 0]
    assert "stats" not in records

    seen = json.loads(ended.stdout)
    assert (server.paths, ended.stderr, seen["has_sentry"]) == ([], "", False)
    assert ["--no-observability" in command for command in seen["commands"]] == [True]


def test_a_resume_continues_the_run_on_the_server(root, learn, server):
    learn(FIRST, state="interrupted")
    (root / "config.gin").write_text("content")
    assert learn(RESUMED, keep_until=10).stderr == ""
    assert (server.ids, steps_and_values(server.history)) == ({"key123"}, BOTH)
    assert server.summary["rollcast/state"] == "finished"
    assert "/upload/config.gin" in server.paths


def test_a_server_that_is_down_holds_nothing_up_and_gets_the_rows_later(learn, server):
    server.is_down = True
    assert learn(FIRST, close_s=0.1).stderr.count("Cannot report to Weights & Biases") == 1
    server.is_down = False
    learn([])
    assert sorted(steps_and_values(server.history), key=str) == sorted(FIRST, key=str)


def test_without_a_key_the_run_goes_on_and_says_how_to_get_one(root, learn, server):
    assert learn(FIRST, key=None).stderr.count("Set WANDB_API_KEY") == 1
    assert len((root / "metrics.csv").read_text().splitlines()) == 3
    assert server.paths == []


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"wandb_project": "team/project"}, "goes in Tracking.wandb_entity"),
        ({"wandb_project": " "}, "must be a name"),
        ({"wandb_project": "p", "wandb_tags": [""]}, "1 to 64 characters"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(SettingsError, match=message):
        check_tracking(Tracking(**settings))


def test_a_missing_package_names_the_extra(monkeypatch, tmp_path):
    (tmp_path / "wandb").mkdir()
    monkeypatch.delitem(sys.modules, "wandb", raising=False)
    monkeypatch.setattr(sys, "path", [str(tmp_path)])
    check_tracking(Tracking())
    with pytest.raises(SettingsError, match=r'pip install "\.\[wandb\]"'):
        check_tracking(Tracking(wandb_project="p"))
