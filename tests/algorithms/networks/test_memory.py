"""The recurrent core: its gradients, and that the learner replays what the collector saw."""

import functools

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from distributed.algorithms.ppo.actor_critic import flatten_time
from distributed.algorithms.rollout import Rollout
from distributed.collection.closing import AfterSteps
from distributed.collection.seated import TrainedPolicy
from distributed.config.settings.shared import Env
from distributed.envs.batches.batch import Step
from distributed.envs.batches.local import LocalBatch
from distributed.envs.batches.wrappers import for_policy
from distributed.policy.export.graphs import make_runner
from distributed.policy.networks.memory import Memory
from distributed.policy.networks.recurrent_cells import GRU, LSTM
from distributed.reporting.records.counters import Timers
from tests.support.in_process import make_agent, make_builder, random_weights
from tests.support.unrolls import RandomOrder, unroller_of


@pytest.mark.parametrize(("cell", "length"), [(GRU(), 5), (LSTM(), 5), (GRU(), 66), (LSTM(), 66)])
def test_the_written_gradients_equal_tensorflows_own(cell, length):
    random, width = np.random.default_rng(0), 3

    def normal(*shape):
        return tf.constant(random.normal(size=shape), tf.float32)

    inputs, kernel = normal(length, 2, cell.gates * width), normal(width, cell.gates * width) / 2
    stored, weights = ([normal(length, 2, width) for _ in range(cell.parts)] for _ in range(2))
    kept = np.float32(random.random((length, 2, 1)) < 0.8)
    kept[0] = 0

    def step_by_step(inputs, stored, kept, kernel):
        states = [[part[0] for part in stored]]
        for t in range(length):
            state = [
                tf.where(kept[t] > 0, a, b[t]) for a, b in zip(states[-1], stored, strict=True)
            ]
            states.append(cell.step(inputs[t], state, kernel))
        return [tf.stack(part) for part in zip(*states[1:], strict=True)]

    results = []
    for scan in (cell.scan, step_by_step):
        with tf.GradientTape() as tape:
            tape.watch([inputs, kernel])
            states = scan(inputs, stored, kept, kernel)
            loss = tf.reduce_sum(tf.multiply(states, weights))
        results.append([*states, *tape.gradient(loss, [inputs, kernel])])
    for ours, theirs in zip(*results, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=2e-5)


@functools.cache
def parts(memory):
    """A policy far from uniform, its collector's form, and the learner's first pass as a graph."""
    builder = make_builder(
        "ppo",
        f"Policy:\n memory = {memory!r}\n memory_size = 8\n memory_inputs = ['action', 'reward']",
        "PPO:\n n_steps = 24\n batch_size = 12\n sequence_length = 4\n gamma = 0.9",
        "Collection.envs_per_collector = 4",
        env="tests.support.episodic_envs:Recall",
        composite=True,
        mask=True,
    )
    agent = make_agent(builder)
    weights = 3 * random_weights(agent.actor, 1)
    agent.actor.load_flat_weights(weights)
    inference = make_runner(agent.actor)
    graph = tf.function(agent.actor_critic.evaluate_rollout, autograph=False, reduce_retracing=True)
    return builder, agent, inference, graph


class Losing(LocalBatch):
    """Loses one step, as a worker does that is replaced."""

    def __init__(self, env, lost_at):
        super().__init__(env, 2)
        self.steps, self.lost_at = 0, lost_at

    def receive(self):
        step, self.steps = super().receive(), self.steps + 1
        if self.steps != self.lost_at:
            return step
        return Step(self.reset([7, 8]), np.zeros(2), *np.zeros((2, 2), bool), lost=True)


@settings(max_examples=15, deadline=None, derandomize=True, phases=[Phase.generate])
@given(
    memory=st.sampled_from(["gru", "lstm"]),
    delay=st.integers(0, 12),
    limit=st.none() | st.integers(1, 9),
    order=st.none() | st.integers(0, 2**32),
    lost_at=st.none() | st.integers(1, 12),
)
def test_the_learner_replays_the_collectors_own_steps(memory, delay, limit, order, lost_at):
    builder, agent, inference, graph = parts(memory)
    actor, env = agent.actor, builder.config.env
    env = Env(id=env.id, kwargs=env.kwargs | {"delay": delay}, max_episode_steps=limit)
    batches = [for_policy(Losing(env, at), builder.spec) for at in (lost_at, None)]
    unroller = builder.make_unroller(batches, inference.for_batch, actor, Timers())
    if order is not None:
        exploration = builder.make_exploration(actor)
        policy = TrainedPolicy(actor, inference.for_batch, exploration, AfterSteps(6, 4))
        unroller = unroller_of(RandomOrder(batches, order), policy)
    unroller.reset(range(4), np.random.default_rng(delay))
    for _ in range(3):
        rollout = Rollout.of([unroller.unroll(lambda _: None).unroll])
        log_prob, _, next_value = graph(rollout)
        valid = flatten_time(rollout.valid)
        np.testing.assert_allclose(
            log_prob[valid], flatten_time(rollout.log_prob)[valid], atol=2e-4
        )

        # One step at a time from each stored state, and then one more on what followed.
        table = rollout.observation
        before, after = ({n: x[r.ravel()] for n, x in table.items()} for r in rollout[1:3])
        state, first = (rollout.extras[n].reshape(24, -1) for n in ("state", "first"))
        carried = actor.forward(before, Memory(state, first[:, 0])).carried
        state, never = actor.next_state(carried, rollout.choice.reshape(24, -1)), np.zeros(24, bool)
        expected = agent.actor_critic.evaluate(after, Memory(state, never), 1).value.numpy()
        goes_on = rollout.valid & ~rollout.terminated
        np.testing.assert_allclose(
            next_value.numpy()[goes_on], expected.reshape(6, 4)[goes_on], atol=2e-4
        )
        assert not before["_last_reward"][first[:, 0]].any()
