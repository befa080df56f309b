"""What a sweep does before and between its runs."""

import csv
import dataclasses
import math
import statistics
import sys

import gin
import pytest

import distributed
from distributed.api.sweeps import checks, runner
from distributed.api.sweeps.plan import SweepFlags, make_plan
from distributed.api.sweeps.samplers import Grid, OptunaSearch
from distributed.api.sweeps.search_space import Range, read_search, with_settings
from distributed.config.errors import SettingsError
from distributed.config.gin.loading import Sources, load_config
from distributed.config.settings.options import LaunchOptions, Start
from distributed.reporting.comparison.sweeps import write_table
from distributed.roles.learner.checks.env import check_envs
from distributed.storage.sweep_directory import SweepDirectory, Trial, TrialRun

CARTPOLE = Sources([], ["import tests.support.configurables", "rate = 0.1"], {"env": "CartPole-v1"})
FITNESS = "Hooks.fitness_fn = 'builtins:id'"


@pytest.fixture(autouse=True)
def in_this_process(monkeypatch):
    monkeypatch.setattr(checks, "preflight", lambda config, code: check_envs(config))
    yield
    gin.clear_config()


@pytest.fixture
def plan(tmp_path):
    def plan(search=None, sources=CARTPOLE, start=None, **flags):
        given = SweepFlags(search, **flags)
        return make_plan(
            SweepDirectory(tmp_path), sources, start or Start(), LaunchOptions(), given
        )

    return plan


@pytest.mark.parametrize(
    ("search", "message"),
    [
        ('{"PPO.gamma": [0.9', "no JSON"),
        ("[1]", "must be an object"),
        ('{"gamma": [0.9], "gamma": [1]}', "twice"),
        ('{"gamma": [NaN]}', "cannot be a setting"),
        ({"gamma": 0.9}, "give a list"),
        ({"gamma": []}, "give a list"),
        ({"gamma": [0.9, 0.9]}, "listed twice"),
        ({"gamma": [None]}, "takes no null"),
        ({"PPO.gama": [0.9]}, "Did you mean PPO.gamma"),
        ({"SAC.tau": [0.1]}, "SAC-only"),
        ({"gae_lambda": [0.9]}, "Did you mean PPO.gae_lambda"),
        ({"PPO.gamma = 1\nRun.seed": [1]}, "no binding's name"),
        ({"Scale.factr": [1, 2]}, "Did you mean factor"),
        ({"rate": [1, 2]}, "nothing uses it"),
        ({"gamma": [0.5], "PPO.gamma": [0.9, 0.99]}, "the same setting"),
        ({"gamma": {"low": 0, "min": 0.5, "high": 1}}, "or min and max"),
        ({"Hooks.fitness_fn": ["no_such_module:f"]}, "Cannot import"),
        ({"seed": [0, 1]}, "--seeds"),
        ({"n_epochs": [1, 2], "PPO.gamma": [0.9, 0.99, 1.5]}, r"PPO.gamma = 1.5 is refused"),
        ({"PPO.gamma": {"low": 0.9, "high": 1.1}}, "at most 1"),
        ({"PPO.n_epochs": {"low": 1.5, "high": 4}}, "whole number"),
        ({"PPO.n_epochs": {"low": 1, "high": 2, "step": 0.5}}, "whole number"),
        ({"gamma": {"low": 1, "high": 0.5}}, "below high"),
        ({"gamma": {"low": 0, "high": 1, "log": True}}, "above 0"),
        ({"gamma": {"low": 0, "high": 1, "step": 0.3}}, "do not lead"),
        ({"gamma": {"low": 0, "hihg": 1}}, "Did you mean high"),
        ({"env": ["CartPole-v1", "Nothing-v0"]}, "Nothing-v0"),
        ({"env_kwargs.colour": ["red"]}, "colour"),
        ({"env_kwargs.url": ["https://me:secret@host/"]}, "password"),
    ],
)
def test_a_bad_search_is_refused_and_writes_nothing(plan, tmp_path, search, message):
    with pytest.raises(SettingsError, match=message):
        plan(search, trials=2)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        *(({"seeds": seeds}, "--seeds must") for seeds in ("", "0,0", "0,x", "-1", 3, [0.5])),
        ({"trials": 0}, "--trials must"),
        ({"trials": 3}, "needs a --search"),
        ({"jobs": True}, "--jobs must"),
        ({"jobs": 1000}, "do not fit"),
        ({"search": {"gamma": {"low": 0, "high": 1}}}, "give the number of --trials"),
    ],
)
def test_bad_flags_are_refused(plan, flags, message):
    with pytest.raises(SettingsError, match=message):
        plan(**flags)


