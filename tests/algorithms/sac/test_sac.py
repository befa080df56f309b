"""SAC's losses against TF-Agents' own, and what its updates do."""

import numpy as np
import pytest
import tensorflow as tf
import tensorflow_probability as tfp
from tf_agents.agents.sac.sac_agent import SacAgent
from tf_agents.networks import network
from tf_agents.specs import BoundedTensorSpec
from tf_agents.trajectories import time_step

from distributed.algorithms.devices.replicas import gathered
from distributed.algorithms.in_process import Collector
from distributed.algorithms.sac.agent import NoisyMinibatch
from distributed.config.errors import SettingsError
from distributed.experience.replay_rows import Transitions
from tests.support.in_process import make_agent, make_builder, trained, weights_of

SEEN, DONE = tf.TensorSpec([3]), BoundedTensorSpec([2], tf.float32, -1, 1)
PLAIN = "SAC:\n normalize_rewards = False\n normalize_observations = False\n n_step_returns = 1"


class Lent(network.Network):
    """Lends one of our networks to the stock agent."""

    def __init__(self, spec, function):
        super().__init__(spec)
        self._function = function

    def call(self, inputs, step_type=None, network_state=(), training=False):
        return self._function(inputs), network_state


def gaussian_of(agent, seen):
    mean, log_std = agent.actor({"observation": seen})[0].unsquashed
    return tfp.distributions.MultivariateNormalDiag(mean, tf.exp(log_std))


def stock_twin(agent):
    def critic(pair, twin):
        return Lent((SEEN, DONE), lambda given: pair({"observation": given[0]}, given[1])[twin])

    return SacAgent(
        time_step.time_step_spec(SEEN),
        DONE,
        critic(agent.critics, 0),
        Lent(SEEN, lambda seen: tfp.bijectors.Tanh()(gaussian_of(agent, seen))),
        *(tf.keras.optimizers.legacy.Adam() for _ in range(3)),
        critic_network_2=critic(agent.critics, 1),
        target_critic_network=critic(agent.targets, 0),
        target_critic_network_2=critic(agent.targets, 1),
        initial_log_alpha=np.log(0.3),
        target_entropy=-2.0,
    )


def test_the_three_losses_and_their_gradients_are_those_of_the_stock_agent():
    agent = make_agent(make_builder("sac", PLAIN, "SAC.temperature = 0.3", action="box"))
    random = np.random.default_rng(0)

    def uniform(*shape):
        return tf.constant(random.uniform(-1, 1, shape), tf.float32)

    for variable in agent.targets.trainable_variables:
        variable.assign_add(0.1 * uniform(*variable.shape))
    stock = stock_twin(agent)
    seen, choice, reward, next_seen = uniform(32, 3), uniform(32, 2), uniform(32), uniform(32, 3)
    goes_on = tf.cast(uniform(32) < 0.5, tf.float32)
    now, then = (time_step.transition(each, reward, goes_on, [32]) for each in (seen, next_seen))

    def seeded(function, *arguments):
        """The stock agent draws its own noise, so each call starts from one seed."""
        tf.random.set_seed(1)
        return function(*arguments)

    normal = gaussian_of(agent, seen)
    noise = (seeded(normal.sample) - normal.mean()) / normal.stddev()
    before, after = {"observation": seen}, {"observation": next_seen}
    batch = NoisyMinibatch(
        Transitions(before, choice, reward, 0.9 * goes_on, after, ()), noise, noise
    )
    with tf.GradientTape(persistent=True) as tape:
        actor_loss, metrics = agent.actor_loss(batch)
        temperature_loss = agent.log_temperature * metrics["entropy_surplus"]
        ours = [agent.critic_loss(batch)[0], actor_loss, temperature_loss]
        theirs = [
            0.5 * seeded(stock.critic_loss, now, choice, then, tf.math.squared_difference, 0.9),
            seeded(stock.actor_loss, now),
            seeded(stock.alpha_loss, now),
        ]
    np.testing.assert_allclose(ours, theirs, atol=1e-5)
    for own, twin, part in zip(ours, theirs, (agent.critics, agent.actor), strict=False):
        gradients = (tape.gradient(loss, part.trainable_variables) for loss in (own, twin))
        for left, right in zip(*gradients, strict=True):
            np.testing.assert_allclose(left, right, atol=1e-5)


@pytest.mark.parametrize(
    ("ending", "length", "n_steps", "value"),
    [("truncated", 3, 1, 5), ("truncated", 3, 2, 5), ("terminated", 1, 2, 1)],
)
def test_the_true_value_is_learnt(ending, length, n_steps, value):
    settings = (
        f"SAC:\n gamma = 0.8\n tau = 0.2\n n_step_returns = {n_steps}\n"
        " temperature = 1e-6\n learn_temperature = False"
    )
    builder = make_builder(
        "sac", PLAIN, settings, env="Constant", ending=ending, length=length, action="box"
    )
    agent, seen = trained(builder, 30), {"observation": tf.ones([1, 1])}
    choice = agent.actor.act(seen, tf.zeros([1, 2])).choice
    np.testing.assert_allclose(np.ravel(agent.critics(seen, choice)), value, atol=0.1)


