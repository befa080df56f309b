"""TF-Agents' own agents, with the real collector and learner parts and no servers."""

import numpy as np
import pytest
import tensorflow as tf

from distributed.algorithms.builder import builder_class
from distributed.algorithms.fitting import fit
from distributed.algorithms.in_process import Collector
from distributed.algorithms.rollout import Rollout
from distributed.collection.exported import is_intact, load_exported
from distributed.collection.inference import initial_state
from distributed.config.errors import SettingsError
from distributed.config.gin.gin_state import isolated_user_gin
from distributed.config.gin.loading import Sources, load_config
from distributed.envs.batches.local import LocalBatch
from distributed.experience.tf_agents_layout import as_trajectories
from distributed.experience.unroll import Unroll
from distributed.policy.export.exporter import Exporter
from distributed.storage.directory import RunDirectory
from distributed.storage.operative_config import agent_binding_warnings
from tests.support.in_process import make_agent, observations, weights_of
from tests.support.known_answers import Cue

FIRST, MID, LAST = 0, 1, 2
MODULE = "tests.support.stock_agents"
ON_POLICY = "TFAgents.n_steps = 128"
OFF_POLICY = """
TFAgents.on_policy = False
TFAgents.batch_size = 32
TFAgents.block_length = 8
Collection.unroll_length = 16
"""
THREE_STEPS = f"import {MODULE}\nDqnAgent.n_step_update = 2"


def make_builder(agent, *bindings, env="Cue", **env_kwargs):
    """`agent` names a function of `stock_agents`, alone or with its keyword arguments."""
    name, kwargs = (agent, {}) if isinstance(agent, str) else agent
    common = [
        "Collection.collectors = 1",
        "Collection.envs_per_collector = 8",
        f"TFAgents.agent = ('{MODULE}:{name}', {kwargs})",
    ]
    env_id = f"tests.support.known_answers:{env}"
    flags = {"algorithm": "tf_agents", "env": env_id, "env_kwargs": env_kwargs}
    config = load_config(Sources([], [*common, *bindings], flags))
    return builder_class(config)(*fit(config, LocalBatch(config.env, 1).spec))


def train(agent, collector, calls):
    for _ in range(calls):
        experience = collector.experience(weights_of(agent))
        _, metrics = agent.update(experience, 0.0)
    return experience, metrics


def mean_reward(policy, **env_kwargs):
    env, total = Cue(length=50, **env_kwargs), 0.0
    seen, info = env.reset(seed=0)
    for _ in range(50):
        seen, reward, _, _, info = env.step(policy(seen, info.get("action_mask")))
        total += reward
    return total / 50


@pytest.mark.parametrize(
    ("agent", "bindings", "env_kwargs", "train_steps"),
    [
        ("ppo", f"{ON_POLICY}\nTFAgents.n_epochs = 4", {}, 4),
        (("dqn", {"masked": True}), OFF_POLICY, {"mask": "info"}, 32),
        ("td3", OFF_POLICY, {"action": "box"}, 32),
    ],
    ids=["ppo", "dqn", "td3"],
)
def test_an_agent_learns_and_its_export_plays(tmp_path, agent, bindings, env_kwargs, train_steps):
    builder, directory = make_builder(agent, bindings, **env_kwargs), RunDirectory(tmp_path)
    learner = make_agent(builder)
    before = int(learner.made.agent.train_step_counter)
    _, metrics = train(learner, Collector(builder), 25)
    assert metrics["tf_agents/train_step"] == before + 25 * train_steps

    seen = observations(builder)
    Exporter(builder.make_actor(), builder.config).export(
        directory.policy, weights_of(learner), {}, seen, learner.actor
    )
    assert (directory.policy / "policy.onnx").exists()
    assert is_intact(directory.policy)
    assert mean_reward(load_exported(directory, "final", greedy=True), **env_kwargs) > 0.95
    with pytest.raises(SettingsError, match="no sampling form"):
        load_exported(directory, "final", greedy=False)


