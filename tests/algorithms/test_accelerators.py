"""What a GPU needs of the code, as far as a CPU can show it."""

import logging

import numpy as np
import pytest
import tensorflow as tf

from distributed.algorithms.devices import strategy
from distributed.algorithms.in_process import Collector
from distributed.config.errors import SettingsError
from distributed.policy.networks import kernels as gpu_operations
from distributed.process.startup import tensorflow_variables
from tests.support.gpu_kernels import without_gpu_kernel
from tests.support.in_process import make_agent, make_builder, weights_of

RECALL = {"env": "tests.support.episodic_envs:Recall", "composite": True, "mask": True}
TYPES = ["bool", "float16", *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))]
CASES = {
    "ppo": ("ppo", "", {"observation": "dict", "action": "multi_discrete", "mask": "info"}),
    "ppo, bits": ("ppo", "", {"observation": "multi_binary", "action": "multi_binary"}),
    "ppo, memory": ("ppo", "Policy.memory = 'lstm'", RECALL | {"image": True}),
    "sac": ("sac", "", {"observation": "image_chw", "action": "box"}),
    "discrete sac": ("sac", "", {"observation": "box_int", "mask": "info"}),
    "dqn": ("dqn", "", {"observation": "dict", "mask": "info"}),
    "r2d2": ("dqn", "Policy.memory = 'gru'", {"observation": "dict"}),
}


@pytest.fixture
def as_on_a_gpu(monkeypatch):
    monkeypatch.setattr(gpu_operations, "_has_gpu", lambda: True)


def traced(function, *specs):
    return tf.function(function, autograph=False).get_concrete_function(*specs)


def test_the_lookup_finds_an_operation_without_a_gpu_kernel():
    function = traced(lambda x: tf.gather(x, [0]), tf.TensorSpec([3], tf.uint8))
    assert without_gpu_kernel(function.graph) == {"GatherV2(int32, int32, uint8)"}


@pytest.mark.usefixtures("as_on_a_gpu")
@pytest.mark.parametrize("case", CASES)
def test_every_operation_of_an_update_has_a_gpu_kernel(case):
    algorithm, binding, env = CASES[case]
    builder = make_builder(algorithm, binding, "Run.xla = False", **env)
    agent = make_agent(builder)
    update = agent._traced(Collector(builder).experience(weights_of(agent)))
    assert without_gpu_kernel(update.graph) == set()


@pytest.mark.usefixtures("as_on_a_gpu")
@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("shape", [(), (0,), (3,), (4, 2), (7, 7, 3)], ids=str)
def test_rows_of_any_type_are_gathered_and_split_on_a_gpu(dtype, shape):
    table = np.random.default_rng(0).integers(-(2**15), 2**15, (6, *shape)).astype(dtype)
    places = [4, [5, 0, 5], [[1, 2], [3, 3]]]

    def pick(values):
        rows = [gpu_operations.gather_rows(values, tf.constant(each)) for each in places]
        return rows + gpu_operations.split_rows(values, 2)

    function = traced(pick, tf.TensorSpec([None, *shape], dtype))
    assert without_gpu_kernel(function.graph) == set()
    wanted = [table[np.array(each)] for each in places] + np.split(table, 2)
    for found, expected in zip(function(tf.constant(table)), wanted, strict=True):
        np.testing.assert_array_equal(found.numpy(), expected, strict=True)


def test_a_split_that_would_drop_a_row_fails():
    with pytest.raises(tf.errors.InvalidArgumentError):
        gpu_operations.split_rows(tf.zeros([5, 3]), 2)


@pytest.mark.usefixtures("as_on_a_gpu")
def test_a_shuffle_on_a_gpu_is_a_permutation_that_its_seed_decides():
    first, again, other = (
        gpu_operations.shuffled(tf.range(0, 200, 2), [0, seed]).numpy().tolist()
        for seed in (1, 1, 2)
    )
    assert sorted(first) == list(range(0, 200, 2))
    assert first == again != other


def test_tensorflows_log_is_shown_only_with_a_gpu(monkeypatch):
    monkeypatch.delenv("TF_CPP_MIN_LOG_LEVEL", raising=False)
    variables = (tensorflow_variables(convolutions=False, use_gpu=each) for each in (False, True))
    assert [each["TF_CPP_MIN_LOG_LEVEL"] for each in variables] == ["3", "0"]


def gpu(capability):
    return {"device_name": "The card", "compute_capability": capability}


@pytest.mark.parametrize(("capability", "warnings"), [((7, 5), 0), ((8, 9), 0), ((9, 0), 1)])
def test_a_gpu_that_must_compile_its_kernels_gets_a_warning(caplog, capability, warnings):
    with caplog.at_level(logging.INFO):
        strategy._check_gpu(gpu(capability))
    assert "The card" in caplog.messages[0]
    assert sum("--peer_timeout" in each for each in caplog.messages) == warnings


def test_a_gpu_that_the_build_cannot_run_on_is_refused():
    with pytest.raises(SettingsError, match=r"The card .* 12\.0.* CUDA 12\.8"):
        strategy._check_gpu(gpu((12, 0)))


@pytest.mark.parametrize(("capability", "warnings"), [((9, 0), 0), ((10, 0), 1)])
def test_a_current_build_takes_every_gpu(monkeypatch, caplog, capability, warnings):
    monkeypatch.setattr(tf.sysconfig, "get_build_info", lambda: {"is_cuda_build": True})
    strategy._check_gpu(gpu(capability))
    assert sum("--peer_timeout" in each for each in caplog.messages) == warnings
