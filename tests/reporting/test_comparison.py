"""`compare`, on run directories that are written by hand and on those of the first release."""

import json

import numpy as np
import pytest
from PIL import Image

import distributed
from distributed.config.errors import SettingsError
from distributed.reporting.comparison.intervals import bootstrap_interval, iqm
from distributed.storage.changes import Change, write_changes
from distributed.storage.directory import RunDirectory
from distributed.storage.sweep_directory import SweepDirectory, Trial, TrialRun
from tests.support.commands import ROOT

RELEASED = ROOT / "tests/compatibility/releases/7075f6c/runs"


@pytest.fixture
def runs(load, tmp_path):
    """Writes a run for each score. Its training return rises evenly to that, in 1,000 steps."""
    made = []

    def runs(scores, *bindings, outcome="finished", **flags):
        for seed, score in enumerate(scores):
            directory = RunDirectory(tmp_path / f"run-{len(made)}")
            directory.root.mkdir()
            config = load("", *bindings, env="CartPole-v1", seed=seed, save_freq=seed, **flags)
            directory.config.write_text(config.to_gin())
            directory.description.write_text('{"format_version": 2}')
            directory.summary.write_text(json.dumps({"format_version": 1, "eval_return": score}))
            rows = "".join(f"{100 * i},{2 * i},{score * i / 10}\n" for i in range(11))
            (directory.root / "metrics.csv").write_text(f"env_steps,time_s,train/return\n{rows}")
            directory.mark(outcome)
            made.append(directory.root)
        return made

    return runs


def test_the_interquartile_mean_ignores_outliers_and_its_interval_narrows_with_seeds():
    assert iqm([1000, 3, 2, 5, 4, -1000, 1, 6]) == 3.5
    assert iqm([1, 2, 6]) == 3
    few, many = bootstrap_interval([1, 2, 3, 4]), bootstrap_interval([1, 2, 3, 4] * 10)
    assert few[0] < many[0] < 2.5 < many[1] < few[1]


@pytest.mark.parametrize("seeds", [3, 5, 10])
@pytest.mark.parametrize("distribution", ["normal", "exponential", "lognormal"])
def test_the_interval_holds_the_true_value_about_95_times_in_100(seeds, distribution):
    draw = getattr(np.random.default_rng(0), distribution)
    truth = iqm(draw(size=100_000))
    low, high = bootstrap_interval(draw(size=(600, seeds)))
    assert np.mean((low < truth) & (truth < high)) == pytest.approx(0.95, abs=0.025)


def test_the_seeds_that_are_left_do_not_win_for_a_setting_that_fails(runs):
    runs([90, 91, 92], gamma=0.9)
    runs([0, 0, 0], gamma=0.99, outcome="failed")
    comparison = distributed.compare(*runs([100], gamma=0.99))
    assert [(group.iqm, group.lost_seeds) for group in comparison.groups] == [(91, 0), (100, 2)]
    assert "1 of 3" in str(comparison)


def test_a_sweeps_seed_that_failed_before_it_wrote_anything_is_counted(runs, tmp_path):
    sweep = SweepDirectory(tmp_path / "sweep")
    first = sweep.run_directory(0, 0).root
    first.parent.mkdir(parents=True)
    runs([1])[0].rename(first)
    sweep.write({}, [Trial(0, {}, [TrialRun(0, "finished", 1.0), TrialRun(1, "failed")])])
    (group,) = distributed.compare(sweep.root).groups
    assert (group.seeds, group.lost_seeds) == (1, 1)


def test_scores_in_other_units_are_not_ranked_against_each_other(runs):
    runs([5], env_kwargs={"bonus": 5})
    runs([1], env_kwargs={"bonus": 0})
    paths = runs([2], "Evaluation.env_kwargs = {'bonus': 0}", env_kwargs={"bonus": 3})
    groups = distributed.compare(*paths).groups
    assert [(g.scoring, g.rank, g.iqm) for g in groups] == [(1, 1, 5), (2, 1, 2), (2, 2, 1)]


def test_it_draws_over_its_own_picture_only(runs, tmp_path):
    paths, picture = runs([1]), tmp_path / "curves.png"
    for _ in range(2):
        distributed.compare(*paths, output=picture)
    Image.new("L", (1, 1)).save(picture)
    with pytest.raises(SettingsError, match="did not draw"):
        distributed.compare(*paths, output=picture)
    assert Image.open(picture).size == (1, 1)


def test_seeds_are_pooled_groups_are_ranked_and_only_differences_are_shown(runs):
    runs([-52, -51, -50], gamma=0.9)
    runs([90, 100, 200], gamma=0.99)
    runs([5], gamma=0.99, outcome="failed")
    paths = runs([80, 95, 110], gamma=0.95)
    comparison = distributed.compare(*paths, paths[0], target=100)
    best, second, worst = comparison.groups
    assert [group.settings for group in comparison.groups] == [
        {"PPO.gamma": text} for text in ("0.99", "0.95", "0.9")
    ]
    assert (best.scores, best.iqm, best.left_out) == ([90, 100, 200], 130, {"failed": 1})
    assert (best.reached, best.steps_to_target, best.seconds_to_target) == (2, 1000, 20)
    assert (second.reached, second.steps_to_target) == (1, None)
    assert [group.not_told_from for group in (best, second, worst)] == [[2], [1], []]
    assert "too few seeds to tell rank 1 from 2." in str(comparison)
    assert json.loads(json.dumps(comparison.to_json(), allow_nan=False))["format_version"] == 1
    assert distributed.compare(*paths).target == 110