@pytest.mark.parametrize(
    ("learnt", "target_entropy", "moves"), [(True, -9, -1), (True, 9, 1), (False, 9, 0)]
)
def test_one_step_moves_the_targets_by_tau_and_the_temperature_to_its_aim(
    learnt, target_entropy, moves
):
    settings = (
        "SAC:\n gradient_steps = 1\n tau = 0.25\n temperature = 0.5\n critic_learning_rate = 0.02\n"
        f" learn_temperature = {learnt}\n target_entropy = {target_entropy}\n"
        " temperature_learning_rate = 0.1"
    )
    builder = make_builder("sac", settings, action="box")
    agent = make_agent(builder)

    def flat(layer):
        return np.concatenate([np.ravel(each) for each in layer.trainable_variables])

    actor, critics = flat(agent.actor), flat(agent.critics)
    _, metrics = agent.update(Collector(builder).experience(weights_of(agent)), 0.0)
    step = flat(agent.critics) - critics
    np.testing.assert_allclose(flat(agent.targets), critics + 0.25 * step, atol=1e-6)
    # Adam's first step moves a weight by its learning rate.
    assert np.abs(step).max() == pytest.approx(0.02, rel=0.01)
    assert np.abs(flat(agent.actor) - actor).max() == pytest.approx(0.005, rel=0.01)
    assert metrics["sac/temperature"] == pytest.approx(0.5 * np.exp(0.1 * moves), rel=1e-4)


def test_only_the_critics_train_during_their_warm_up():
    settings = "SAC:\n critic_warm_up = 500\n normalize_observations = True\n gradient_steps = 2"
    builder = make_builder("sac", settings, "Run.total_timesteps = 1000", action="box")
    agent = make_agent(builder)
    agent.actor.end_warm_up()
    batch = Collector(builder).experience(weights_of(agent))

    def moved_by_an_update(progress):
        parts = (agent.critics.variables, agent.actor.variables, [agent.log_temperature])
        before = [[each.numpy() for each in part] for part in parts]
        agent.update(batch, progress)
        return [not all(map(np.array_equal, *pair)) for pair in zip(parts, before, strict=True)]

    assert moved_by_an_update(0.499) == [True, False, False]
    assert moved_by_an_update(0.5) == [True, True, True]
    with pytest.raises(SettingsError, match="leaves the actor none"):
        make_builder("sac", settings, "Run.total_timesteps = 500", action="box")


@pytest.mark.parametrize("action", ["box", "discrete"])
def test_the_actor_keeps_to_the_replays_actions_until_the_imitation_ends(action):
    def after_training(progress, *bindings):
        settings = "SAC:\n gradient_steps = 64\n gamma = 0", "Run.total_timesteps = 1000"
        builder = make_builder("sac", *settings, *bindings, action=action)
        agent = make_agent(builder)
        batch = Collector(builder).experience(weights_of(agent))
        batch = batch._replace(choice=np.ones_like(batch.choice), reward=batch.reward * 0 + 5)
        for _ in range(3):
            weights, _ = agent.update(batch, progress)
        observation, choice = gathered((batch.observation, batch.choice), 0)
        return weights, np.mean(agent._distances(agent.actor.call(observation)[0], choice))

    plain, unbound = after_training(0.5)
    assert after_training(0, "SAC.imitation_steps = 500")[1] < min(0.05, unbound / 2)
    np.testing.assert_allclose(
        after_training(0.5, "SAC.imitation_steps = 500")[0], plain, atol=1e-3
    )


def test_a_discrete_policy_learns_the_soft_value():
    settings = "SAC:\n gamma = 0.5\n tau = 0.2\n temperature = 0.5\n learn_temperature = False"
    agent = trained(make_builder("sac", PLAIN, settings, env="Constant", ending="truncated"), 12)
    # Each step earns 1, and each later one also the entropy of a uniform choice among four.
    values = agent.critics.of_every_action(
        agent.critics.forward({"observation": tf.ones([1, 1])}).features
    )
    np.testing.assert_allclose(np.ravel(values), 2 + 0.5 * np.log(4), atol=0.05)


@pytest.mark.parametrize(
    ("setting", "targets"),
    [("", 0.5 * np.log([4, 2, 1])), ("SAC.target_entropy = 1", [1, 0.98 * np.log(2), 0])],
)
def test_the_target_entropy_is_one_that_the_legal_actions_can_reach(setting, targets):
    agent = make_agent(make_builder("sac", setting, mask="info"))
    for legal, target in zip(([1, 1, 1, 1], [0, 1, 0, 1], [0, 0, 1, 0]), targets, strict=True):
        entropy = agent._target_entropy({"action_mask": np.tile(legal, (32, 1)) > 0})
        assert np.mean(entropy) == pytest.approx(target, abs=1e-6)


@pytest.mark.parametrize(
    ("setting", "action", "message"),
    [
        ("", "multi_discrete", "needs a Discrete action space, or one that is all Boxes"),
        ("SAC.target_entropy = -1", "discrete", "between 0 and 1.39"),
    ],
)
def test_what_does_not_suit_the_actions_is_refused(setting, action, message):
    with pytest.raises(SettingsError, match=message):
        make_builder("sac", setting, action=action)