def test_ppo_learns_box_actions_from_minibatches_and_gets_its_own_policy_info():
    sizes = ON_POLICY, "TFAgents.n_epochs = 4", "TFAgents.batch_size = 48"
    builder = make_builder(("ppo", {"minibatches": True}), *sizes, action="box")
    learner, collector = make_agent(builder), Collector(builder)
    _, metrics = train(learner, collector, 25)
    assert metrics["tf_agents/train_step"] == 25 * 4 * 3
    rollout = collector.experience(weights_of(learner))
    assert rollout.reward.mean() > 0.9

    stock = learner.made.agent
    assert stock._observation_normalizer.variables[0].numpy() == pytest.approx(25 * 128)
    given = learner.trajectories(rollout.observation, as_trajectories(rollout))
    values, _ = stock.collect_policy.apply_value_network(given.observation, given.step_type)
    np.testing.assert_allclose(given.policy_info["value_prediction"], values, atol=1e-4)


def test_a_time_limit_is_bootstrapped_and_a_true_ending_is_not():
    for ending, value in (("truncated", 2.0), ("terminated", 1.0)):
        builder = make_builder("dqn", OFF_POLICY, env="Constant", ending=ending, length=1)
        learner = make_agent(builder)
        train(learner, Collector(builder), 12)
        q_values, _ = learner.made.agent._q_network(tf.ones([1, 1]))
        np.testing.assert_allclose(q_values, value, atol=0.1)


def test_a_schedules_step_counter_reaches_the_collector_exactly():
    step = 2**40 + 1
    builder = make_builder(("dqn", {"decay_steps": step}), OFF_POLICY, env="Constant")
    source, actor = builder.make_actor(), builder.make_actor()
    blank = {"observation": np.ones((200, 1), np.float32)}, *initial_state(actor, 200), None
    assert len(np.unique(actor.step(*blank).action)) == 4

    source.made.agent.train_step_counter.assign(step)
    actor.load_flat_weights(source.flat_weights().numpy())
    assert int(actor.made.agent.train_step_counter) == step
    assert len(np.unique(actor.step(*blank).action)) == 1


def test_optimiser_slots_are_restored_to_their_own_weights(tmp_path):
    builder, prefix = make_builder("td3", OFF_POLICY, action="box"), str(tmp_path / "variables")
    first, second = make_agent(builder), make_agent(builder, seed=1)
    train(first, Collector(builder), 1)
    first.save(prefix)
    second.restore(prefix, everything=True)

    def momentums(stock):
        adam = stock._critic_optimizer
        weights = [*stock._critic_network_1.weights, *stock._critic_network_2.weights]
        slots = [adam._momentums[adam._index_dict[adam._var_key(each)]] for each in weights]
        return np.concatenate([np.ravel(slot) for slot in slots])

    assert momentums(first.made.agent).any()
    np.testing.assert_array_equal(momentums(second.made.agent), momentums(first.made.agent))


def test_a_restored_agent_goes_on_exactly_and_init_from_takes_only_weights(tmp_path):
    builder, prefix = make_builder("dqn", OFF_POLICY), str(tmp_path / "variables")
    first = make_agent(builder)
    experience, _ = train(first, Collector(builder), 2)
    first.save(prefix)

    second = make_agent(builder, seed=1)
    second.restore(prefix, everything=False)
    assert int(second.made.agent.train_step_counter) == 0
    np.testing.assert_array_equal(weights_of(second)[:-4], weights_of(first)[:-4])

    # The next update depends on Adam's slots, the target network and its period's counter.
    second.restore(prefix, everything=True)
    ours, theirs = first.update(experience, 0.0), second.update(experience, 0.0)
    np.testing.assert_array_equal(theirs.weights, ours.weights)
    assert theirs.metrics == ours.metrics
    assert theirs.metrics["tf_agents/train_step"] == 96


def unroll_of(*envs, start=0):
    """A step is '.', 'F' (first), 'T' (terminates), 'L' (time limit) or 'x' (lost or idle).

    Observation 10 * env + t leads to reward and action `t + 1`. A time limit shows 99.
    """
    marks = np.array([list(env) for env in envs]).T
    length, width = marks.shape
    times = start + np.arange(length + 1)[:, None] + np.zeros(width, int)
    table = np.append(times + 10 * np.arange(width), [99] * (marks == "L").sum())
    return Unroll(
        {"observation": table.astype(np.float32)[:, None]},
        times[1:, :, None].astype(np.int32),
        np.zeros(marks.shape, np.float32),
        times[1:].astype(np.float32),
        marks == "T",
        marks == "L",
        marks != "x",
        {"first": marks == "F"},
    )


