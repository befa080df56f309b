"""DQN's loss against TF-Agents' own, what it learns, and how it explores."""

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from tf_agents.agents.dqn.dqn_agent import DdqnAgent, DqnAgent
from tf_agents.networks import network
from tf_agents.specs import BoundedTensorSpec
from tf_agents.trajectories import time_step, trajectory
from tf_agents.utils import common

from distributed.algorithms.dqn.targets import rescaled, unscaled
from distributed.algorithms.in_process import Collector
from distributed.algorithms.replay.priorities import importance_weights
from distributed.collection.exported import load_exported
from distributed.config.errors import SettingsError
from distributed.envs.spec.fields import ACTION_MASK
from distributed.experience.replay_rows import Transitions
from distributed.policy.export.exporter import Exporter
from distributed.policy.export.graphs import convert, policy_graph
from distributed.storage.directory import RunDirectory
from tests.support.in_process import make_agent, make_builder, observations, trained, weights_of
from tests.support.known_answers import Cue
from tests.support.q_learning import unrolls_of

MODEL = "Policy.model = 'tests.support.q_learning:QModel'"
# With these, the network's outputs are the values themselves.
PLAIN = "DQN:\n advantage_learning = 0\n normalize_rewards = False\nPolicy.normalize_layers = False"
NORMALIZED = "DQN.normalize_rewards = True\nPolicy.normalize_layers = True"


class Lent(network.Network):
    """Lends one of our networks to the stock agent."""

    def __init__(self, actor):
        super().__init__(tf.TensorSpec([3]))
        self._values = lambda seen: actor.call({"observation": seen})[0].values

    def call(self, inputs, step_type=None, network_state=(), training=False):
        return self._values(inputs), network_state


@pytest.mark.parametrize(
    ("settings", "stock_class", "stock_loss"),
    [
        ("DQN.loss = 'huber'", DdqnAgent, common.element_wise_huber_loss),
        ("DQN.double_q = False", DqnAgent, common.element_wise_squared_loss),
    ],
)
def test_the_loss_and_its_gradients_are_those_of_the_stock_agent(settings, stock_class, stock_loss):
    agent = make_agent(make_builder("dqn", PLAIN, settings, mask="info"))
    random = np.random.default_rng(0)
    seen_spec = {"observation": tf.TensorSpec([3]), ACTION_MASK: tf.TensorSpec([4], tf.bool)}
    stock = stock_class(
        time_step.time_step_spec(seen_spec),
        BoundedTensorSpec([], tf.int32, 0, 3),
        Lent(agent.actor),
        tf.keras.optimizers.legacy.Adam(),
        lambda seen: (seen["observation"], seen[ACTION_MASK]),
        target_q_network=Lent(agent.target),
    )
    legal = random.random((32, 2, 4)) < 0.5
    legal[np.arange(32), :, choice := random.integers(4, size=32, dtype=np.int32)] = True
    seen = {"observation": random.normal(0, 3, (32, 2, 3)).astype("f"), ACTION_MASK: legal}
    reward, weight = random.normal(0, 2, 32).astype("f"), random.random(32, "f")
    goes_on = np.float32(random.random(32) < 0.8)
    before, after = ({name: x[:, side] for name, x in seen.items()} for side in (0, 1))
    batch = Transitions(before, choice[:, None], reward, 0.9 * goes_on, after, weight)
    middle = np.full(32, time_step.StepType.MID)
    pairs = [np.stack([x, x], 1) for x in (middle, choice, middle, reward, goes_on)]
    steps = trajectory.Trajectory(pairs[0], seen, pairs[1], (), *pairs[2:])
    batch, steps = tf.nest.map_structure(tf.constant, (batch, steps))

    with tf.GradientTape(persistent=True) as tape:
        ours, rows = agent.q_loss(batch)
        theirs = stock._loss(steps, stock_loss, gamma=0.9, weights=batch.weight)
    np.testing.assert_allclose(ours, theirs.loss, rtol=1e-5)
    np.testing.assert_allclose(rows["dqn/td_error"], theirs.extra.td_error, atol=1e-5)
    gradients = (tape.gradient(x, agent.actor.trainable_variables) for x in (ours, theirs.loss))
    for left, right in zip(*gradients, strict=True):
        np.testing.assert_allclose(left, right, atol=1e-5)


