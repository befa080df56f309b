"""Replay through a real table: priorities, and blocks of masked, discrete actions."""

import contextlib
import dataclasses
from types import SimpleNamespace

import numpy as np
import pytest

from distributed.algorithms.datasets import Supply
from distributed.algorithms.in_process import Collector, unweighted
from distributed.config.errors import SettingsError
from distributed.envs.spec.fields import ACTION_MASK, EnvSpec, Field
from distributed.experience.blocks import BLOCKS
from distributed.experience.replay_rows import TransitionRows
from distributed.experience.unroll import ChoiceSpec
from distributed.reporting.records.counters import Counters
from distributed.transport.addresses import Address
from distributed.transport.connection import Connection
from distributed.transport.items import Weights
from distributed.transport.tables import Table, replay_tables
from tests.support.cluster import TIMEOUT_S, wait_for
from tests.support.in_process import make_agent, make_builder, weights_of
from tests.support.table_servers import table_servers
from tests.support.unrolls import NUMBERED, unroll_of

PRIORITIES = ("SAC.priority_exponent = 1", "SAC.importance_exponent = 1", "SAC.pool_size = 1024")


def test_blocks_with_large_errors_are_sampled_more_and_weighted_less(tmp_path):
    builder = make_builder("sac", *PRIORITIES, action="box")
    form = builder.make_replay_rows()
    with table_servers() as serve:
        port = serve([*replay_tables([], 1, 0), Table(BLOCKS, "prioritized", 10)])
        replay = Connection("test", "replay", Address("127.0.0.1", port, "--port"), TIMEOUT_S)
        with contextlib.closing(replay):
            replay.wait_until_answering()
            writer = replay.writer()
            for reward in (1, 9):
                block = np.zeros(8, form.format.row)
                block["reward"] = reward
                writer.put(BLOCKS, form.format.pack(block))
            assert writer.flush(TIMEOUT_S)
            inbox = SimpleNamespace(take=lambda _: [], request=lambda *_: None)
            supply = Supply(inbox, replay, Counters(), tmp_path, {}, lambda x: x)
            dataset = builder.make_dataset(supply)

            def follows_the_errors():
                batch = dataset.next(Weights("1", 0, None), TIMEOUT_S).experience
                dataset.take_feedback(batch.reward)
                return np.allclose(batch.weight, 1 / batch.reward, rtol=0.01) and batch

            batch = wait_for("weights that undo the priorities", follows_the_errors)
            assert (batch.reward == 9).mean() == pytest.approx(0.9, abs=0.12)
            with pytest.raises(SettingsError, match="feedback"):
                dataset.take_feedback(())


def test_sac_gives_each_transitions_error_as_feedback_and_heeds_weights():
    builder = make_builder("sac", *PRIORITIES, "SAC.normalize_rewards = False", action="box")
    agent = make_agent(builder)
    batch = Collector(builder).experience(weights_of(agent))
    batch.reward[3, 5], batch.weight[3, 5] = 1000, 0
    _, metrics = agent.update(batch, 0)
    assert agent.last_feedback().shape == batch.reward.shape
    assert agent.last_feedback()[3, 5] == pytest.approx(1000, abs=20)
    assert metrics["loss/critic"] < 20


def test_a_block_carries_discrete_choices_and_both_masks():
    spec = EnvSpec(NUMBERED.observation, Field("action", "discrete", (), "int64", (0,), (2,)), True)
    unroll, form = unroll_of(4, 1), TransitionRows(spec, ChoiceSpec.of(spec.action), 4, 1, 1)
    masks, choice = np.eye(3, dtype=bool)[[0, 1, 2, 0, 1]], np.int32([0, 1, 2, 0])
    unroll.observation[ACTION_MASK] = masks
    unroll = dataclasses.replace(unroll, choice=choice.reshape(4, 1, 1))
    batch = unweighted(form, form.samples(form.blocks(unroll)[0])[None])
    np.testing.assert_array_equal(batch.choice.reshape(-1), choice, strict=True)
    np.testing.assert_array_equal(batch.observation[ACTION_MASK][0], masks[:-1])
    np.testing.assert_array_equal(batch.next_observation[ACTION_MASK][0], masks[1:])
