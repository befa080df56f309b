"""A sweep's bookkeeping, with runs that take no time."""

from types import SimpleNamespace
from unittest import mock

import pytest

from distributed.api.sweeps import runner
from distributed.api.sweeps.samplers import Grid, OptunaSearch
from distributed.api.sweeps.search_space import Range
from distributed.reporting.comparison.sweeps import SweepDisplay
from distributed.storage.sweep_directory import SweepDirectory, Trial, TrialRun


def sweep(folder, count, train):
    """Runs a grid of `count` trials, each of which `train` stands in for."""
    space, directory, trials = {"x": list(range(count))}, SweepDirectory(folder), []
    plan = SimpleNamespace(sampler=Grid(space), space=space, seeds=[0], jobs=1, stored={})
    display = SweepDisplay(directory, trials, count, quiet=True)
    with mock.patch.object(runner._Runner, "_trained", lambda _, *given: train(*given)):
        runner._Runner(directory, directory, plan, trials, None, None, None, display).run()
    return directory


def test_the_trials_that_are_written_grow_no_faster_than_the_sweep(tmp_path):
    def written(count):
        (folder := tmp_path / str(count)).mkdir()
        sizes = []
        with mock.patch.object(
            runner.sweeps, "write_table", lambda *given: sizes.append(len(given[2]))
        ):
            sweep(folder, count, lambda _, seed: TrialRun(seed, "finished", 1.0))
        return sum(sizes) / count

    assert written(600) < 1.5 * written(150)


def test_a_kill_at_any_time_finds_every_trial_on_disk(tmp_path):
    directory, journals = SweepDirectory(tmp_path), []

    def train(trial, seed):
        stored = directory.read()[1]
        journals.append(directory.journal.exists())
        assert [each.settings["x"] for each in stored] == list(range(trial.number + 1))
        assert [each.state for each in stored] == ["finished"] * trial.number + ["running"]
        return TrialRun(seed, "finished", 1.0)

    sweep(tmp_path, 160, train)
    assert [trial.state for trial in directory.read()[1]] == ["finished"] * 160
    assert any(journals)
    assert not directory.journal.exists()
    directory.journal.write_text('{"number": 160, "sett')
    assert len(directory.read()[1]) == 160


def test_the_search_learns_from_the_best_and_the_latest_of_many_trials():
    search = OptunaSearch({"x": Range(0.0, 1.0)}, 5_000, prunes=False)
    trials = [
        Trial(n, {"x": n / 2_000}, [TrialRun(0, "finished", -abs(n / 2_000 - 0.1))])
        for n in range(2_000)
    ]
    with mock.patch.object(search, "_frozen", wraps=search._frozen) as frozen:
        assert search.propose(trials)["x"] == pytest.approx(0.1, abs=0.1)
    assert frozen.call_count == 250
