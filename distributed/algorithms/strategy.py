"""Chooses the devices and threads that TensorFlow uses."""

import tensorflow as tf

from distributed.process.resources import usable_cores
from distributed.run.errors import SettingsError


def use_threads(threads: int, branches: int = 1) -> None:
    """Sets the threads in one operation, and the operations at once. Call it before any runs."""
    tf.config.threading.set_intra_op_parallelism_threads(threads)
    tf.config.threading.set_inter_op_parallelism_threads(min(branches, usable_cores()))


def hide_accelerators() -> None:
    tf.config.set_visible_devices([], "GPU")


def make_strategy(tpu: str | None, use_gpu: bool) -> tf.distribute.Strategy:
    """Returns the strategy that the flags ask for, and never falls back to the CPU."""
    if tpu and use_gpu:
        raise SettingsError("Give --tpu or --use_gpu, not both.")
    if tpu:
        return _tpu_strategy(tpu)
    if not use_gpu:
        hide_accelerators()
        return tf.distribute.get_strategy()
    gpus = tf.config.list_physical_devices("GPU")
    if not gpus:
        raise SettingsError(
            "--use_gpu was given, but TensorFlow finds no GPU. Check the driver and install "
            "Rollcast's 'gpu' extra, or leave the flag out."
        )
    for gpu in gpus:
        tf.config.experimental.set_memory_growth(gpu, True)
    return tf.distribute.MirroredStrategy()


def _tpu_strategy(name: str) -> tf.distribute.Strategy:
    try:
        resolver = tf.distribute.cluster_resolver.TPUClusterResolver(name)
        tf.config.experimental_connect_to_cluster(resolver)
        tf.tpu.experimental.initialize_tpu_system(resolver)
    except (ValueError, RuntimeError, ImportError, OSError, tf.errors.OpError) as error:
        raise SettingsError(f"Cannot use the TPU {name!r}: {error}") from error
    return tf.distribute.TPUStrategy(resolver)
