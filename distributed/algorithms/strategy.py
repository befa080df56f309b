"""Chooses the devices and threads that TensorFlow uses, and spreads work over replicas."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from distributed.run.errors import SettingsError
from distributed.run.machine import usable_cores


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


class Replicas:
    """Runs a function on each replica's share of a batch."""

    def __init__(self, strategy: tf.distribute.Strategy) -> None:
        self._strategy = strategy
        self.count: int = strategy.num_replicas_in_sync

    def check_divides(self, name: str, batch_size: int) -> None:
        if batch_size % self.count:
            raise SettingsError(
                f"{name} = {batch_size} must be a multiple of the {self.count} replicas."
            )

    def summed(self, function: Callable[..., Any], *batch: Any) -> Any:
        """Returns the sum of the replicas' results."""
        return self._joined(tf.add_n, function, batch)

    def stacked(self, function: Callable[..., Any], *batch: Any) -> Any:
        """Returns the replicas' results joined along the batch axis."""
        return self._joined(lambda parts: tf.concat(parts, 0), function, batch)

    def _joined(self, join: Callable[..., Any], function: Callable[..., Any], batch: Any) -> Any:
        if self.count == 1:
            return self._strategy.run(function, batch)

        def share(context: tf.distribute.experimental.ValueContext) -> Any:
            index = context.replica_id_in_sync_group
            return tf.nest.map_structure(lambda x: tf.split(x, self.count)[index], batch)

        shares = self._strategy.experimental_distribute_values_from_function(share)
        results = self._strategy.experimental_local_results(self._strategy.run(function, shares))
        return tf.nest.map_structure(lambda *parts: join(list(parts)), *results)