def test_sequences_have_boundaries_and_leave_out_lost_and_idle_steps():
    rollout = Rollout.of([unroll_of("FTFL", "..Tx", "xxF.", "xxxx")])
    steps = as_trajectories(rollout)
    seen = rollout.observation["observation"][steps.observation, 0]
    assert seen[:3].tolist() == [
        [0, 1, 2, 2, 3, 99],
        [10, 10, 10, 11, 12, 13],
        [20, 20, 20, 22, 23, 24],
    ]
    assert steps.step_type.tolist() == [
        [FIRST, MID, LAST, FIRST, MID, LAST],
        [LAST, LAST, MID, MID, MID, LAST],
        [LAST, LAST, LAST, FIRST, MID, MID],
        [LAST] * 6,
    ]
    assert steps.next_step_type[:3].tolist() == [
        [MID, LAST, FIRST, MID, LAST, FIRST],
        [FIRST, FIRST, MID, MID, LAST, FIRST],
        [FIRST, FIRST, FIRST, MID, MID, MID],
    ]
    rewards = [[1, 2, 0, 3, 4, 0], [0, 0, 1, 2, 3, 0], [0, 0, 0, 3, 4, 0], [0] * 6]
    assert steps.reward.tolist() == rewards
    assert steps.discount[:3].tolist() == [[1, 0, 1, 1, 1, 1], [1, 1, 1, 1, 0, 1], [1] * 6]
    np.testing.assert_array_equal(steps.is_taken, steps.reward > 0)
    np.testing.assert_array_equal(steps.choice[..., 0] * steps.is_taken, rewards)


def windows_of(*unrolls, bindings=""):
    builder = make_builder("dqn", OFF_POLICY, bindings, env="Constant")
    with isolated_user_gin(builder.config.user_gin):
        form = builder.make_replay_rows()
    made = [unroll_of(marks, start=3 * index) for index, marks in enumerate(unrolls)]
    return form, form.minibatches(np.concatenate([form.rows(u) for u in made]), None)


def test_windows_span_unrolls_and_never_start_at_a_boundary():
    # The step from observation 8 has no window: its episode was lost before the next action.
    _, steps = windows_of("F..", "TFL", "F..", "xFT")
    pairs = [[0, 1], [1, 2], [2, 3], [3, 4], [4, 5], [5, 99], [6, 7], [7, 8], [10, 11], [11, 12]]
    assert steps.observation["observation"][..., 0].tolist() == pairs
    assert steps.reward[:, 0].tolist() == [1, 2, 3, 4, 5, 6, 7, 8, 11, 12]
    assert steps.discount[:, 0].tolist() == [1, 1, 1, 0, 1, 1, 1, 1, 1, 0]
    assert steps.next_step_type[:, 0].tolist() == steps.step_type[:, 1].tolist()
    assert steps.choice[2, :, 0].tolist() == [3, 4]


def test_a_longer_window_crosses_a_true_ending_but_not_a_time_limit():
    form, steps = windows_of("F.T", "F.L", "F..", bindings=THREE_STEPS)
    windows = [[0, 1, 2], [1, 2, 3], [2, 3, 3], [3, 4, 5], [4, 5, 99], [6, 7, 8]]
    assert steps.observation["observation"][..., 0].tolist() == windows

    other, _ = windows_of("F..")
    with pytest.raises(SettingsError, match="another train_sequence_length"):
        form.samples([other.format.pack(np.zeros(8, other.format.row))])


def test_windows_of_images_survive_packing():
    builder = make_builder("dqn", OFF_POLICY, THREE_STEPS, observation="image_hwc")
    with isolated_user_gin(builder.config.user_gin):
        form = builder.make_replay_rows()
    rows = np.zeros(8, form.format.row)
    rows["leaf_0"] = np.random.default_rng(0).integers(256, size=(8, 3, 36, 36, 3))
    np.testing.assert_array_equal(form.samples([form.format.pack(rows)]), rows)