def test_a_range_takes_the_type_of_its_setting(plan):
    search = {"gamma": {"low": 0, "high": 1}, "PPO.n_epochs": {"min": 1.0, "max": 1e1}}
    hooked = Sources([], [*CARTPOLE.gin_bindings, FITNESS], CARTPOLE.shorthands)
    space = plan(search | {"Scale.factor": {"low": 1, "high": 3}}, hooked, trials=2).space
    assert [type(each.low) for each in space.values()] == [float, int, int]


def paying(*bindings):
    env = "tests.support.known_answers:Paying"
    return Sources([], ["import tests.support.configurables", *bindings], {"env": env})


@pytest.mark.parametrize(
    ("search", "named"),
    [
        ({"env_kwargs.reward": [1, 5]}, "Evaluation.env_kwargs = {'reward': 1}"),
        ({"max_episode_steps": [5, 9]}, "Evaluation.max_episode_steps = 5"),
        ({"Env.wrappers": [[], ["tests.support.configurables:plain"]]}, "Evaluation.wrappers = []"),
        ({"Evaluation.episode_cap": [5, 9]}, FITNESS),
    ],
)
def test_a_search_that_changes_the_scores_is_refused_until_one_way_is_named(plan, search, named):
    with pytest.raises(SettingsError, match=r"would be scored .* Evaluation\."):
        plan(search, paying())
    assert plan(search, paying(named)).sampler.count == 2


def test_so_is_one_over_a_binding_that_the_evaluations_wrapper_takes(plan):
    wrapped = "Env.wrappers = ['tests.support.configurables:with_bonus']"
    search = {"with_bonus.bonus": [0, 5]}
    with pytest.raises(SettingsError, match=r"with_bonus\.bonus may change the environment"):
        plan(search, paying(wrapped))
    assert plan(search, paying(wrapped, "Evaluation.wrappers = []")).sampler.count == 2


def test_an_earlier_releases_sweep_goes_on_with_the_defaults_that_it_had(plan, tmp_path):
    stored = plan(sources=Sources(shorthands={"env": "Pendulum-v1", "algorithm": "sac"})).stored
    del stored["config_version"]
    stored["settings"]["SAC.save_replay"] = "False"
    SweepDirectory(tmp_path).write(stored, [])
    resumed = plan(sources=Sources(), start=Start(resume=True))
    assert load_config(resumed.sources).algorithm.save_replay is False
    with pytest.raises(SettingsError, match=r"SAC\.gamma is 0\.5 here"):
        plan(sources=Sources(shorthands={"gamma": 0.5}), start=Start(resume=True))


def test_a_forced_sweep_replaces_the_old_one_only_once_a_run_has_finished(tmp_path, monkeypatch):
    def train_here(directory, sources, *_, **__):
        if sources.shorthands["gamma"] < 0.5:
            raise distributed.RollcastError("NaN")
        directory.root.mkdir(parents=True)
        directory.fitness.write_text(str(sources.shorthands["gamma"]))
        directory.mark("finished")

    def sweep(*gammas):
        search = {"gamma": gammas}
        return distributed.sweep(tmp_path, env="CartPole-v1", search=search, force=True, jobs=1)

    def fitnesses():
        return [path.read_text() for path in sorted(tmp_path.glob("trial-*/*/train_fitness.txt"))]

    monkeypatch.setattr(runner, "train_here", train_here)
    sweep(0.6, 0.7, 0.8)
    with pytest.raises(distributed.RollcastError, match="No trial finished"):
        sweep(0.1)
    assert fitnesses() == ["0.6", "0.7", "0.8"]
    assert len(SweepDirectory(tmp_path).read()[1]) == 3
    assert sweep(0.9, 0.95).root_dir == tmp_path
    assert fitnesses() == ["0.9", "0.95"]
    assert not list(tmp_path.glob("*.partial"))