@pytest.mark.parametrize(
    ("ending", "length", "settings", "value"),
    [
        ("truncated", 3, "DQN.n_step_returns = 2", 5),
        ("truncated", 3, "DQN.rescale_values = True\nDQN.n_quantiles = 4", rescaled(5)),
        ("terminated", 1, "DQN.n_step_returns = 3", 1),
    ],
)
def test_the_true_value_is_learnt(ending, length, settings, value):
    builder = make_builder(
        "dqn", PLAIN, "DQN.gamma = 0.8", settings, env="Constant", ending=ending, length=length
    )
    values, _ = trained(builder, 30).actor({"observation": tf.ones([1, 1])})
    np.testing.assert_allclose(values.means, value, rtol=0.02)


def test_quantiles_spread_over_the_rewards():
    agent = make_agent(
        make_builder("dqn", PLAIN, "DQN.n_quantiles = 2", "DQN.learning_rate = 0.03")
    )
    seen, zeros = {"observation": np.ones((32, 32, 3), "f")}, np.zeros((32, 32), "f")
    reward = np.random.default_rng(0).uniform(0, 40, zeros.shape).astype("f")
    batch = Transitions(seen, np.zeros((32, 32, 1), np.int32), reward, zeros, seen, zeros + 1)
    for _ in range(20):
        agent.update(batch, 0)
    values, _ = agent.actor({"observation": tf.ones([1, 3])})
    np.testing.assert_allclose(values.values[0, 0], [10, 30], atol=2)


@pytest.mark.parametrize(
    "settings",
    ["", "DQN.rescale_values = True", "DQN.n_quantiles = 2", NORMALIZED],
)
def test_a_rare_loss_counts_in_full(settings):
    """Each call has one reward of -2,000 among 1,023 of 1."""
    rate = "DQN:\n learning_rate_schedule = 'linear'\n normalize_observations = False"
    agent = make_agent(make_builder("dqn", PLAIN, rate, settings))
    seen, zeros = {"observation": np.ones((32, 32, 3), "f")}, np.zeros((32, 32), "f")
    reward = zeros + 1
    reward[16, 0] = -2000
    batch = Transitions(seen, np.zeros((32, 32, 1), np.int32), reward, zeros, seen, zeros + 1)
    for call in range(40):
        metrics = agent.update(batch, call / 40).metrics
    assert metrics["dqn/q"] == pytest.approx(reward.mean(), abs=0.3)


@pytest.mark.parametrize("settings", ["", "DQN.rescale_values = True", "DQN.n_quantiles = 2"])
def test_advantage_learning_keeps_the_best_value_and_doubles_its_lead(settings):
    builder = make_builder("dqn", "DQN.normalize_rewards = False", settings)
    agent = make_agent(builder)
    seen, zeros = {"observation": np.ones((32, 32, 3), "f")}, np.zeros((32, 32), "f")
    choice = np.random.default_rng(0).integers(4, size=(32, 32, 1), dtype=np.int32)
    batch = Transitions(seen, choice, choice[..., 0].astype("f"), zeros, seen, zeros + 1)
    for call in range(30):
        agent.update(batch, call / 30)
    values = agent.actor({"observation": tf.ones([1, 3])})[0].means.numpy()
    in_rewards = unscaled(values) if builder.config.algorithm.rescale_values else values
    np.testing.assert_allclose(in_rewards, [[-3, -1, 1, 3]], atol=0.1)


def test_by_default_a_random_action_is_mostly_brief_and_sometimes_long():
    builder = make_builder("dqn")
    exploration = builder.make_exploration(builder.make_actor())
    exploration.reset(np.random.default_rng(0), 2)
    noise = exploration.draw_steps(20_000, 2)[:, 0, 0]
    lengths = np.diff(np.flatnonzero(np.diff(noise)))
    assert np.mean(lengths == 1) == pytest.approx(6 / np.pi**2, abs=0.03)
    assert lengths.max() == 100


def test_what_is_derived_is_said_and_what_is_given_is_obeyed(load):
    short = load(algorithm="dqn", total_timesteps=100_000)
    assert "buffer_size = 25000" in " ".join(short.notes)
    assert load(algorithm="dqn", total_timesteps=10**7).algorithm.buffer_size == 100_000
    dense, images = (make_builder("dqn", observation=kind).config for kind in ("box", "image_chw"))
    assert "advantage_learning = 0.5" in " ".join(dense.notes)
    assert "target_update_interval" not in " ".join(dense.notes)  # The small sizes give it.
    assert dense.policy.normalize_layers and not images.policy.normalize_layers
    assert "DQN.advantage_learning = 0.0\n" in images.to_gin()