def test_bindings_of_a_stock_agent_are_not_warned_of():
    builder = make_builder("ppo", f"import {MODULE}", "PPOClipAgent.use_gae = True")
    assert agent_binding_warnings(builder.config) == []


@pytest.mark.parametrize(
    ("agent", "bindings", "env_kwargs", "cause"),
    [
        ("ppo", "TFAgents.agent = None", {}, "needs TFAgents.agent"),
        ("absent", "", {}, "absent"),
        ("failing", "", {}, "failed on the specs.*KeyError: 'no such layer'"),
        ("no_agent", "", {}, "must return a TFAgent"),
        ("dqn", OFF_POLICY, {"action": "box"}, "failed on the specs"),
        ("for_other_actions", OFF_POLICY, {}, "does not fit the environment: its action"),
        ("for_other_observations", OFF_POLICY, {}, "does not fit the environment: its observ"),
        ("recurrent", OFF_POLICY, {}, "recurrent policy"),
        ("deaf_to_masks", OFF_POLICY, {"mask": "info"}, "mask forbids"),
        ("without_optimizer", "", {}, "cannot train.*Optimizer is undefined"),
        ("dqn", "", {}, "Bind TFAgents.on_policy = False"),
        ("ppo", OFF_POLICY, {}, "no train_sequence_length"),
        ("ppo", "TFAgents.batch_size = 32", {}, "needs whole sequences"),
        ("ppo", "TFAgents.batch_size = 4096", {}, "more than the 2,048 steps"),
        ("ppo", "TFAgents.buffer_size = 5", {}, "buffer_size has no effect"),
        ("dqn", f"{OFF_POLICY}\nTFAgents.n_steps = 5", {}, "n_steps has no effect"),
        ("ppo", "TFAgents.gamma = 0.9", {}, "no setting TFAgents.gamma"),
        ("ppo", "Policy.net_arch = [8]", {}, "Policy.net_arch has no effect"),
        ("ppo", "Run.deterministic = True", {}, "Run.deterministic"),
        ("ppo", "Run.xla = True", {}, "does not work with Run.xla"),
        ("ppo", "Evaluation.greedy = False", {}, "Evaluation.greedy"),
    ],
)
def test_what_cannot_work_is_refused_before_training(agent, bindings, env_kwargs, cause):
    with pytest.raises(SettingsError, match=f"(?s){cause}"):
        make_agent(make_builder(agent, bindings, **env_kwargs))


@pytest.mark.parametrize(
    ("agent", "binding"), [("reinforce", ""), ("ppo", "Collection.whole_episodes = True")]
)
def test_an_agent_that_needs_whole_episodes_gets_them_however_long(agent, binding):
    builder = make_builder(agent, ON_POLICY, binding, length=40)
    assert builder.config.unroll_length < 40
    learner, collector = make_agent(builder), Collector(builder)
    start = weights_of(learner)
    for _ in range(3):
        rollout, _ = train(learner, collector, 1)
        assert rollout.valid.sum() == 40 * rollout.terminated.sum() > 0
        assert (weights_of(learner) != start).any()
        start = weights_of(learner)


@pytest.mark.parametrize("legacy", [False, True])
def test_a_resume_takes_a_new_learning_rate_and_keeps_the_optimisers_state(tmp_path, legacy):
    builder = make_builder(("reinforce", {"legacy": legacy}), ON_POLICY)
    first, collector = make_agent(builder), Collector(builder)
    train(first, collector, 2)
    first.save(f"{tmp_path}/variables")
    resumed = make_agent(make_builder(("reinforce", {"legacy": legacy, "rate": 0.0}), ON_POLICY))
    resumed.restore(f"{tmp_path}/variables", everything=True)
    train(resumed, collector, 1)
    np.testing.assert_array_equal(weights_of(resumed), weights_of(first))
    assert resumed.made.agent._optimizer.iterations.numpy() == 3
