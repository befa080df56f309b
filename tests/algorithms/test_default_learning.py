"""Tasks that stayed at chance without a word. Only the sizes of an update are not the defaults."""

import numpy as np
import pytest

from distributed.algorithms.builder import builder_class
from distributed.algorithms.fitting import fit
from distributed.collection.inference import initial_state
from distributed.config.gin.loading import Sources, load_config
from distributed.envs.batches.local import LocalBatch
from distributed.policy.export.graphs import through_tensorflow
from distributed.roles.learner.checks.env import check_envs, fit_to_report
from tests.support.in_process import make_builder, trained

SIZES = "Collection.collectors = 1\nPPO:\n n_steps = 256\n batch_size = 64\n gamma = 0"


def greedy_reward(agent, config):
    envs, total = LocalBatch(config.env, 32), 0.0
    observation, act = envs.reset(range(32)), through_tensorflow(agent.actor)
    for _ in range(4):
        envs.send(
            act(
                observation,
                *initial_state(agent.actor, 32),
                np.zeros((32, agent.actor.noise.size), np.float32),
            ).action
        )
        step = envs.receive()
        observation, total = step.observation, total + step.reward.mean()
    return total / 4


@pytest.mark.parametrize(
    ("env", "kwargs"),
    [
        pytest.param("CornerDot", {"shape": (19, 19)}, marks=pytest.mark.slow),
        ("CornerDot", {"shape": (10, 15), "high": 255.0}),
        ("PictureAndKey", {}),
        ("PowerPlant", {}),
    ],
    ids=["the_edge_of_a_board", "leftover_bounds", "an_image_with_a_vector", "wide_actions"],
)
def test_it_is_learnt(env, kwargs):
    flags = {"env": f"tests.support.ordinary_envs:{env}", "env_kwargs": kwargs}
    config = load_config(Sources([], [SIZES], flags))
    config, spec = fit(config, LocalBatch(config.env, 1).spec)

    def has_learnt(agent):
        return agent.train_step_counter % 10 == 0 and greedy_reward(agent, config) > 0.96

    agent = trained(builder_class(config)(config, spec), 100, until=has_learnt)
    assert greedy_reward(agent, config) > 0.96


@pytest.mark.parametrize(
    ("algorithm", "kwargs"),
    [
        ("ppo", {"background": 245, "mark": 255}),
        ("dqn", {"background": 0, "mark": 0.1, "prize": 1e-6}),
        ("sac", {"background": 5000, "mark": 4900, "high": 1e30, "prize": 1e-6}),
    ],
    ids=["a_bright_background", "leftover_bounds_and_tiny_rewards", "no_bounds_and_tiny_rewards"],
)
def test_a_faint_mark_is_found(algorithm, kwargs):
    settings = (
        f"{algorithm.upper()}:\n gamma = 0\n normalize_rewards = True\n learning_rate = 0.001"
    )
    builder = make_builder(algorithm, settings, env="tests.support.hazardous_envs:Spot", **kwargs)
    agent = trained(builder, 4)
    assert greedy_reward(agent, builder.config) == pytest.approx(kwargs.get("prize", 1))


in_any_units = pytest.mark.parametrize(
    "units",
    [{}, {"reward": 1000, "scale": 1e-6}, {"reward": 0.001, "scale": 1000, "shift": 1e5}],
    ids=["its_own", "large_rewards_and_tiny_spaces", "tiny_rewards_and_far_spaces"],
)


@in_any_units
@pytest.mark.parametrize(("algorithm", "steps", "calls"), [("ppo", 40_960, 20), ("sac", 2_560, 40)])
def test_box_actions_are_learnt_in_any_units(algorithm, steps, calls, units):
    kwargs = {"env": "tests.support.known_answers:Cue", "action": "box", **units}
    flags = {"env": "tests.support.ordinary_envs:in_other_units", "env_kwargs": kwargs}
    flags |= {"algorithm": algorithm, "total_timesteps": steps, "gamma": 0}
    config = load_config(Sources([], ["Collection.collectors = 1"], flags))
    config, spec = fit_to_report(config, check_envs(config))
    agent = trained(builder_class(config)(config, spec), calls)
    # The middle of the bounds earns 0.83.
    assert greedy_reward(agent, config) / units.get("reward", 1) > 0.97


@in_any_units
def test_dqn_balances_the_pole_in_any_units(units):
    flags = {"env": "tests.support.ordinary_envs:in_other_units", "env_kwargs": units}
    shape = "Collection.unroll_length = 64"
    config = load_config(
        Sources([], [shape], flags | {"algorithm": "dqn", "total_timesteps": 6400})
    )
    builder = builder_class(config)(*fit(config, LocalBatch(config.env, 1).spec))
    agent = trained(builder, 100)
    envs, act = LocalBatch(config.env, 16), through_tensorflow(agent.actor)
    others = *initial_state(agent.actor, 16), np.zeros((16, agent.actor.noise.size), np.float32)
    observation, falls = envs.reset(range(16)), 0
    for _ in range(100):
        envs.send(act(observation, *others).action)
        step = envs.receive()
        observation, falls = step.observation, falls + step.terminated.sum()
    assert falls <= 8  # Random play falls about 65 times.