def test_images_are_acted_on_beside_a_weight_that_acting_does_not_read():
    builder = make_builder("dqn", "DQN.priority_exponent = 0", observation="image_chw")
    actor = builder.make_actor()
    graph = policy_graph(actor, convert(actor))
    assert 0 < len(graph.constants) < len(actor.acting_variables)
    assert len(next(unrolls_of(builder, graph.weights)).choice)


def test_importance_weights_undo_the_priorities_by_default():
    probability = np.array([0.1, 1, 30])
    exponent = make_builder("dqn").config.algorithm.importance_exponent
    influence = probability * importance_weights(probability, exponent)
    np.testing.assert_allclose(influence, influence[0], rtol=1e-6)


@given(st.floats(-(2.0**30), 2.0**30, width=32))
def test_rescaling_is_the_papers_and_is_undone_in_float32(value):
    papers = np.sign(value) * (np.sqrt(abs(value) + 1) - 1) + 0.001 * value
    assert rescaled(value) == pytest.approx(papers, abs=1e-9)
    assert unscaled(rescaled(np.float32([value]))) == pytest.approx(value, rel=1e-5)


@pytest.mark.parametrize(
    ("algorithm", "settings", "observation"),
    [
        ("dqn", "DQN.gamma = 0\nDQN.exploration = 'ladder'", "box"),
        pytest.param("dqn", "DQN.gamma = 0\nDQN.n_quantiles = 3", "dict", marks=pytest.mark.slow),
        ("dqn", f"DQN.gamma = 0.5\n{MODEL}", "box"),
        (
            "sac",
            "SAC:\n gamma = 0.5\n target_entropy_share = 0.2\n normalize_rewards = False",
            "box",
        ),
    ],
)
def test_a_masked_task_is_learnt_and_exported_with_no_illegal_action(
    algorithm, settings, observation, tmp_path
):
    """The environment raises at an illegal action, in training too."""
    builder = make_builder(algorithm, settings, observation=observation, mask="info")
    agent, directory = trained(builder, 8), RunDirectory(tmp_path)
    exporter, seen = Exporter(builder.make_actor(), builder.config), observations(builder)
    exporter.export(directory.policy, weights_of(agent), {}, seen, live=agent.actor)
    env, totals = Cue(observation, mask="info"), []
    for greedy in (True, False):
        policy, total = load_exported(directory, None, greedy=greedy, seed=0), 0
        seen, info = env.reset(seed=0)
        for _ in range(300):
            seen, reward, _, _, info = env.step(policy(seen, info["action_mask"]))
            total += reward
        totals.append(total)
    assert 300 == totals[0] > totals[1] > 150


def test_epsilon_follows_its_schedule_and_explores_uniformly_among_legal_actions():
    settings = "DQN:\n exploration_initial_eps = 0.8\n exploration_final_eps = 0.2"
    builder = make_builder("dqn", settings, "DQN.exploration_fraction = 0.5", mask="info")
    agent, count = make_agent(builder), 20_000
    batch = Collector(builder).experience(weights_of(agent))
    legal = np.tile([True, False, True, True], (count, 1))
    seen = {"observation": np.ones((count, 3), "f"), ACTION_MASK: legal}
    noise = agent.actor.noise.draw(np.random.default_rng(0), count)
    for progress, epsilon in ((None, 1), (0, 0.8), (0.25, 0.5), (0.9, 0.2)):
        if progress is not None:
            assert agent.update(batch, progress).metrics["dqn/epsilon"] == pytest.approx(epsilon)
        values, _ = agent.actor(seen)
        best = np.argmax(np.where(legal[0], values.values[0], -np.inf))
        assert set(np.ravel(agent.actor.act(seen, 0 * noise).choice)) == {best}
        shares = np.bincount(np.ravel(agent.actor.act(seen, noise).choice)) / count
        expected = epsilon / 3 * legal[0] + (1 - epsilon) * np.eye(4)[best]
        np.testing.assert_allclose(shares, expected, atol=0.015)


@pytest.mark.parametrize("envs", [1, 8])
def test_every_collector_covers_the_whole_ladder(envs):
    settings = "DQN:\n exploration = 'ladder'\n ladder_eps = 0.8\n exploration_duration = 1"
    shape = f"Collection.envs_per_collector = {envs}"
    builder = make_builder("dqn", settings, shape, env="Constant", length=8)
    actor = builder.make_actor()
    actor.head.epsilon.assign([0.05])
    unrolls = unrolls_of(builder, actor.flat_weights().numpy())
    choices = np.concatenate([next(unrolls).choice[..., 0].copy() for _ in range(32)])
    is_other = choices != np.bincount(choices.flat).argmax()
    rates, ladder = is_other.mean(0) * 4 / 3, 0.8 ** np.arange(1, 9)
    np.testing.assert_allclose(rates, ladder if envs == 8 else ladder.mean(), atol=0.04)


