"""TF-Agents' own agents, through real servers, with a killed collector and a killed learner."""

import pytest
import tensorflow as tf

from distributed.collection.exported import load_exported
from distributed.storage.checkpoints import newest_checkpoint
from tests.faults.test_kills import assert_ends_well
from tests.support.cluster import wait_for

_COMMON = (
    "import tests.support.stock_agents",
    "Run.algorithm = 'tf_agents'",
    "Env.id = 'tests.support.known_answers:Sleepy'",
    "Run.total_timesteps = 100_000_000",
    "Run.log_freq = 1",
    "Run.save_freq = 64",
    "Collection.envs_per_collector = 2",
    "Collection.unroll_length = 8",
    "Evaluation.freq = 0",
    "Evaluation.episodes = 1",
    "Evaluation.video = False",
)
_REPLAY = (
    "TFAgents.on_policy = False",
    "TFAgents.batch_size = 8",
    "TFAgents.block_length = 8",
    "TFAgents.gradient_steps = 4",
    "TFAgents.updates_per_step = 0.25",
    "TFAgents.learning_starts = 16",
    "TFAgents.pool_size = 64",
)
_AGENTS = {
    "ppo": ("TFAgents.n_steps = 32", "PPOClipAgent.use_gae = True"),
    "dqn": (*_REPLAY, "TFAgents.save_replay = True", "DqnAgent.n_step_update = 2"),
    "td3": (*_REPLAY, "Env.kwargs = {'action': 'box'}", "Td3Agent.actor_update_period = 2"),
}


def saved_train_step(checkpoint):
    step = tf.Variable(-1, dtype=tf.int64)
    agent = tf.train.Checkpoint(_train_step_counter=step)
    tf.train.Checkpoint(training={"agent": agent}).read(checkpoint.prefix).expect_partial()
    return int(step)


@pytest.mark.parametrize(
    "agent",
    [pytest.param(name, marks=[] if name == "dqn" else pytest.mark.slow) for name in _AGENTS],
)
def test_a_stock_agent_survives_a_killed_collector_and_a_resume(new_cluster, agent):
    function = f"TFAgents.agent = 'tests.support.stock_agents:{agent}'"
    cluster = new_cluster(function, *_AGENTS[agent], base=_COMMON)
    cluster.start_all(collectors=1)
    cluster.train_on()

    cluster["collector-0"].kill()
    cluster.start("collector-0", "--task=0").wait_to_log("joined")
    cluster.train_on()

    wait_for("a checkpoint", lambda: newest_checkpoint(cluster.directory.checkpoints))
    cluster["learner"].kill()
    learner = cluster.start("learner", "--resume")
    cluster.train_on()
    assert_ends_well(cluster)
    assert "Restored" in learner.log
    assert "no effect" not in learner.log

    # Each update is one call of `train`, so the two counts agree only if the agent's was restored.
    checkpoint = newest_checkpoint(cluster.directory.checkpoints)
    assert saved_train_step(checkpoint) == cluster.summary()["updates"]
    assert load_exported(cluster.directory, "final", greedy=True).about["algorithm"] == "tf_agents"
