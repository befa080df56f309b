"""`status` of runs that have ended, from those that the first release stored."""

import json
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

from distributed.reporting.terminal.status import Status, stored_summary
from distributed.storage.directory import RunDirectory
from distributed.storage.leases import this_process

STORED = Path(__file__).parents[1] / "compatibility/releases/7075f6c/runs"
CAUSE = "The environment failed:\n  File 'env.py'\nValueError: [red]\x1b[2J"


@pytest.fixture
def results(tmp_path):
    results = tmp_path / "results"
    for name in ("done", "[b]roken"):
        (results / name).mkdir(parents=True)
        for file in ("summary.json", "finished"):
            shutil.copy(STORED / "ppo_vector" / file, results / name)
    RunDirectory(results / "[b]roken").mark("failed", CAUSE)
    return results


def status(results, *words):
    program = [sys.executable, "-m", "distributed.binaries.status", *words]
    return subprocess.run(program, cwd=results.parent, capture_output=True, text=True, timeout=120)


def text_of(root, **changes):
    return Status.of(stored_summary(RunDirectory(root)) | changes).to_text()


def test_a_finished_run_has_its_score_and_no_collectors(results):
    shown = json.loads(status(results, "--run_id=done", "--json").stdout)
    score = json.loads((results / "done/summary.json").read_text())["eval_return"]
    assert (shown["eval_return"], shown["collectors"], shown["roles"]) == (score, 0, [])
    text = text_of(results / "done")
    assert f"The final policy's score is {score:.3g}" in text
    assert "alive" not in text
    assert "collector-0" not in text


def test_an_interrupted_run_has_its_last_score():
    text = text_of(STORED / "sac_interrupted")
    assert "Its last score is" in text
    assert "alive" not in text


def test_a_failed_run_has_its_cause_even_without_a_summary(results):
    cause = "The cause: " + CAUSE.replace("\x1b", r"\x1b")
    assert cause in text_of(results / "[b]roken")
    (results / "[b]roken/summary.json").unlink()
    assert text_of(results / "[b]roken") == f"The run has failed.\n{cause}"


def test_a_live_run_past_its_budget_shows_no_more_than_all_of_it(results):
    learner = this_process() | {"heartbeat": time.time() + 3600}
    text = text_of(results / "done", state="finishing", learner=learner, total_timesteps=500)
    assert text.startswith("The run is finishing, at 619 steps,")
    assert "Collectors: 1 alive" in text


def test_several_runs_get_a_row_each_and_what_is_no_run_is_named(results):
    shown = status(results, "results/done", "results/nothing", "results/[b]roken")
    _, done, broken, _, cause = shown.stdout.splitlines()
    assert done.split()[:4] == ["results/done", "finished", "100%", "619"]
    assert broken.split()[:2] == ["results/[b]roken", "failed"]
    assert cause.endswith(r"The environment failed: ... ValueError: [red]\x1b[2J")
    assert (shown.returncode, "results/nothing" in shown.stderr) == (2, True)


def test_arguments_give_a_json_list(results):
    (shown,) = json.loads(status(results, "results/[b]roken", "--json").stdout)
    assert (shown["root_dir"], shown["cause"]) == ("results/[b]roken", CAUSE)
