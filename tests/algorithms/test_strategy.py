"""The devices and threads that each role gives TensorFlow, on a machine that has accelerators."""

from unittest import mock

import pytest
import tensorflow as tf
from tensorflow.python.eager import context

from distributed.algorithms.devices import strategy
from distributed.config.gin.loading import Sources, load_config
from distributed.config.settings.options import Devices
from distributed.roles import export_job
from distributed.roles.collector import network
from distributed.roles.evaluator import loop as evaluator
from distributed.roles.learner import start
from distributed.roles.learner.budgets import Budgets
from distributed.roles.learner.checks.launch import CheckedRun
from tests.support.in_process import make_builder
from tests.support.unrolls import NUMBERED

DEVICES = ("CPU:0", "GPU:0", "GPU:1", "GPU:2", "TPU:0")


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

    return swap


def start_collector(monkeypatch):
    config = load_config(Sources())
    source = network.NetworkSource(config, NUMBERED, mock.Mock(side_effect=Built))
    source.network(mock.Mock(), graph=None)


def start_evaluator(monkeypatch):
    for name in ("Connection", "Watchdog", "Membership"):
        monkeypatch.setattr(evaluator, name, mock.Mock())
    monkeypatch.setattr(evaluator, "fit", mock.Mock(side_effect=Built))
    evaluator.run_evaluator(*[mock.Mock()] * 5)


def start_export(monkeypatch):
    export_job.export_policy(None, mock.Mock(**{"described.side_effect": Built}), None, None, None)


@pytest.mark.parametrize("start_role", [start_collector, start_evaluator, start_export])
def test_other_roles_leave_gpus_and_tpus_to_the_learner(unstarted, monkeypatch, start_role):
    unstarted()
    assert len(tf.config.get_visible_devices()) == len(DEVICES)
    with pytest.raises(Built):
        start_role(monkeypatch)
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