def test_two_seeds_tell_nothing_apart_however_far(runs):
    runs([1, 2])
    assert "too few seeds to tell any two" in str(distributed.compare(*runs([1e6, 1e6], gamma=0.5)))


def test_another_algorithm_is_one_difference_and_a_users_binding_is_another(runs):
    runs([1], "import tests.support.configurables", "Scale.factor = 2")
    runs([2])
    best = distributed.compare(*runs([3], algorithm="dqn")).groups[-1]
    assert {"Run.algorithm", "Scale.factor"} <= best.settings.keys()
    assert not any(name.startswith("PPO.") for name in best.settings)


@pytest.mark.parametrize("by", ["steps", "time"])
def test_users_text_stays_text_in_the_table_and_the_picture(runs, tmp_path, monkeypatch, by):
    monkeypatch.setenv("COLUMNS", "200")  # A narrow terminal folds the text.
    runs([1, 2], env_kwargs={"a": "[bold]$\\frac{$ :smile: \x1b[2J\n"})
    text = str(distributed.compare(*runs([3, 4]), by=by, output=tmp_path / "new/curves.png"))
    assert r"[bold]$\\frac{$ :smile: \x1b[2J\n" in text
    assert len(Image.open(tmp_path / "new/curves.png").getcolors(10**6)) > 100


def test_it_reads_the_runs_of_the_first_release(tmp_path):
    folders = [path for path in RELEASED.iterdir() if path.is_dir()]
    groups = distributed.compare(*folders, output=tmp_path / "curves.png").groups
    stored = json.loads((RELEASED / "ppo_vector/summary.json").read_text())["eval_return"]
    assert (groups[0].iqm, groups[0].settings["Env.id"]) == (stored, "'CartPole-v1'")
    assert (groups[-1].rank, groups[-1].left_out) == (None, {"unfinished": 1})


def test_what_is_no_run_is_named(runs, tmp_path):
    (run,) = runs([1])
    with pytest.raises(SettingsError, match=f"{tmp_path} is no run.*For the runs inside it"):
        distributed.compare(run, tmp_path)
    with pytest.raises(SettingsError, match=r"missing is no run.*no directory"):
        distributed.compare(tmp_path / "missing")
    with pytest.raises(SettingsError, match=r"must name a \.png"):
        distributed.compare(run, output=run / "config.gin")
    with pytest.raises(SettingsError, match="Name the run"):
        distributed.compare()


def test_repeats_of_a_seed_are_no_more_seeds_and_a_warm_start_is_a_difference(runs):
    for _ in range(3):
        runs([1])
        paths = runs([100], gamma=0.5)
    comparison = distributed.compare(*paths)
    assert [(group.seeds, group.not_told_from) for group in comparison.groups] == [
        (1, [2]),
        (1, [1]),
    ]
    assert "4 run(s) repeat a seed" in str(comparison)
    (paths[2] / "run.json").write_text('{"format_version": 2, "init_from": "clone"}')
    groups = distributed.compare(paths[0], paths[2]).groups
    assert [group.settings for group in groups] == [{"init_from": "None"}, {"init_from": "'clone'"}]


def test_each_of_many_settings_is_compared_with_the_best_and_its_neighbours(runs):
    for number in range(30):
        made = runs([100 - number], f"PPO.gamma = {number / 100}")
    groups = distributed.compare(made).groups
    assert groups[0].not_told_from == list(range(2, 31))
    assert groups[-1].not_told_from == [1, *range(20, 30)]


def test_a_metric_gives_the_curve_and_is_ranked_apart_from_returns(runs):
    runs([100, 200])
    *_, by_metric = roots = runs([0.5], "Evaluation.metric = 'is_success'")
    rows = "env_steps,time_s,train/return,train/is_success\n0,0,7,0\n100,1,7,0.25\n200,2,7,0.5\n"
    (by_metric / "metrics.csv").write_text(rows)
    assert [group.scoring for group in distributed.compare(*roots).groups] == [1, 2]
    comparison = distributed.compare(by_metric, target=0.25)
    assert comparison.groups[0].steps_to_target == 100
    assert "the training is_success first reached" in " ".join(str(comparison).split())


def test_a_run_that_was_changed_live_is_not_pooled_with_others(runs):
    first, second = runs([1, 2])
    write_changes(RunDirectory(second).changes, [Change(500, "PPO.ent_coef", "0.1")])
    best, other = distributed.compare(first, second).groups
    assert best.settings == {"changes": "[(500, 'PPO.ent_coef', '0.1')]"}
    assert other.scores == [1]
