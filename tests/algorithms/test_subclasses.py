"""Subclasses of the built-in agents and builders add a loss or a metric, or change rewards."""

import numpy as np
import pytest
import tensorflow as tf

from distributed import extend
from distributed.algorithms.in_process import Collector
from distributed.config.errors import EnvError, NonFiniteError, SettingsError
from tests.support.in_process import make_agent, make_builder, observations, trained, weights_of

ALGORITHMS = ["ppo", "sac", "dqn"]


def variant(algorithm, *bindings, rewards=None, **methods):
    base = make_builder(algorithm, *bindings)
    builder_class, agent_class = (
        getattr(extend, algorithm.upper() + part) for part in ("Builder", "Agent")
    )
    members = {"agent_class": type("Mine", (agent_class,), methods)}
    members |= {"rewards": rewards} if rewards else {}
    config = base.config.changed("run", algorithm="mine:Builder")
    return type("Builder", (builder_class,), members)(config, base.spec)


def greedy_choices(builder, agent):
    noise = tf.zeros([12, agent.actor.noise.size])
    return set(np.ravel(agent.actor.act(observations(builder), noise).choice))


def prefer_choice_1(self, steps, output):
    """No cue pays for that choice."""
    distribution = output.distribution
    distribution = distribution.softmax() if hasattr(distribution, "softmax") else distribution
    return {"one": -10 * distribution.log_prob(tf.ones_like(steps.choice))}


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_a_loss_steers_the_policy_and_is_logged_with_the_update_still_compiled(algorithm):
    builder = variant(
        algorithm,
        "Run.xla = True",
        extra_losses=prefer_choice_1,
        extra_metrics=lambda self, steps, output: {"seven": 7, "reward": steps.choice[:, 0] >= 0},
    )
    agent = trained(builder, 10)
    _, metrics = agent.update(Collector(builder).experience(weights_of(agent)), 0.5)
    assert greedy_choices(builder, agent) == {1}
    assert 0 < metrics["loss/extra_one"] < 10
    assert (metrics["extra/seven"], metrics["extra/reward"]) == pytest.approx((7, 1))
    assert agent._compiles_update


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_changed_rewards_are_trained_on_and_not_reported(algorithm):
    builder = variant(algorithm, rewards=lambda self, steps: 5.0 * (steps.choice[:, 0] == 1))
    agent = trained(builder, 20)
    assert greedy_choices(builder, agent) == {1}
    assert max(each.reward for each in Collector(builder).collected(weights_of(agent)).episodes) < 9


def test_a_network_of_ones_own_is_trained_and_saved(tmp_path):
    def extra_networks(self):
        self.guess = tf.keras.layers.Dense(1)
        self.guess(self.actor.forward(self.actor.blank_observation()).features)
        return {"guess": self.guess}

    def extra_losses(self, steps, output):
        return {"guess": tf.square(self.guess(output.features)[:, 0] - 1)}

    builder = variant("ppo", extra_networks=extra_networks, extra_losses=extra_losses)
    agent, resumed = trained(builder, 3), make_agent(builder)
    assert agent.guess.bias > 0.05
    agent.save(str(tmp_path / "saved"))
    resumed.restore(str(tmp_path / "saved"), everything=False)
    assert resumed.guess.bias.numpy() == agent.guess.bias.numpy()


@pytest.mark.parametrize("algorithm", ["ppo", "dqn"])
def test_what_xla_cannot_compile_gives_the_update_that_runs_without(algorithm, caplog):
    def in_python(self, steps, output):
        count = tf.numpy_function(lambda x: np.float32(len(x)), [steps.choice], tf.float32)
        return {"count": tf.reshape(count, [])}

    builders = (
        variant(algorithm, f"Run.xla = {xla}", extra_metrics=in_python) for xla in (None, False)
    )
    tried, plain = (weights_of(trained(builder, 2)) for builder in builders)
    np.testing.assert_array_equal(tried, plain)
    assert "runs without XLA" in caplog.text


@pytest.mark.parametrize(
    ("members", "error", "message"),
    [
        ({"extra_losses": lambda self, steps, output: {"x": steps.choice}}, SettingsError, "shape"),
        ({"extra_networks": lambda self: {"x": tf.keras.layers.Dense(1)}}, SettingsError, "build"),
        ({"rewards": lambda self, steps: 1.0}, EnvError, "one reward for each of the 128 steps"),
        ({"rewards": lambda self, steps: steps.reward * np.nan}, NonFiniteError, r"rewards\(\)"),
    ],
)
def test_a_mistake_is_named(members, error, message):
    with pytest.raises(error, match=message):
        trained(variant("ppo", **members), 1)
