"""DQN with memory: its sequences, its returns, and a task that needs memory."""

import dataclasses
import itertools

import numpy as np
import pytest
import tensorflow as tf

from distributed.algorithms.devices.replicas import gathered
from distributed.algorithms.dqn.targets import BEST_VALUE, CHOSEN_VALUE, rescaled
from distributed.algorithms.in_process import unweighted
from distributed.collection.exported import load_exported
from distributed.policy.export.exporter import Exporter
from distributed.storage.directory import RunDirectory
from tests.support.in_process import make_agent, make_builder, observations, weights_of
from tests.support.q_learning import Recall, unrolls_of

RECALL = "tests.support.q_learning:Recall"
SMALL = "Policy.memory_size = 16\nDQN.burn_in = 3"


@pytest.mark.parametrize(
    ("memory", "ending"),
    [
        ("Policy.memory = 'lstm'", "terminated"),
        ("Policy.memory = 'gru'\nPolicy.memory_inputs = ['action', 'reward']", "truncated"),
    ],
)
def test_the_learner_finds_the_values_and_errors_that_the_collector_had(memory, ending):
    """Sequences cross unrolls and episodes, and most start from a state that was burnt in."""
    shape = "Collection.envs_per_collector = 1\nCollection.unroll_length = 13"
    builder = make_builder("dqn", SMALL, memory, shape, env=RECALL, length=7, ending=ending)
    agent, form, pack = make_agent(builder), builder.make_replay_rows(), builder.make_packer()
    agent.target.load_flat_weights(weights_of(agent))
    blocks, chosen, errors = [], [], []
    for unroll in itertools.islice(unrolls_of(builder, weights_of(agent)), 8):
        blocks += [item[1] for item in pack(unroll).items]
        chosen += unroll.extras[CHOSEN_VALUE][:, 0].tolist()
        errors += builder.estimate_errors(unroll)[:, 0].tolist()
        assert (unroll.extras[BEST_VALUE] >= unroll.extras[CHOSEN_VALUE]).all()
    batch = gathered(unweighted(form, form.samples(blocks)[None]), 0)
    assert len(blocks) == 13
    np.testing.assert_array_equal(batch.restart, batch.first)
    assert np.count_nonzero(np.abs(batch.state).sum(2)) <= len(blocks)

    _, rows = tf.function(agent.q_loss, autograph=False)(batch)
    np.testing.assert_allclose(rows["dqn/q"], chosen, atol=1e-5)
    # Each side shortens its sums where its own stretch of steps ends.
    step = np.arange(len(chosen))
    is_whole = (step % 13 < 10) & (step % 8 < 6) & ((step % 7 < 4) | (ending == "terminated"))
    np.testing.assert_allclose(
        rows["dqn/td_error"][is_whole], np.array(errors)[is_whole], atol=1e-5
    )


def test_a_step_that_does_not_follow_the_last_starts_from_its_own_stored_state():
    builder = make_builder("dqn", SMALL, "Policy.memory = 'gru'", env=RECALL, length=50)
    agent, form, pack = make_agent(builder), builder.make_replay_rows(), builder.make_packer()
    blocks, chosen = [], []
    # As if another environment had taken each column over, and some steps were lost.
    for unroll in itertools.islice(unrolls_of(builder, weights_of(agent)), 0, 4, 2):
        unroll.valid[20:28] = False
        blocks += [item[1] for item in pack(unroll).items]
        chosen += unroll.extras[CHOSEN_VALUE].T[unroll.valid.T].tolist()
    batch = gathered(unweighted(form, form.samples(blocks)[None]), 0)
    np.testing.assert_allclose(agent.q_loss(batch)[1]["dqn/q"], chosen, atol=1e-5)


@pytest.mark.parametrize(("next_env", "restarts"), [(0, 1), (1, 2)])
def test_another_environments_step_does_not_follow_even_with_the_awaited_state(next_env, restarts):
    shape = "Collection.envs_per_collector = 1\nCollection.unroll_length = 16\nDQN.burn_in = 0"
    builder = make_builder("dqn", SMALL, "Policy.memory = 'gru'", shape, env=RECALL, length=50)
    pack, blocks = builder.make_packer(), []
    unrolls = unrolls_of(builder, weights_of(make_agent(builder)))
    for env, unroll in zip((0, next_env), unrolls, strict=False):
        marks = {"env": np.full((16, 1), env), "cut": np.zeros((16, 1), bool)}
        blocks += [item[1] for item in pack(dataclasses.replace(unroll, **marks)).items]
    assert builder.make_replay_rows().format.unpack(blocks)["restart"].sum() == restarts


@pytest.mark.parametrize(("ending", "share_wrong"), [("truncated", 0), ("terminated", 3 / 4)])
def test_a_time_limit_is_bootstrapped_through(ending, share_wrong):
    """An endless reward of 1 is worth 5, so that value errs only within 3 steps of a real end."""
    settings = "Policy.memory = 'gru'\nDQN.gamma = 0.8\nDQN.n_quantiles = 2"
    settings += "\nDQN.rescale_values = True"
    builder = make_builder("dqn", SMALL, settings, env="Constant", ending=ending, length=4)
    agent, form = make_agent(builder), builder.make_replay_rows()
    for variable in agent.actor.trainable_variables:
        variable.assign(tf.fill(variable.shape, rescaled(5.0) * (variable.shape.rank == 1)))
    agent.target.load_flat_weights(weights_of(agent))
    shipment = builder.make_packer()(next(unrolls_of(builder, weights_of(agent))))
    blocks = form.samples([item[1] for item in shipment.items])
    _, rows = agent.q_loss(gathered(unweighted(form, blocks[None]), 0))
    assert np.mean(np.abs(rows["dqn/td_error"]) > 1e-3) == pytest.approx(share_wrong)


def test_a_task_that_needs_memory_is_learnt_and_exported(tmp_path):
    builder = make_builder("dqn", SMALL, "Policy.memory = 'lstm'", env=RECALL)
    (agent, _), directory = _trained(builder, 20), RunDirectory(tmp_path)
    seen = observations(builder)
    Exporter(builder.make_actor(), builder.config).export(
        directory.policy, weights_of(agent), {}, seen, live=agent.actor
    )
    policy, env, total = load_exported(directory, None, greedy=True), Recall(), 0
    for seed in range(20):
        policy.reset()
        seen, _ = env.reset(seed=seed)
        for _ in range(5):
            seen, reward, *_ = env.step(policy(seen))
            total += reward
    assert total == 20


def _trained(builder, calls):
    """Trains on one unroll of random play."""
    agent, form, random = make_agent(builder), builder.make_replay_rows(), np.random.default_rng(0)
    shipment = builder.make_packer()(next(unrolls_of(builder, weights_of(agent))))
    replay = form.samples([item[1] for item in shipment.items])
    for _ in range(calls):
        _, metrics = agent.update(unweighted(form, random.choice(replay, (32, 4))), 0)
    return agent, metrics