def test_searched_values_win_and_text_stays_text():
    flags = {"gamma": "0.5", "env_kwargs": '{"a": 1, "b": 2}', "policy_kwargs": {"cnn": "light"}}
    text = "@x'\nRun.seed = 9"
    settings = {"PPO.gamma": 0.9, "env_kwargs.b": 3, "Policy.cnn": "nature", "Scale.shape": text}
    config = load_config(with_settings(dataclasses.replace(CARTPOLE, shorthands=flags), settings))
    assert (config.algorithm.gamma, config.policy.cnn, config.run.seed) == (0.9, "nature", 0)
    assert config.env.kwargs == {"a": 1, "b": 3}
    assert f"Scale.shape = {text!r}" in config.user_gin


def test_a_resume_needs_no_flags_adds_seeds_and_refuses_other_settings(plan, tmp_path):
    first, resume = plan({"gamma": [0.9, 0.99]}, seeds="3,1"), Start(resume=True)
    SweepDirectory(tmp_path).write(first.stored, [])
    again = plan(sources=Sources(), start=resume, seeds=[1, 2])
    assert (again.space, again.seeds) == (first.space, [3, 1, 2])
    assert load_config(again.sources) == load_config(CARTPOLE)
    with pytest.raises(SettingsError, match="already holds a sweep"):
        plan()
    with pytest.raises(SettingsError, match=r"PPO\.n_epochs is 1 here"):
        plan(sources=Sources(shorthands={"n_epochs": 1}), start=resume)
    with pytest.raises(SettingsError, match="--search is"):
        plan({"gamma": [0.9]}, start=resume)


def test_a_sweep_has_its_directory_to_itself_and_leaves_other_files_alone(tmp_path):
    directory = SweepDirectory(tmp_path)
    with (
        directory.locked(),
        pytest.raises(SettingsError, match="Another sweep"),
        directory.locked(),
    ):
        pass
    directory.best.write_text("mine")
    with pytest.raises(SettingsError, match=r"would overwrite .*best\.gin"):
        distributed.sweep(tmp_path, env="CartPole-v1", force=True)
    directory.write({}, [])
    (notes := directory.run_directory(0, 0).root / "notes.txt").parent.mkdir(parents=True)
    notes.write_text("mine")
    (notes.parent / "summary.json").write_text("{}")
    directory.clear()
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == [notes]


def searched(sampler, fitness):
    trials = []
    while (settings := sampler.propose(trials)) is not None:
        trials.append(Trial(len(trials), settings, [TrialRun(0, "finished", fitness(settings))]))
    return trials


@pytest.mark.parametrize("make", [Grid, lambda space: OptunaSearch(space, 50, prunes=True)])
def test_every_setting_of_lists_is_tried_once(make):
    trials = searched(make(read_search({"a": [1, True, [1]], "b": [{"k": 1}, None]})), len)
    assert len({repr(trial.settings) for trial in trials}) == len(trials) == 6


def test_the_search_closes_in_on_the_best_value_and_stays_in_range():
    sampler = OptunaSearch(
        {"x": Range(1e-6, 1.0, log=True), "n": Range(2, 8, step=2)}, 40, prunes=True
    )
    trials = searched(sampler, lambda settings: -abs(math.log10(settings["x"]) + 4))
    assert {trial.settings["n"] for trial in trials} <= {2, 4, 6, 8}
    # Drawn at random, the median distance would be 1.5.
    assert statistics.median(trial.fitness for trial in trials[20:]) > -0.7


