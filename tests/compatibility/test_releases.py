"""Runs that earlier releases stored still open whole (docs/reference/compatibility.md)."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

import distributed
from distributed.config import formats
from distributed.config.gin.loading import Sources, load_config
from distributed.experience.demonstrations.store import open_demonstrations
from distributed.storage.directory import RunDirectory
from tests.compatibility.greedy_actions import greedy_actions
from tests.support.commands import NO_VIDEO, Desk, read_json, read_table

RELEASES = Path(__file__).with_name("releases")
RUNS = sorted(path.parent for path in RELEASES.glob("*/runs/*/run.json"))
FROZEN = ("--learning_rate=1e-12", "--eval_freq=0")


@pytest.fixture(params=RUNS, ids=lambda run: f"{run.parents[1].name}-{run.name}")
def stored(request):
    return request.param


@pytest.fixture
def desk(stored, tmp_path):
    desk = Desk(tmp_path)
    shutil.copytree(stored, desk.run)
    shutil.copy(stored.parents[1] / "stored_envs.py", desk.folder)
    return desk


def assert_same_actions(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-5)


def newest_weights(run):
    import tensorflow as tf

    reader = tf.train.load_checkpoint(str(max(run.glob("checkpoints/step-*")) / "variables"))
    stored = sorted(reader.get_variable_to_shape_map(), reverse=True)
    # The releases named an encoder that the critic shares by its shorter path.
    names = {n.replace("networks/encoder", "networks/actor/encoder"): n for n in stored}
    return {
        path: reader.get_tensor(name)
        for path, name in names.items()
        if re.search("networks/actor.*(kernel|bias)/.ATTR", path)
    }


def assert_same_weights(run, stored):
    found, expected = newest_weights(run), newest_weights(stored)
    assert found.keys() == expected.keys() != set()
    for name, values in expected.items():
        np.testing.assert_allclose(found[name], values, atol=1e-7)


def test_every_kind_of_run_is_stored():
    assert {run.name for run in RUNS} >= {
        *("ppo_vector", "ppo_image", "ppo_image_and_vector", "sac_interrupted"),
        *("ppo_memory", "ppo_composite", "ppo_self_play", "dqn_prioritized_interrupted"),
    }


def test_its_exports_and_its_checkpoint_act_as_they_did(stored):
    found, expected = greedy_actions(stored), read_json(stored.with_suffix(".json"))
    assert found.keys() == expected.keys()
    for name, actions in expected.items():
        assert len(np.unique(actions)) > 1
        assert_same_actions(found[name], actions)


def test_it_shows_in_status_and_plays_to_its_score(desk):
    status, summary = (
        json.loads(desk.rollcast("status", "--root_dir=run", "--json")),
        desk.summary(),
    )
    assert (status["state"], status["env_steps"]) == (summary["state"], summary["env_steps"])
    best, report = read_json(desk.run / "best_model/policy.json"), desk.play()
    if "elo" in report:  # The stored score is against the pool too, and begins with these games.
        games = desk.scores()[best["env_steps"]]
        assert report["returns"] == games[: report["episodes"]]
    else:
        assert report["gauges"]["return"]["mean"] == pytest.approx(best["eval_return"], rel=1e-3)


@pytest.mark.slow
def test_its_best_model_is_exported_again(desk, stored):
    desk.rollcast("export", "--root_dir=run", "--which=best", "--output=again")
    shutil.copytree(desk.folder / "again", desk.run / "best_model", dirs_exist_ok=True)
    assert_same_actions(
        greedy_actions(desk.run)["best"], read_json(stored.with_suffix(".json"))["best"]
    )


def test_it_resumes_with_all_that_it_had(desk, stored):
    before = desk.summary()
    desk.train("--resume", f"--total_timesteps={before['env_steps'] + 128}", *FROZEN)
    assert desk.markers() == ["finished"]
    assert desk.summary()["updates"] > before["updates"]
    assert read_json(desk.run / "run.json")["uid"] == read_json(stored / "run.json")["uid"]
    assert_same_weights(desk.run, stored)
    for name in ("monitor.csv", "eval_monitor.csv", "metrics.csv"):
        earlier = read_table(stored / name)
        assert read_table(desk.run / name)[: len(earlier) - 1] == earlier[:-1]
    if (stored / "checkpoints/replay").exists():
        log = (desk.run / "logs/learner.log").read_text()
        size = int(re.search(r"buffer_size = (\d+)", (stored / "config.gin").read_text())[1])
        assert f"Restored {min(size, before['env_steps'])} transitions" in log
    if pool := next(stored.glob("checkpoints/*/*.opponents.npz"), None):
        members = np.load(pool)["weights"]
        resumed = np.load(max(desk.run.glob("checkpoints/step-*/*.opponents.npz")))["weights"]
        np.testing.assert_array_equal(resumed[: len(members)], members)
    # The new export is of the old network, and not only of its weights.
    actions = greedy_actions(desk.run)
    assert_same_actions(actions["final"], actions["checkpoint"])


def test_it_is_fine_tuned_by_the_flags_that_made_it(desk, stored):
    flags = read_json(stored.parents[1] / "flags.json")[stored.name]
    tuning = ["--root_dir=tuned", "--init_from=run", "--total_timesteps=256", NO_VIDEO]
    desk.rollcast("train", *flags, *tuning, *FROZEN)
    assert_same_weights(desk.folder / "tuned", stored)
    assert (
        distributed.load_policy(desk.folder / "tuned").spec == distributed.load_policy(stored).spec
    )


def test_every_setting_that_its_config_lacks_has_a_value_that_repeats_its_release(stored):
    config = RunDirectory(stored).config
    written = set(re.findall(r"^([\w.]+) =", config.read_text(), re.MULTILINE))
    added = {
        name: value for each in formats.ADDED_SETTINGS.values() for name, value in each.items()
    }
    for bindings in (
        load_config(s).bindings() for s in (Sources([config]), Sources().over(config))
    ):
        lacking = bindings.keys() - written
        assert lacking <= added.keys(), "Add these to formats.ADDED_SETTINGS."
        assert all(bindings[name] == added[name] for name in lacking)


@pytest.fixture
def second_release(tmp_path):
    """A desk with all that 13cddad stored."""
    shutil.copytree(RELEASES / "13cddad", tmp_path, dirs_exist_ok=True)
    return Desk(tmp_path)


def test_a_clone_acts_as_it_did_and_is_trained_on(second_release):
    desk, clone = second_release, RELEASES / "13cddad/clone"
    found = greedy_actions(clone)
    assert found == read_json(clone.with_suffix(".json"))
    flags = ["--env=stored_envs:Signs", "--init_from=clone", "--collectors=1", "--n_steps=128"]
    desk.train(*flags, "--total_timesteps=128", "--eval_episodes=2", NO_VIDEO, *FROZEN)
    assert_same_weights(desk.run, clone)


def test_recorded_demonstrations_are_read_whole(tmp_path):
    release = RELEASES / "13cddad"
    spec = distributed.load_policy(release / "clone").spec
    path = release / "demonstrations.npz"
    with open_demonstrations(path, spec, tmp_path, needs_episodes=True) as data:
        assert np.diff(data.episodes).ravel().tolist() == [8] * 20
        actions = data.steps(data.read(data.episodes)).action
    np.testing.assert_array_equal(actions.ravel(), np.load(path)["action"])


def test_a_sweep_is_ranked_as_it_was_and_takes_another_seed_with_its_own_settings(second_release):
    desk, stored = second_release, RELEASES / "13cddad/sweep"
    desk.rollcast("sweep", "--root_dir=sweep", "--resume", "--seeds=1")
    trials = read_json(desk.folder / "sweep/sweep.json")["trials"]
    for trial, before in zip(trials, read_json(stored / "sweep.json")["trials"], strict=True):
        assert [run["state"] for run in trial["runs"]] == ["finished"] * 2
        assert trial["runs"][0].items() >= before["runs"][0].items()
    old, new = (
        load_config(Sources([desk.folder / f"sweep/trial-000/seed-{seed}/config.gin"])).bindings()
        for seed in (0, 1)
    )
    assert new == old | {"Run.seed": 1}
