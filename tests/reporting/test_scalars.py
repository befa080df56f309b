import csv
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from distributed.config.errors import SettingsError
from distributed.config.settings.shared import Tracking
from distributed.reporting.trackers.scalars import Scalars


def start(root, keep_until=None, tensorboard=True):
    tracking = Tracking(tensorboard=tensorboard)
    return Scalars(root, tracking, run_id="run", parameters={}, keep_until=keep_until)


def record(root, steps, value, keep_until=None):
    scalars = start(root, keep_until)
    for step in steps:
        scalars.write(step, {"x": value})
    scalars.close("finished")


def table(root):
    with (root / "metrics.csv").open(newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file, strict=True))
    times = [float(row.pop("time_s")) for row in rows]
    assert times == sorted(times)
    return [
        (int(row.pop("env_steps")), {name: float(cell) for name, cell in row.items() if cell != ""})
        for row in rows
    ]


def board(root, **options):
    return EventAccumulator(str(root / "tensorboard"), **options)


def points(reader, tag):
    return [(event.step, event.value) for event in reader.Reload().Scalars(tag)]


names = st.sampled_from(["a", "b/c", 'd,"e"', "f\ng", "h\ri", "é"])
writes = st.tuples(st.integers(0, 12), st.dictionaries(names, st.integers(-9, 9), min_size=1))


@settings(derandomize=True, deadline=None, max_examples=150, database=None)
@given(st.lists(writes | writes | st.just("flush") | st.integers(0, 12), max_size=25))
def test_the_table_equals_a_sorted_dict_after_any_writes_and_resumes(tmp_path_factory, actions):
    root, expected = tmp_path_factory.mktemp("run"), {}
    scalars = start(root, tensorboard=False)
    for action in actions:
        if isinstance(action, tuple):
            scalars.write(*action)
            expected.setdefault(action[0], {}).update(action[1])
            continue
        scalars.flush()
        if isinstance(action, int):
            scalars = start(root, keep_until=action, tensorboard=False)
            expected = {step: row for step, row in expected.items() if step <= action}
    scalars.close("finished")
    assert table(root) == sorted(expected.items())
    assert [path.name for path in root.iterdir()] == ["metrics.csv"]


def test_a_late_score_lands_on_its_own_step(tmp_path):
    scalars = start(tmp_path)
    for step, name in [(10, "x"), (30, "x"), (10, "eval"), (20, "eval"), (20, "eval"), (40, "x")]:
        scalars.write(step, {name: 1})
        scalars.flush()
    assert table(tmp_path) == [
        (10, {"x": 1, "eval": 1}),
        (20, {"eval": 1}),
        (30, {"x": 1}),
        (40, {"x": 1}),
    ]
    assert points(board(tmp_path), "eval") == [(10, 1), (20, 1)]
    assert points(board(tmp_path), "x") == [(10, 1), (30, 1), (40, 1)]


def test_tensorboard_shows_no_orphans_after_a_resume(tmp_path):
    record(tmp_path, [10, 20, 30, 40], 1)
    watching = board(tmp_path)
    assert len(points(watching, "x")) == 4
    record(tmp_path, [20, 25, 35], 2, keep_until=20)
    expected = [(10, 1), (20, 1), (25, 2), (35, 2)]
    assert points(watching, "x") == expected
    assert points(board(tmp_path), "x") == expected
    assert points(board(tmp_path, purge_orphaned_data=False), "x") == expected
    record(tmp_path, [15], 3, keep_until=10)
    assert points(board(tmp_path), "x") == [(10, 1), (15, 3)]


@pytest.mark.parametrize("lost", [1, 3, 6])
def test_torn_endings_are_repaired(tmp_path, lost):
    record(tmp_path, [10, 20], 1)
    for path in [tmp_path / "metrics.csv", *(tmp_path / "tensorboard").iterdir()]:
        path.write_bytes(path.read_bytes()[:-lost])
    record(tmp_path, [20], 2)
    assert table(tmp_path) == [(10, {"x": 1}), (20, {"x": 2})]
    assert points(board(tmp_path), "x") == [(10, 1), (20, 2)]


def test_a_foreign_table_is_refused_and_kept(tmp_path):
    (tmp_path / "metrics.csv").write_text("epoch,loss\n1,2\n")
    with pytest.raises(SettingsError, match="Move it away"):
        start(tmp_path)
    assert (tmp_path / "metrics.csv").read_text() == "epoch,loss\n1,2\n"


def test_reporting_loads_nothing_heavy(tmp_path):
    script = """
import pathlib, sys
from distributed.reporting.plots import curves, video
from distributed.reporting.records import monitor
from distributed.reporting.terminal import progress
from distributed.reporting.trackers import scalars
from distributed.config.settings.shared import Tracking
log = scalars.Scalars(pathlib.Path(sys.argv[1]), Tracking(), run_id="run", parameters={})
log.write(1, {"x": 1})
log.close("finished")
print({"tensorflow", "mlflow", "matplotlib", "imageio_ffmpeg", "pygame"} & set(sys.modules))
"""
    output = subprocess.check_output([sys.executable, "-c", script, tmp_path], timeout=60)
    assert output == b"set()\n"