def test_the_target_starts_as_the_actor_and_follows_it_at_its_interval():
    settings = "DQN:\n gradient_steps = 2\n updates_per_step = 1\n target_update_interval = 4"
    builder = make_builder("dqn", settings, "DQN.tau = 0.25", MODEL)
    agent = make_agent(builder)
    batch = Collector(builder).experience(weights_of(agent))
    actor, target = [], []
    for _ in range(4):
        actor.append(agent.actor.model.out.kernel.numpy())
        agent.update(batch, 0)
        target.append(agent.target.model.out.kernel.numpy())
    moved = 0.75 * actor[0] + 0.25 * actor[2]
    np.testing.assert_allclose(target, [actor[0], actor[0], moved, moved], atol=1e-6)
    np.testing.assert_array_equal(agent.target.model.table, agent.actor.model.table)


@pytest.mark.parametrize(
    ("settings", "action", "message"),
    [
        ("", "box", "needs a Discrete action space.*--algorithm=sac"),
        ("", "multi_discrete", "'multi_discrete'. Use --algorithm=ppo, or"),
        ("DQN.buffer_size = 500", "discrete", "at least 1,000"),
        ("DQN.updates_per_step = 1e-6", "discrete", "ends before the first update"),
        ("DQN.ladder_eps = 0.2", "discrete", "DQN.exploration = 'ladder'"),
        ("DQN.burn_in = 4", "discrete", "needs Policy.memory"),
        ("Policy.memory = 'gru'\nDQN.batch_size = 30", "discrete", "such as 32"),
        ("Policy.memory = 'gru'\nDQN.n_step_returns = 9", "discrete", "within a sequence"),
        ("Policy.net_arch = {'pi': [8]}", "discrete", "'qf'"),
        (f"{MODEL}\nDQN.n_quantiles = 5", "discrete", r"'q' as float32\[1, 4, 5\]"),
        ("Policy.model = 'tests.support.models:Plain'", "discrete", "a dict with 'q'"),
    ],
)
def test_what_cannot_work_is_refused(settings, action, message):
    with pytest.raises(SettingsError, match=message):
        make_builder("dqn", settings, action=action).make_actor()


@pytest.mark.parametrize(
    ("bindings", "observation"),
    [
        ("normalize_observations = True\n learning_rate_schedule = 'linear'\n tau = 0.5", "box"),
        ("normalize_observations = True\n n_quantiles = 3\n rescale_values = True", "box_matrix"),
    ],
)
def test_the_compiled_update_equals_the_plain_one(bindings, observation):
    bindings = f"DQN:\n gradient_steps = 4\n target_update_interval = 16\n {bindings}"
    builders = [
        make_builder("dqn", bindings, f"Run.xla = {xla}", mask="info", observation=observation)
        for xla in (None, False)
    ]
    agents = [make_agent(builder) for builder in builders]
    experience = Collector(builders[0]).experience(weights_of(agents[0]))
    for progress in (0.0, 0.05, 0.5):
        compiled, plain = (agent.update(experience, progress) for agent in agents)
        np.testing.assert_allclose(compiled.weights, plain.weights, atol=1e-4)
        assert compiled.metrics == pytest.approx(plain.metrics, rel=1e-3)
        np.testing.assert_allclose(*(agent.last_feedback() for agent in agents), atol=1e-3)
    assert [bool(a._graph.function_def.attr["_XlaMustCompile"].b) for a in agents] == [True, False]


@pytest.mark.parametrize("kind", ["schedule", "ladder"])
def test_a_draw_is_kept_for_the_stated_time_and_explores_as_often(kind):
    def draws(duration):
        settings = f"DQN:\n exploration = {kind!r}\n exploration_duration = {duration}"
        builder = make_builder("dqn", settings)
        exploration = builder.make_exploration(builder.make_actor())
        exploration.reset(np.random.default_rng(0), 64)
        return exploration.draw_steps(2000, 64)

    extended, plain = draws(10), draws(1)
    assert (extended[1:] != extended[:-1]).any(2).mean() == pytest.approx(0.1, abs=0.005)
    assert (extended[..., -1] < 0).mean() == pytest.approx((plain[..., -1] < 0).mean(), abs=0.015)
