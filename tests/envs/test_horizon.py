"""What random play tells of a task, and the defaults that follow."""

import pytest

from distributed.config.gin.loading import Sources, load_config
from distributed.roles.learner.checks.env import check_envs, fit_to_report

OTHER_UNITS = "tests.support.ordinary_envs:in_other_units"
FAULTY = "tests.support.faulty_envs:Faulty"


def fitted(env, *bindings, algorithm="ppo", steps=1_000_000, **kwargs):
    flags = {"env": env, "env_kwargs": kwargs, "algorithm": algorithm, "total_timesteps": steps}
    config = load_config(Sources([], ["Env.tolerate = ['shared_state']", *bindings], flags))
    return fit_to_report(config, check_envs(config))[0]


@pytest.mark.parametrize(
    ("env", "horizon"),
    [
        ("tests.support.known_answers:Cue", "short"),
        ("HalfCheetah-v5", "short"),
        ("CartPole-v1", "medium"),
        ("Pendulum-v1", "medium"),
        ("Taxi-v4", "medium"),
        ("Swimmer-v5", "long"),
        ("LunarLander-v3", "long"),
    ],
)
def test_the_horizon_follows_the_episodes_and_the_inertia(env, horizon):
    config = fitted(env)
    assert config.algorithm.horizon == horizon
    assert f"From random play, PPO takes horizon = '{horizon}'." in config.notes
    assert f"PPO.horizon = '{horizon}'" in config.to_gin()


def test_units_do_not_matter():
    flags = {"env": OTHER_UNITS, "total_timesteps": 10**6}
    for units in ({"scale": 1e-6}, {"scale": 1e3, "shift": 1e5}):
        flags["env_kwargs"] = {"env": "MountainCarContinuous-v0", **units}
        assert check_envs(load_config(Sources([], [], flags))).horizon == "long"


def test_what_the_user_gives_is_kept():
    bindings = "SAC.gamma = 0.9", "Collection.noise_correlation = 0"
    config = fitted("MountainCarContinuous-v0", *bindings, algorithm="sac")
    assert (config.algorithm.gamma, config.collection.noise_correlation) == (0.9, 0)
    assert config.algorithm.n_step_returns == 5
    assert fitted("Swimmer-v5", "PPO.horizon = 'short'").algorithm.gamma == 0.99


@pytest.mark.parametrize(
    ("binding", "gamma"), [("", 0.995), ("Policy.memory = 'gru'", 0.99), ("DQN.gamma = 0.5", 0.5)]
)
def test_dqn_looks_further_with_dense_networks(binding, gamma):
    assert fitted("CartPole-v1", binding, algorithm="dqn").algorithm.gamma == gamma


def test_a_short_run_of_ppo_has_no_long_horizon():
    assert fitted("LunarLander-v3", steps=100_000).algorithm.horizon == "medium"


@pytest.mark.parametrize(
    ("env", "kwargs"),
    [
        (FAULTY, {"fault": "raise", "at": 50}),
        ("tests.support.known_answers:Sleepy", {"delay_s": 0.02}),
    ],
    ids=["a_rare_failure", "slow_steps"],
)
def test_a_task_that_cannot_be_measured_has_a_medium_horizon(env, kwargs):
    assert fitted(env, **kwargs).algorithm.horizon == "medium"


@pytest.mark.parametrize(
    ("algorithm", "binding"),
    [("dqn", ""), ("ppo", "PPO.horizon = 'long'"), ("ppo", "Policy.memory = 'gru'")],
)
def test_nothing_is_measured_that_is_not_needed(algorithm, binding, tmp_path):
    reached = tmp_path / "reached"
    fitted(FAULTY, binding, algorithm=algorithm, fault="raise", at=50, once=str(reached))
    assert not reached.exists()
