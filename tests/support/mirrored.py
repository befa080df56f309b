"""Builders whose learner mirrors over two logical CPUs, as `--use_gpu` does over GPUs."""

import tensorflow as tf

from distributed.algorithms.ppo.builder import PPOBuilder
from distributed.algorithms.sac.builder import SACBuilder
from distributed.roles.learner import start


def two_logical_cpus(*_flags):
    cpu = tf.config.list_physical_devices("CPU")[0]
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    return tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])


class _Mirrored:
    def __init__(self, config, spec):
        super().__init__(config, spec)
        start.make_strategy = two_logical_cpus


class MirroredPPO(_Mirrored, PPOBuilder):
    pass


class MirroredSAC(_Mirrored, SACBuilder):
    pass
