"""The devices and threads that roles give TensorFlow, on a machine that has accelerators."""

from unittest import mock

import pytest
import tensorflow as tf
from tensorflow.python.eager import context

from distributed.algorithms.devices import strategy
from distributed.config.gin.loading import Sources, load_config
from distributed.config.settings.options import Devices
from distributed.roles.collector import network
from distributed.roles.learner import start
from distributed.roles.learner.budgets import Budgets
from distributed.roles.learner.checks.launch import CheckedRun
from tests.support.in_process import make_builder
from tests.support.unrolls import NUMBERED

DEVICES = ("CPU:0", "GPU:0", "GPU:1", "GPU:2")


class Built(Exception):
    """Ends a role where it would make its first network."""


@pytest.fixture
def unstarted(monkeypatch):
    """Returns what swaps in a TensorFlow that has run nothing yet, and has found `DEVICES`."""

    def swap():
        fresh = context.Context()
        found = [context.PhysicalDevice(f"/physical_device:{name}", name[:3]) for name in DEVICES]
        fresh._physical_devices, fresh._visible_device_list = found, found.copy()
        fresh._pluggable_devices, fresh._memory_growth_map = [], dict.fromkeys(found[1:4])
        monkeypatch.setattr(context, "context", lambda: fresh)
        monkeypatch.setattr(strategy, "_has_serial_pool", False)  # It describes that context.

    return swap


def test_a_collector_that_acts_through_tensorflow_leaves_the_gpus_to_the_learner(unstarted):
    unstarted()
    config = load_config(Sources())
    source = network.NetworkSource(config, NUMBERED, mock.Mock(side_effect=Built), 1)
    with pytest.raises(Built):
        source.networks(mock.Mock(horizon=None, why_no_graph="none"), {}, mock.Mock())
    assert [each.device_type for each in tf.config.get_visible_devices()] == ["CPU"]


@pytest.mark.parametrize(
    ("algorithm", "use_gpu", "cores", "threads"),
    [
        ("ppo", False, 8, strategy._SERIAL_POOL),
        ("sac", False, 8, 2),
        ("ppo", True, 8, 3),
        ("sac", True, 8, 6),
        ("sac", True, 4, 4),
    ],
)
def test_each_gpu_has_threads_to_launch_its_kernels(
    unstarted, monkeypatch, algorithm, use_gpu, cores, threads
):
    builder = make_builder(algorithm, action="box")
    monkeypatch.setattr(strategy, "usable_cores", lambda: cores)
    monkeypatch.setattr(start, "make_strategy", mock.Mock(side_effect=Built))
    checked_run = CheckedRun(
        builder.config, builder.spec, None, None, {}, None, None, False, Budgets.of(1)
    )
    unstarted()
    with pytest.raises(Built):
        start._train(checked_run, (None, None), None, Devices(None, use_gpu))
    assert tf.config.threading.get_inter_op_parallelism_threads() == threads
