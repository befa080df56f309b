import csv
import json
import resource
import signal

import numpy as np
import pytest

from distributed.config.errors import SettingsError
from distributed.reporting.records.monitor import Episode, Monitor


def read(path):
    with path.open(newline="", encoding="utf-8") as file:
        comment = file.readline()
        assert comment.startswith("#")
        return json.loads(comment[1:]), list(csv.DictReader(file, strict=True))


def column(path, name):
    return [row[name] for row in read(path)[1]]


def record(path, steps, columns=(), metrics=None, keep_until=None):
    monitor = Monitor(path, "Toy-v0", columns, keep_until)
    for step in steps:
        monitor.add([Episode(1.5, 3, metrics or {})], step)
    monitor.close()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "monitor.csv"


def test_rows_reach_the_file_on_flush_in_the_monitor_format(path):
    monitor = Monitor(path, "Toy-v0", ["x"])
    monitor.add([Episode(np.float32(2.5), np.int64(7), {"x": True}), Episode(-1, 1, {})], 64)
    assert read(path)[1] == []
    monitor.flush()
    about, rows = read(path)
    assert (about["env_id"], about["format_version"]) == ("Toy-v0", 1)
    assert list(rows[0]) == ["r", "l", "t", "env_steps", "x", "evaluation"]
    assert [(r["r"], r["l"], r["env_steps"], r["x"]) for r in rows] == [
        ("2.5", "7", "64", "1"),
        ("-1.0", "1", "64", ""),
    ]


@pytest.mark.parametrize(("name", "mark"), [("monitor.csv", "0"), ("eval_monitor.csv", "1")])
def test_rows_say_whether_they_are_evaluation(tmp_path, name, mark):
    record(tmp_path / name, [1])
    assert column(tmp_path / name, "evaluation") == [mark]


def test_resume_drops_later_steps_and_time_goes_on(path):
    record(path, range(20_000))  # Several blocks long.
    t_start = read(path)[0]["t_start"]
    record(path, [6, 7], keep_until=5)
    assert column(path, "env_steps") == list("01234567")
    times = [float(t) for t in column(path, "t")]
    assert times == sorted(times)
    assert read(path)[0]["t_start"] == t_start


def test_a_file_torn_at_any_byte_is_repaired(path):
    names = ['a,"b"\nc']
    record(path, [10, 20], names)
    whole = path.read_bytes()
    for size in range(len(whole) + 1):
        path.write_bytes(whole[:size])
        record(path, [30], names)
        survivors = max(0, whole[:size].count(b"\n") - 3)
        assert column(path, "env_steps") == [*["10", "20"][:survivors], "30"]


@pytest.mark.parametrize("text", ["a,b", 'say "hi"', "two\nlines", "cr\rhere", "größe", " #x"])
def test_text_stays_text(path, text):
    Monitor(path, text, [text]).close()
    record(path, [1], [text], {text: 4})
    assert read(path)[0]["env_id"] == text
    assert column(path, text) == ["4"]


def test_columns_may_change_on_resume_and_never_shadow_the_fixed_ones(path):
    record(path, [1], ["old"], {"old": 1})
    record(path, [2], ["r"], {"r": 9})
    assert column(path, "old") == ["1", ""]
    assert column(path, "info_r") == ["", "9"]
    assert column(path, "r") == ["1.5", "1.5"]
    assert column(path, "evaluation") == ["0", "0"]


def test_a_foreign_file_is_refused_and_kept(path):
    content = '#{"t_start": 1.0}\nr,l,t\n1,1,1\n'
    path.write_text(content)
    with pytest.raises(SettingsError, match="Move it away"):
        Monitor(path, "Toy-v0")
    assert path.read_text() == content


def test_a_flush_that_ran_out_of_room_can_be_repeated(path):
    monitor = Monitor(path, "Toy-v0")
    monitor.add([Episode(1, 1, {})] * 100, 100)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (path.stat().st_size + 30, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            monitor.flush()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    monitor.flush()
    assert column(path, "env_steps") == ["100"] * 100


def test_no_cell_starts_a_formula_and_the_file_is_still_continued(tmp_path):
    path, names = tmp_path / "monitor.csv", ["=1+1", "+a", "-a", "@a", "\ta", "'=a", "'a"]
    for steps in (1, 2):
        monitor = Monitor(path, "sim,=1+1", names)
        monitor.add([Episode(1, 1, dict.fromkeys(names, steps))], steps)
        monitor.close()
        if steps == 1:  # As earlier releases wrote it.
            path.write_text(path.read_text().replace(",'=1+1", ",=1+1"))
    cells = [cell for row in csv.reader(path.read_text().splitlines()) for cell in row]
    assert not [cell for cell in cells if cell.startswith(tuple("=+-@\t"))]
    about, rows = read(path)
    assert about["env_id"] == "sim,=1+1"
    assert [list(row.values())[4:-1] for row in rows] == [["1"] * 7, ["2"] * 7]
