"""Tasks that stayed at chance without a word. Only the sizes of an update are not the defaults."""

import numpy as np
import pytest

from distributed.algorithms.builder import builder_class
from distributed.algorithms.fitting import fit
from distributed.collection.inference import initial_state
from distributed.config.gin.loading import Sources, load_config
from distributed.envs.batches.local import LocalBatch
from distributed.policy.export.graphs import through_tensorflow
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
