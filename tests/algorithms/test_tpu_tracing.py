"""Every update is traced under the real `TPUStrategy`. Nothing runs, and no TPU is looked for."""

import types

import pytest
import tensorflow as tf
from tensorflow.python.framework import kernels
from tensorflow.python.tpu import tpu_system_metadata

from distributed.algorithms.in_process import Collector
from tests.support.in_process import make_agent, make_builder, weights_of

RECALL = {"env": "tests.support.episodic_envs:Recall", "composite": True, "mask": True}
LATE = {"env": "tests.support.episodic_envs:LateReward"}
LSTM = "Policy.memory = 'lstm'\nPPO.sequence_length = 4"
SETS = "Policy.set_fields = ['items']"
LARGEST = {"env": "tests.support.hard_envs:Largest"}
CASES = {
    "ppo": ("ppo", "", {"observation": "dict", "action": "multi_discrete", "mask": "info"}),
    "ppo, images": ("ppo", "", {"observation": "image_chw", "action": "box"}),
    "ppo, warm-up": ("ppo", "PPO.critic_warm_up = 1", {}),
    "ppo, memory": ("ppo", LSTM, RECALL),
    "ppo, whole episodes": ("ppo", "Collection.whole_episodes = True", LATE),
    "sac": ("sac", "", {"action": "box"}),
    "sac, priorities": ("sac", "SAC.priority_exponent = 0.5", {"action": "box"}),
    "sac, memory": ("sac", "Policy.memory = 'gru'", {"action": "box"}),
    "discrete sac": ("sac", "", {"mask": "info"}),
    "dqn": ("dqn", "", {"observation": "dict", "mask": "info"}),
    "dqn, quantiles": ("dqn", "DQN.n_quantiles = 8", {"observation": "image_chw"}),
    "ppo, sets, curiosity": ("ppo", f"{SETS}\nCuriosity.coef = 1", LARGEST),
    "dqn, sets, curiosity": ("dqn", f"{SETS}\nCuriosity.coef = 1", LARGEST),
    "r2d2": ("dqn", "Policy.memory = 'gru'", {}),
}
# The bridge takes these apart, or compiles them itself.
WITHOUT_KERNELS = {"TPUReplicateMetadata", "CrossReplicaSum", "AllToAll", "CollectiveReduceV2"}


class TwoCores:
    """A cluster resolver for a TPU that is not there."""

    def get_tpu_system_metadata(self):
        host = "/job:localhost/replica:0/task:0/device"
        names = ("CPU:0", "TPU:0", "TPU:1")
        devices = [types.SimpleNamespace(name=f"{host}:{n}", device_type=n[:3]) for n in names]
        return tpu_system_metadata.TPUSystemMetadata(2, 1, 2, None, devices)


@pytest.fixture(scope="module")
def strategy():
    tf.function(lambda: tf.constant(1.0) + 1, jit_compile=True)()  # Registers XLA's kernels.
    return tf.distribute.TPUStrategy(TwoCores())


def replicated(graph):
    """Yields the operations that would run on a TPU, in loops and branches too."""
    for operation in graph.get_operations():
        if "_tpu_replicate" in operation.node_def.attr:
            yield operation
    for function in graph._functions.values():
        if hasattr(function, "graph"):
            yield from replicated(function.graph)


def faults(graph):
    operations = list(replicated(graph))
    found = set()
    for operation in operations:
        known = kernels.get_registered_kernels_for_op(operation.type).kernel
        has_kernel = any(each.device_type.startswith("XLA_") for each in known)
        if not (has_kernel or operation.type in WITHOUT_KERNELS):
            found.add(f"{operation.type} has no XLA kernel")
        values = [each for each in operation.outputs if each.dtype not in (tf.resource, tf.variant)]
        if not all(each.shape.is_fully_defined() for each in values):
            found.add(f"{operation.type} has a dynamic shape")
    return found


def test_the_check_finds_what_a_tpu_cannot_run(strategy):
    def step(values):
        return tf.numpy_function(abs, [tf.boolean_mask(values, values > 0)], tf.float32)

    def run(values):
        return strategy.run(step, (values,))

    found = faults(tf.function(run).get_concrete_function(tf.TensorSpec([4])).graph)
    assert {"PyFunc has no XLA kernel", "Where has a dynamic shape"} <= found


@pytest.mark.parametrize("case", CASES)
def test_an_update_can_be_compiled_for_a_tpu(strategy, case, monkeypatch):
    algorithm, binding, env = CASES[case]
    builder = make_builder(algorithm, binding, "Run.xla = False", **env)
    experience = Collector(builder).experience(weights_of(make_agent(builder)))
    monkeypatch.setattr(tf.config, "list_logical_devices", lambda kind: [0, 1] * (kind == "TPU"))
    with strategy.scope():
        agent = make_agent(builder)
    graph = agent._traced(experience).graph
    assert "ResourceApplyAdam" in {operation.type for operation in replicated(graph)}
    assert faults(graph) == set()
