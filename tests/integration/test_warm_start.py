"""From demonstrations to a clone, and from the clone to training."""

import gymnasium
import numpy as np
import pytest

import distributed
from distributed.algorithms.builder import builder_class
from distributed.algorithms.cloning.warm_start import after_cloning
from distributed.algorithms.in_process import Collector
from distributed.algorithms.team import Team
from distributed.config.errors import SettingsError
from distributed.config.gin.loading import Sources
from distributed.config.settings.options import Start
from distributed.roles.learner.checks.env import check_envs
from distributed.roles.learner.checks.launch import check_run, load_run_config
from distributed.roles.learner.start import restore_weights
from distributed.storage.directory import RunDirectory
from tests.support.commands import NO_VIDEO, Desk, read_json, read_table
from tests.support.demonstrations import taught, write_minari
from tests.support.in_process import make_agent, make_builder, weights_of
from tests.support.known_answers import Cue

PRESET = "cartpole_ppo.gin"


def balanced(seed):
    env = gymnasium.make("CartPole-v1")
    observations, actions = [env.reset(seed=seed)[0]], []
    for _ in range(200):
        actions.append(int(observations[-1] @ [0.02, 0.1, 1, 0.5] > 0))
        observations.append(env.step(actions[-1])[0])
    return {"observations": observations, "actions": actions, "rewards": np.ones(200)}


@pytest.fixture(scope="module")
def cloned(tmp_path_factory):
    desk = Desk(tmp_path_factory.mktemp("cloned"))
    data = write_minari(desk.folder / "balance-v0", map(balanced, range(20)))
    desk.result = distributed.pretrain(
        desk.run, data, PRESET, "Evaluation.video = False", n_epochs=150, eval_episodes=3
    )
    return desk


def started(root, *bindings, **start):
    directory, start = RunDirectory(root), Start(**start)
    config = load_run_config(directory, Sources([PRESET], bindings), start)
    return check_run(config, check_envs(config), directory, start)


def test_the_clone_is_a_run_that_plays_and_records(cloned):
    report = read_json(cloned.run / "pretrain.json")
    assert cloned.result.summary == report
    assert cloned.result.eval_return == 500
    assert (report["epochs"], report["held_out"]["steps"]) == (150, 400)
    assert report["held_out"]["accuracy"] > 0.95
    assert cloned.markers() == ["finished"]
    assert cloned.play("--record=new/played.npz", "--episodes=2")["recorded_steps"] == 1000
    policy = distributed.load_policy(cloned.run, "final")
    with np.load(cloned.folder / "new/played.npz") as played:
        assert list(map(policy, played["observation"])) == played["action"].tolist()
        assert np.flatnonzero(played["episode_start"]).tolist() == [0, 500]
        assert played["reward"].sum() == 1000


def test_a_forced_cloning_that_fails_in_its_score_leaves_the_old_clone(cloned):
    np.savez(cloned.folder / "few.npz", observation=np.zeros((20, 2)), action=np.zeros(20, int))
    before = cloned.contents()
    flags = ["--env=tests.support.faulty_envs:Faulty", "--n_epochs=1", "--eval_episodes=100"]
    flags += ["--env_kwargs={'fault': 'raise', 'at': 200, 'length': 5}", "--force"]
    output = cloned.rollcast(
        "pretrain", "--root_dir=run", "--demonstrations=few.npz", *flags, status=1
    )
    assert "Epoch 1" in output
    assert cloned.contents() == before


def test_refusals_change_nothing(cloned):
    np.savez(cloned.folder / "bad.npz", observation=np.zeros((3, 4)), action=[0, 1, 2])
    before = cloned.contents()
    pretrain = ("pretrain", "--root_dir=run", f"--gin_files={PRESET}", "--demonstrations=bad.npz")
    assert "'action', row 2, holds 2" in cloned.rollcast(*pretrain, "--force", status=2)
    assert "needs an .npz" in cloned.rollcast("play", "--root_dir=run", "--record=x", status=2)
    with pytest.raises(SettingsError, match=r"already holds a run\. Give force=True"):
        distributed.pretrain(cloned.run, cloned.folder / "bad.npz", PRESET)
    with pytest.raises(SettingsError, match="there is no file or folder"):
        distributed.pretrain(cloned.folder / "new", cloned.folder / "missing.npz", PRESET)
    with pytest.raises(SettingsError, match=r"holds a clone.*--init_from"):
        started(cloned.run, resume=True)
    assert cloned.contents() == before