def test_a_trial_below_the_median_is_pruned_but_not_at_its_first_score():
    def trial(x, state, *scores):
        numbered = [[number + 1, score] for number, score in enumerate(scores)]
        return Trial(
            x, {"x": x}, [TrialRun(0, state, 1.0 if state == "finished" else None)], numbered
        )

    def is_pruned(*scores, prunes=True):
        running, sampler = (
            trial(9, "running", *scores),
            OptunaSearch({"x": Range(0, 9)}, 9, prunes=prunes),
        )
        return sampler.should_prune(
            running, [*(trial(x, "finished", x, 10 * x) for x in (1, 2, 3)), running]
        )

    assert is_pruned(0, 19)
    assert not any([is_pruned(0), is_pruned(0, 21), is_pruned(0, 19, prunes=False)])


def test_users_text_stays_text_in_trials_csv(tmp_path):
    directory, run = (
        SweepDirectory(tmp_path),
        TrialRun(0, "failed", None, '=HYPERLINK("x")\n\x1b[2J'),
    )
    write_table(
        directory, ["a", "b", "c"], [Trial(0, {"a": "@x,y", "b": -1.5, "c": [1, "é"]}, [run])]
    )
    with directory.table.open(newline="") as file:
        (row,) = csv.DictReader(file)
    assert (row["a"], row["b"], row["c"]) == ("'@x,y", "-1.5", '[1, "é"]')
    assert row["cause"] == '\'=HYPERLINK("x")\n\\x1b[2J'


@pytest.mark.parametrize(
    ("flags", "name", "shape"),
    [
        ({"collectors": 2}, "Collection.collectors", (4, 8)),
        ({"n_envs": 8}, "Collection.collectors", (4, 2)),
        ({"n_envs": 12}, "Collection.envs_per_collector", (3, 4)),
        ({"shorthands": {"envs_per_collector": 1}}, "Collection.envs_per_collector", (2, 4)),
    ],
)
def test_searched_values_win_over_the_flags_that_shape_a_run(flags, name, shape):
    config = load_config(with_settings(Sources(**flags), {name: 4}))
    assert (config.collectors, config.envs_per_collector) == shape


def test_a_gin_file_that_is_edited_meanwhile_changes_no_trial(plan, tmp_path):
    (file := tmp_path / "my.gin").write_text("PPO.n_epochs = 3")
    sources = plan(sources=dataclasses.replace(CARTPOLE, gin_files=[str(file)])).sources
    file.write_text("PPO.n_epochs = 7")
    assert load_config(with_settings(sources, {"seed": 1})).algorithm.n_epochs == 3


def test_force_does_not_remove_the_sweeps_own_inputs(plan, tmp_path):
    (directory := SweepDirectory(tmp_path)).write({}, [])
    directory.best.write_text("")
    (run := directory.run_directory(1, 0).root).mkdir(parents=True)
    with pytest.raises(SettingsError, match=r"would remove .*best\.gin"):
        plan(sources=Sources([str(directory.best)]), start=Start(force=True))
    with pytest.raises(SettingsError, match=r"would remove .*trial-001"):
        plan(start=Start(force=True, init_from=str(run)))
    with pytest.raises(SettingsError, match="is damaged"):
        plan(start=Start(resume=True))


def test_code_that_cannot_be_imported_is_refused(plan, monkeypatch):
    monkeypatch.undo()
    with pytest.raises(SettingsError, match="math has no nope"):
        plan({"Policy.activation_fn": ["math:nope"]})


def test_a_hook_that_exits_fails_its_run_and_does_not_hang_the_sweep(tmp_path):
    with pytest.raises(distributed.RollcastError, match=r"No trial finished.*no data"):
        distributed.sweep(tmp_path, env="CartPole-v1", prune_fn=lambda _: sys.exit("no data"))
