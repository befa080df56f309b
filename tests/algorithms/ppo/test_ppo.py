"""PPO's loss against TF-Agents' own, and what one update does."""

import numpy as np
import pytest
import tensorflow as tf
from tf_agents.agents.ppo.ppo_clip_agent import PPOClipAgent
from tf_agents.networks.actor_distribution_network import ActorDistributionNetwork
from tf_agents.networks.normal_projection_network import NormalProjectionNetwork
from tf_agents.networks.value_network import ValueNetwork
from tf_agents.specs import BoundedTensorSpec
from tf_agents.trajectories import time_step

from distributed.algorithms.in_process import Collector
from distributed.algorithms.ppo.agent import PPOMinibatch
from distributed.experience.rewards import DISCOUNTED_RETURN
from tests.support.in_process import make_agent, make_builder, observations, trained, weights_of

ONE_STEP = ("PPO.n_epochs = 1", "PPO.batch_size = 128")


def stock_agent(action, value_clipping):
    seen = tf.TensorSpec([3])
    done = BoundedTensorSpec([2], tf.float32, -1, 1)
    if action == "discrete":
        done = BoundedTensorSpec([], tf.int32, 0, 3)
    actor = ActorDistributionNetwork(
        seen,
        done,
        fc_layer_params=[5],
        activation_fn=tf.tanh,
        continuous_projection_net=lambda spec: NormalProjectionNetwork(
            spec, mean_transform=None, std_transform=tf.exp
        ),
    )
    critic = ValueNetwork(seen, fc_layer_params=[7], activation_fn=tf.tanh)
    agent = PPOClipAgent(
        time_step.time_step_spec(seen),
        done,
        actor_net=actor,
        value_net=critic,
        importance_ratio_clipping=0.2,
        entropy_regularization=0.03,
        value_pred_loss_coef=0.7,
        value_clipping=value_clipping,
        normalize_observations=False,
        normalize_rewards=False,
    )
    return agent, actor.trainable_variables + critic.trainable_variables


def in_order(variables):
    """The widths differ, so a shape tells a variable apart, but for the Gaussian's spread."""
    return sorted(
        variables, key=lambda v: (tuple(v.shape), "log_std" in v.name or "bias_layer" in v.name)
    )


@pytest.mark.parametrize(("action", "value_clipping"), [("discrete", None), ("box", 0.3)])
def test_loss_and_gradients_are_those_of_the_stock_agent(action, value_clipping):
    settings = f"PPO:\n ent_coef = 0.03\n vf_coef = 0.7\n clip_range_vf = {value_clipping}"
    layers = "Policy:\n net_arch = {'pi': [5], 'vf': [7]}\n activation_fn = 'tanh'"
    agent = make_agent(make_builder("ppo", settings, layers, action=action))
    stock, theirs = stock_agent(action, value_clipping)
    ours, theirs, random = in_order(agent.trained), in_order(theirs), np.random.default_rng(0)

    def normal(*shape):
        return tf.constant(random.normal(0, 0.5, shape), tf.float32)

    for own, twin in zip(ours, theirs, strict=True):
        twin.assign(own.assign(normal(*own.shape)))
    seen, advantage, target, ones = normal(64, 3), normal(64), normal(64), tf.ones(64)
    distribution, _, value, _ = agent.actor_critic.evaluate({"observation": seen})
    choice, log_prob = distribution.sample(agent.actor.noise.draw(random, 64))
    log_prob, value = log_prob + normal(64), value + normal(64)

    with tf.GradientTape(persistent=True) as tape:
        steps = PPOMinibatch(
            {"observation": seen}, choice, log_prob, ones, value, advantage, target
        )
        loss, parts = agent.loss(steps, ones / 64)
        stock_loss, stock_parts = stock.get_loss(
            time_step.transition(seen, ones, outer_dims=[64]),
            choice[:, 0] if action == "discrete" else choice,
            *(log_prob, target, advantage, None, ones, 0, False),
            old_value_predictions=value,
        )
    assert 0.3 < parts["ppo/clip_fraction"] < 0.9
    np.testing.assert_allclose(
        [loss, parts["loss/policy"], 0.7 * parts["loss/value"], 0.03 * parts["loss/entropy"]],
        [stock_loss, *stock_parts[:2], stock_parts.entropy_regularization_loss],
        atol=1e-5,
    )
    for own, twin in zip(tape.gradient(loss, ours), tape.gradient(stock_loss, theirs), strict=True):
        np.testing.assert_allclose(own, twin, atol=1e-5)


@pytest.mark.parametrize(("ending", "length", "value"), [("truncated", 3, 5), ("terminated", 1, 1)])
def test_the_true_value_is_learnt(ending, length, value):
    settings = "PPO:\n gamma = 0.8\n normalize_rewards = False\n learning_rate = 0.02"
    schedule = "PPO.learning_rate_schedule = 'linear'"
    builder = make_builder("ppo", settings, schedule, env="Constant", ending=ending, length=length)
    learnt = trained(builder, 60).actor_critic.evaluate({"observation": tf.ones([1, 1])}).value
    assert learnt.numpy() == pytest.approx([value], abs=0.05)


class Updates:
    """An agent that makes one update after another from the same start."""

    def __init__(self, folder, *bindings, **env):
        builder = make_builder("ppo", *bindings, **env)
        self.agent, self._start = make_agent(builder), str(folder / "start")
        self.agent.save(self._start)
        self.before = weights_of(self.agent)
        self.rollout = Collector(builder).experience(self.before)

    def __call__(self, progress=0.0, **changes):
        self.agent.restore(self._start, everything=True)
        return self.agent.update(self.rollout._replace(**changes), progress)