@pytest.mark.parametrize(
    ("binding", "steps"),
    [
        ("", 20_480),
        ("PPO.critic_warm_up = 0", 0),
        ("Run.total_timesteps = 8192", 2048),
        ("PPO.baseline = 'task_mean'\nCollection.whole_episodes = True", None),
    ],
)
def test_the_critic_warms_up_after_a_clone_unless_told_otherwise(cloned, tmp_path, binding, steps):
    for origin in (cloned.run, *cloned.run.glob("checkpoints/step-*")):
        config = started(tmp_path, binding, init_from=str(origin)).config
        assert config.algorithm.critic_warm_up == steps


def test_sacs_warm_up_begins_with_its_first_update():
    config = make_builder("sac", "SAC.learning_starts = 8000", action="box").config
    assert after_cloning(config).algorithm.critic_warm_up == 8000 + 5000


@pytest.mark.parametrize(("binding", "steps"), [("", 20_000), ("SAC.imitation_steps = 0", 0)])
def test_sac_imitates_after_a_clone_unless_told_otherwise(binding, steps):
    config = make_builder("sac", binding, action="box").config
    assert after_cloning(config).algorithm.imitation_steps == steps


@pytest.mark.parametrize(
    ("binding", "first"),
    [
        ("", 0.01),
        ("SAC.normalize_rewards = False", 0.1),
        ("SAC.temperature = 0.5", 0.5),
        ("SAC.learn_temperature = False", 1),
    ],
)
def test_sacs_temperature_starts_low_after_a_clone_unless_told_otherwise(binding, first):
    config = make_builder("sac", binding, action="box").config
    assert after_cloning(config).algorithm.temperature == first


def test_the_actor_is_the_clone_until_the_warm_up_ends(cloned, tmp_path):
    checked_run = started(tmp_path, "Collection.collectors = 1", init_from=str(cloned.run))
    builder = builder_class(checked_run.config)(checked_run.config, checked_run.spec)
    agent, collector = make_agent(builder, seed=5), Collector(builder)
    restore_weights(Team({"policy": agent}), checked_run)
    weights = weights_of(agent)
    experience = collector.experience(weights)
    assert experience.terminated.sum() <= 1  # An untrained policy falls every 22 steps.
    assert np.array_equal(agent.update(experience, 0.0).weights, weights)
    assert not np.array_equal(agent.update(experience, 0.5).weights, weights)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("algorithm", "action"), [("ppo", "box"), ("sac", "box"), ("dqn", "discrete")]
)
def test_a_whole_run_starts_at_the_return_of_the_clone_and_keeps_it(desk, algorithm, action):
    spec = make_builder(action=action).spec
    np.savez(desk.folder / "cues.npz", **taught(Cue(action=action), spec, 100))
    flags = ["--env=tests.support.known_answers:Cue", f'--env_kwargs={{"action": "{action}"}}']
    flags += [NO_VIDEO]
    flags += [f"--algorithm={algorithm}", "--gin_bindings=Policy.net_arch = [32]", "--eval_freq=0"]
    desk.rollcast("pretrain", "--root_dir=clone", "--demonstrations=cues.npz", *flags)
    desk.rollcast("export", "--root_dir=clone", "--which=0", "--output=exported")
    desk.train("--init_from=clone", "--total_timesteps=8192", *flags)
    returns = [row["r"] for row in read_table(desk.run / "monitor.csv")]
    assert np.mean(returns[:10]) > 9  # Random actions earn 7, and the best 10.
    assert min(map(np.mean, np.array_split(returns, 10))) > 8.5
    assert desk.summary()["eval_return"] > 9.5
