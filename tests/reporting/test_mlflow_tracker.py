import math
import sys
import time

import pytest
import requests

from distributed.config.errors import SettingsError
from distributed.config.settings.shared import Tracking
from distributed.reporting.trackers import tracker
from distributed.reporting.trackers.mlflow_tracker import import_mlflow
from distributed.reporting.trackers.scalars import Scalars, check_tracking
from tests.support.mlflow_server import mlflow_server


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with mlflow_server(tmp_path_factory.mktemp("mlflow")) as running:
        yield running


@pytest.fixture(autouse=True)
def patient(monkeypatch):
    """A busy machine must not look like a failing server."""
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_TIMEOUT", "60")
    monkeypatch.setattr(tracker, "_HURRIED_CLOSE_S", 60.0)


def start(root, uri, parameters=None, **options):
    tracking = Tracking(
        tensorboard=False, mlflow_uri=uri, mlflow_experiment=root.name, mlflow_tags={"team": "a'b"}
    )
    return Scalars(root, tracking, run_id="my run", parameters=parameters or {}, **options)


def write(scalars, steps, value=1.0):
    for step in steps:
        scalars.write(step, {"train/return": value})
    scalars.flush()


def warnings(caplog):
    return [record.getMessage() for record in caplog.records if record.name == tracker.__name__]


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_everything_reaches_the_server(server, tmp_path, caplog):
    (tmp_path / "policy").mkdir()
    (tmp_path / "policy" / "policy.onnx").write_bytes(b"weights")
    (tmp_path / "policy" / ".env").write_bytes(b"the user's")
    parameters = {f"Section.p{index}": str(index) for index in range(150)} | {"long": "x" * 9000}
    scalars = start(tmp_path, server.uri, parameters)
    write(scalars, range(1200))
    scalars.write(5, {"train/hit%/../x": 2, "loss/nan": math.nan, "low": -math.inf})
    scalars.close("finished", [tmp_path / "policy", tmp_path / "metrics.csv", tmp_path / "absent"])

    assert warnings(caplog) == []
    (run,) = server.runs(tmp_path.name)
    assert (run.info.run_name, run.info.status) == ("my run", "FINISHED")
    assert run.data.tags["team"] == "a'b"
    assert run.data.params == parameters | {"long": "x" * 6000}
    assert server.history(run, "train/return") == [(step, 1.0) for step in range(1200)]
    assert run.data.metrics["train/hit_/_/x"] == 2
    assert math.isnan(run.data.metrics["loss/nan"])
    assert run.data.metrics["low"] == -math.inf
    stored = server.artifacts / run.info.experiment_id / run.info.run_id / "artifacts"
    assert (stored / "policy" / "policy.onnx").read_bytes() == b"weights"
    assert not (stored / "policy" / ".env").exists()
    assert (stored / "metrics.csv").read_bytes() == (tmp_path / "metrics.csv").read_bytes()


def test_an_upload_has_longer_than_other_requests(server, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_TIMEOUT", "50")
    send, timeouts = requests.Session.send, set()

    def recording(session, request, **options):
        timeouts.add((request.method, options["timeout"]))
        return send(session, request, **options)

    monkeypatch.setattr(requests.Session, "send", recording)
    scalars = start(tmp_path, server.uri)
    write(scalars, [1])
    scalars.close("finished", [tmp_path / "metrics.csv"])
    assert timeouts == {("GET", 50), ("POST", 50), ("PUT", 60)}


def test_a_folder_can_stand_in_for_the_server(tmp_path, caplog):
    uri = (tmp_path / "store").as_uri()
    scalars = start(tmp_path, uri)
    write(scalars, [10], 3.0)
    scalars.close("finished", [tmp_path / "metrics.csv"])
    assert warnings(caplog) == []
    client = import_mlflow().MlflowClient(uri)
    (run,) = client.search_runs([client.get_experiment_by_name(tmp_path.name).experiment_id])
    assert run.data.metrics == {"train/return": 3.0}
    assert [file.path for file in client.list_artifacts(run.info.run_id)] == ["metrics.csv"]


def test_a_resume_continues_the_run_and_a_fresh_start_does_not(server, tmp_path):
    first = start(tmp_path, server.uri, {"lr": "1"})
    write(first, [10, 20, 30])
    first.close("interrupted")
    assert server.runs(tmp_path.name)[0].info.status == "KILLED"

    second = start(tmp_path, server.uri, {"lr": "2"}, keep_until=20, tracker_run=first.tracker_run)
    write(second, [30, 40], 2.0)
    second.close("failed")
    (run,) = server.runs(tmp_path.name)
    assert run.info.status == "FAILED"
    assert (run.data.params["lr"], run.data.tags["resumed.lr"]) == ("1", "2")
    assert server.history(run, "train/return") == [(10, 1), (20, 1), (30, 1), (40, 2)]

    start(tmp_path, server.uri, keep_until=0).close("pruned")
    assert len(server.runs(tmp_path.name)) == 2


def test_a_server_that_was_down_gets_what_it_missed(tmp_path, caplog, capfd):
    with mlflow_server(tmp_path / "mlflow", started=False) as late:
        uri = late.uri.replace("//", "//ada:s3cr%40t@")
        first = start(tmp_path, uri)
        write(first, [10])
        first.close("interrupted")
        assert len(warnings(caplog)) == 1

        second = start(tmp_path, uri, {"uri": uri}, tracker_run=first.tracker_run)
        write(second, [20])
        wait_for(lambda: len(warnings(caplog)) == 2)
        late.start()
        wait_for(lambda: any(run.data.metrics for run in late.runs(tmp_path.name)))
        second.close("finished")
        (run,) = late.runs(tmp_path.name)
        assert late.history(run, "train/return") == [(10, 1), (20, 1)]
    assert run.data.params == {"uri": late.uri.replace("//", "//<hidden>@")}
    assert len(warnings(caplog)) == 2
    assert late.uri.removeprefix("http://") in caplog.text
    assert "s3cr" not in caplog.text + "".join(capfd.readouterr())


def test_a_frozen_server_holds_nothing_up(server, tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(tracker, "_CLOSE_S", 0.1)
    with server.frozen():
        scalars = start(tmp_path, server.uri)
        write(scalars, range(10))
        scalars.close("finished")
        assert len((tmp_path / "metrics.csv").read_text().splitlines()) == 11
        assert len(warnings(caplog)) == 1
    wait_for(lambda: [run.info.status for run in server.runs(tmp_path.name)] == ["FINISHED"])


@pytest.mark.parametrize(
    "uri", ["localhost:5000", "http://", "http://localhost:port", "http://a:s3cr/t@localhost"]
)
def test_a_malformed_uri_is_refused_without_being_repeated(uri):
    with pytest.raises(SettingsError, match="is not a URI") as raised:
        check_tracking(Tracking(mlflow_uri=uri))
    assert "s3cr" not in str(raised.value)


def test_a_missing_package_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "mlflow", None)
    check_tracking(Tracking())
    with pytest.raises(SettingsError, match="'mlflow' extra"):
        check_tracking(Tracking(mlflow_uri="http://localhost:5000"))