@pytest.fixture(scope="module")
def update(tmp_path_factory):
    """One gradient step on advantages that are the rewards less the values."""
    settings = (
        "PPO:\n gamma = 0\n normalize_advantage = False\n normalize_rewards = False\n"
        " learning_rate_schedule = 'linear'\n clip_range_schedule = 'cosine'\n"
        " normalize_observations = False\n center_values = False"
    )
    return Updates(
        tmp_path_factory.mktemp("ppo"), *ONE_STEP, settings, "Policy.activation_fn = 'tanh'"
    )


def test_schedules_follow_the_runs_progress(update):
    for progress, rate, clip in ((0, 0.005, 0.2), (1 / 3, 0.005 * 2 / 3, 0.15), (1, 0, 0)):
        weights, metrics = update(progress)
        logged = metrics["ppo/learning_rate"], metrics["ppo/clip_range"]
        assert logged == pytest.approx((rate, clip), abs=1e-7)
        # Adam's first step moves a weight by the learning rate.
        assert np.abs(weights - update.before).max() == pytest.approx(rate, rel=0.05)


def test_the_diagnostics_of_a_first_step(update):
    rollout, (_, metrics) = update.rollout, update(progress=1)
    values = update.agent.actor_critic.evaluate(rollout.observation).value
    advantage = rollout.reward - values.numpy()[rollout.before]
    expected = {
        "loss/policy": -advantage.mean(),
        "loss/value": np.square(advantage).mean(),
        "loss/entropy": -np.log(4),
        "ppo/approx_kl": 0,
        "ppo/explained_variance": 1 - advantage.var() / rollout.reward.var(),
        "ppo/minibatches": 1,
    }
    assert {name: metrics[name] for name in expected} == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(("likelier_now", "weight"), [(0.5, 0.5), (2, 2), (100, 5)])
def test_an_older_policys_steps_are_weighted_but_not_clipped(update, likelier_now, weight):
    fresh = update().metrics
    lagged = update(log_prob=update.rollout.log_prob - np.float32(np.log(likelier_now))).metrics
    assert lagged["loss/policy"] == pytest.approx(weight * fresh["loss/policy"], rel=1e-3)
    assert (lagged["ppo/clip_fraction"], lagged["loss/value"]) == (0, fresh["loss/value"])


@pytest.fixture(scope="module")
def usual_update(tmp_path_factory):
    return Updates(tmp_path_factory.mktemp("ppo"), action="box")


def test_steps_that_are_no_transitions_count_for_nothing(usual_update):
    rollout = usual_update.rollout
    valid = np.broadcast_to(np.arange(8) < 5, rollout.valid.shape).copy()

    def spoilt(values):
        values = values.copy()
        values[~valid] += 3
        return values

    table = rollout.observation["observation"].copy()
    table[rollout.before[~valid]] = 9
    changes = {name: spoilt(getattr(rollout, name)) for name in ("reward", "choice", "log_prob")}
    changes["extras"] = {name: spoilt(values) for name, values in rollout.extras.items()}
    clean = usual_update(valid=valid)
    dirty = usual_update(valid=valid, observation={"observation": table}, **changes)
    np.testing.assert_array_equal(dirty.weights, clean.weights)
    assert dirty.metrics == clean.metrics


def test_an_update_without_a_single_transition_changes_nothing(usual_update):
    weights, metrics = usual_update(valid=np.zeros_like(usual_update.rollout.valid))
    np.testing.assert_allclose(weights, usual_update.before, atol=1e-6)
    assert np.isfinite(list(metrics.values())).all()


def test_the_scale_of_rewards_does_not_matter(usual_update):
    rollout = usual_update.rollout
    returns = {DISCOUNTED_RETURN: 1000 * rollout.extras[DISCOUNTED_RETURN]}
    scaled = usual_update(reward=1000 * rollout.reward, extras=returns)
    np.testing.assert_allclose(scaled.weights, usual_update().weights, atol=1e-3)


def test_normalisation_stands_still_in_an_update_and_then_travels(tmp_path):
    update = Updates(tmp_path, "PPO.learning_rate_schedule = 'linear'")
    weights, metrics = update(progress=1)
    assert metrics["ppo/minibatches"] == 8
    assert metrics["ppo/approx_kl"] == pytest.approx(0, abs=1e-7)
    seen = update.rollout.observation["observation"][update.rollout.before.ravel()]
    collector = make_builder().make_actor()
    collector.load_flat_weights(weights)
    prepared = collector.preparation({"observation": seen})["observation"]
    np.testing.assert_allclose(prepared, (seen - seen.mean(0)) / seen.std(0), atol=1e-3)


def test_an_update_stops_at_its_target_kl(tmp_path):
    settings = "PPO:\n target_kl = 0.01\n n_epochs = 50\n learning_rate_schedule = 'linear'"
    update = Updates(tmp_path, settings)
    quick, slow, still = (update(progress).metrics for progress in (0, 0.8, 1))
    assert 1 < quick["ppo/minibatches"] < slow["ppo/minibatches"] < still["ppo/minibatches"] == 100
    assert 0 < slow["ppo/approx_kl"] < 0.015


def test_loss_and_train_can_be_called_after_an_update():
    builder = make_builder("ppo", "PPO.learning_rate_schedule = 'linear'")
    agent, zeros = trained(builder, 2), np.zeros(12, np.float32)
    choice = np.zeros((12, 1), np.int32)
    batch = PPOMinibatch(observations(builder), choice, zeros, zeros + 1, zeros, zeros, zeros + 5)
    before = agent.loss(batch, zeros + 1 / 12).loss
    agent.train(batch, zeros + 1 / 12)
    assert agent.loss(batch, zeros + 1 / 12).loss < before
    assert agent.optimizer.learning_rate.numpy() == pytest.approx(0.005 / 2)
