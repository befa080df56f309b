"""Tasks that stayed at chance without a word. Only the sizes of an update are not the defaults."""

import numpy as np
import pytest

from distributed.algorithms.builder import builder_class
from distributed.algorithms.fit_to_spaces import fit
from distributed.algorithms.inference.runners import through_tensorflow
from distributed.envs.local_batch import LocalBatch
from distributed.run.gin_config.loading import Sources, load_config
from tests.support.in_process import trained

SIZES = "Collection.collectors = 1\nPPO:\n n_steps = 256\n batch_size = 64\n gamma = 0"


def greedy_reward(agent, config):
    envs, total = LocalBatch(config.env, 32), 0.0
    observation, act = envs.reset(range(32)), through_tensorflow(agent.actor)
    for _ in range(4):
        envs.send(
            act(
                observation,
                *agent.actor.initial_state(32),
                np.zeros((32, agent.actor.head.noise.size), np.float32),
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
