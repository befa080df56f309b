"""Priorities on a real server: the collector's, the learner's, and the saved ones."""

import itertools
import statistics

import numpy as np
import pytest
import tensorflow as tf

from distributed.algorithms.in_process import unweighted
from distributed.experience.blocks import BLOCKS
from distributed.experience.messages import block_priorities, blocks_as_arrays
from distributed.transport.tables import Table
from tests.support.cluster import wait_for
from tests.support.in_process import make_agent, make_builder, weights_of
from tests.support.q_learning import dataset_on, replay_with, unrolls_of
from tests.support.table_servers import table_servers

PRIORITIES = np.array([1.0, 4.0, 16.0, 64.0])
SETTINGS = "DQN:\n priority_exponent = 0.5\n importance_exponent = 1\n pool_size = 2048"
TABLE = Table(BLOCKS, "prioritized", 10_000, priority_exponent=0.5)


@pytest.fixture(scope="module")
def serve():
    with table_servers() as function:
        yield function


def numbered_blocks(builder):
    """Each block's rewards are its number, and its choices count its transitions."""
    form = builder.make_replay_rows()
    rows = np.zeros((len(PRIORITIES), 8), form.format.row)
    rows["reward"], rows["choice"] = np.arange(len(rows))[:, None], np.arange(8)[:, None]
    return [form.format.pack(block) for block in rows]


def shares_of(batches):
    """Returns each block's share of the samples, and its share of their weights."""
    numbers = np.concatenate([each.reward for each in batches]).astype(int).ravel()
    weights = np.concatenate([each.weight for each in batches]).ravel()
    return np.bincount(numbers) / len(numbers), np.bincount(numbers, weights) / weights.sum()


def assert_follows(priorities, next_batch):
    sampled, weighted = shares_of([next_batch() for _ in range(50)])
    np.testing.assert_allclose(sampled, np.sqrt(priorities) / np.sqrt(priorities).sum(), atol=0.02)
    np.testing.assert_allclose(weighted, 1 / len(priorities), atol=0.04)


def give_errors_until_followed(priorities, dataset, next_batch):
    """Only one transition of each block has an error, and the shuffle buffer splits the blocks."""

    def is_followed():
        batch = next_batch()
        own = priorities[batch.reward.astype(int)]
        dataset.take_feedback(own * (batch.choice[..., 0] == 5) / (0.9 + 0.1 / 8))
        return np.allclose(batch.weight, np.sqrt(priorities.min() / own))

    wait_for("weights that undo the new priorities", is_followed)


def test_samples_follow_the_priorities_and_the_weights_undo_them(serve, tmp_path):
    builder = make_builder("dqn", SETTINGS)
    items = zip(itertools.repeat(BLOCKS), numbered_blocks(builder), PRIORITIES)
    with replay_with(serve, TABLE, items) as replay:
        dataset, next_batch = dataset_on(builder, replay, tmp_path)
        assert_follows(PRIORITIES, next_batch)
        give_errors_until_followed(PRIORITIES[::-1], dataset, next_batch)
        assert_follows(PRIORITIES[::-1], next_batch)


def test_priorities_are_saved_with_the_replay_and_one_without_them_opens(serve, tmp_path):
    builder = make_builder("dqn", SETTINGS, "DQN.learning_starts = 16")
    blocks = numbered_blocks(builder)
    with replay_with(serve, TABLE, [(BLOCKS, block) for block in blocks]) as replay:
        dataset, next_batch = dataset_on(builder, replay, tmp_path, {}, [blocks_as_arrays(blocks)])
        give_errors_until_followed(PRIORITIES, dataset, next_batch)
        saved = dataset.save() | {"owed": 0}
        dataset.commit()
        # The checkpoints of these two fail, as on a full disk, and leave the first one's files.
        dataset._save_blocks(blocks_as_arrays(blocks[:1] * builder.config.algorithm.buffer_blocks))
        dataset.save()
        dataset.save()
    assert len(list(tmp_path.glob("*.priorities"))) == 2

    # The two newest blocks go to the new server, and the learner keeps the others.
    with replay_with(serve, TABLE, []) as replay:
        dataset, next_batch = dataset_on(builder, replay, tmp_path, saved)
        for _ in range(20):
            next_batch()
        assert_follows(PRIORITIES, next_batch)
        give_errors_until_followed(PRIORITIES[::-1], dataset, next_batch)
    del saved["priorities"]
    with replay_with(serve, TABLE, []) as replay:
        assert_follows(np.ones(4), dataset_on(builder, replay, tmp_path, saved)[1])


def test_a_collectors_priorities_are_the_errors_that_the_learner_finds():
    shape = "Collection.envs_per_collector = 1\nCollection.unroll_length = 20"
    builder = make_builder("dqn", shape, "DQN.rescale_values = True", mask="info")
    agent, form, pack = make_agent(builder), builder.make_replay_rows(), builder.make_packer()
    agent.actor.head.return_size.assign([7.0])
    agent.target.load_flat_weights(weights_of(agent))
    unrolls = itertools.islice(unrolls_of(builder, weights_of(agent)), 4)
    _, blocks, priorities = zip(
        *(item for each in unrolls for item in pack(each).items), strict=True
    )
    batch = tf.nest.map_structure(
        lambda x: tf.constant(x[0]), unweighted(form, form.samples(blocks)[None])
    )
    errors = agent.q_loss(batch._replace(reward=batch.reward / 7))[1]["dqn/td_error"]
    errors = errors.numpy().reshape(10, 8)
    np.testing.assert_allclose(priorities, block_priorities(errors, 0.9), atol=1e-5)


def test_priorities_find_a_rare_reward_in_fewer_updates(serve, tmp_path):
    settings = (
        "DQN:\n batch_size = 8\n block_length = 2\n gradient_steps = 16\n pool_size = 0\n"
        " gamma = 0.9\n n_step_returns = 1\n target_update_interval = 1\n learning_rate = 0.003\n"
        " advantage_learning = 0\n normalize_rewards = False\n exploration_duration = 1"
    )
    calls, places = {0: [], 0.6: []}, np.arange(10, dtype=np.int32)
    # The server's sampling has no seed, and two runs of one kind can differ tenfold.
    for exponent in (0, 0.6) * 8:
        bindings = (
            settings,
            "DQN.importance_exponent = 0.4",  # A full correction leaves too small a gain to test.
            f"DQN.priority_exponent = {exponent}",
            "Collection.unroll_length = 750",
        )
        builder = make_builder("dqn", *bindings, env="tests.support.q_learning:Chain", length=10)
        agent = make_agent(builder)
        unroll = next(unrolls_of(builder, weights_of(agent)))
        assert 0 < unroll.reward.mean() < 0.001
        table = Table(BLOCKS, "prioritized", 10_000, priority_exponent=exponent)
        with replay_with(serve, table, builder.make_packer()(unroll).items) as replay:
            dataset, next_batch = dataset_on(builder, replay, tmp_path)
            calls[exponent].append(0)
            for _ in range(1000):
                calls[exponent][-1] += 1
                agent.update(next_batch(), 0)
                dataset.take_feedback(agent.last_feedback())
                values = agent.actor.call({"observation": places})[0].of(places[:, None] % 2)
                if np.allclose(values, 0.9 ** places[::-1], atol=0.15):
                    break
    assert statistics.geometric_mean(calls[0.6]) < statistics.geometric_mean(calls[0])
