"""Chooses the devices and threads that TensorFlow uses."""

import contextlib
import logging
import re
from collections.abc import Iterator, Mapping
from typing import Any

import tensorflow as tf

from distributed.config.errors import SettingsError, option
from distributed.config.settings.options import Devices
from distributed.policy.networks.kernels import has_accelerator
from distributed.process.resources import usable_cores

# From this compute capability on, kernels that an older CUDA made do not load.
_BLACKWELL, _CUDA_FOR_BLACKWELL = 10, (12, 8)
_NEWEST_KERNELS = "compute_90"
# The serial executor blocks a thread for each branch that it is inside, and would wait for good if
# there were no other. The rest stay idle.
_SERIAL_POOL = 16
_has_serial_pool = False
_log = logging.getLogger(__name__)


def use_threads(threads: int, branches: int = 1) -> None:
    """Sets the threads in one operation, and the operations at once."""
    with _unless_started():
        tf.config.threading.set_intra_op_parallelism_threads(threads)
        tf.config.threading.set_inter_op_parallelism_threads(min(branches, usable_cores()))


def use_serial_executor(threads: int) -> None:
    """Sets the threads in one operation, and has updates on a CPU run their operations in turn."""
    global _has_serial_pool
    with _unless_started():
        tf.config.threading.set_intra_op_parallelism_threads(threads)
        tf.config.threading.set_inter_op_parallelism_threads(_SERIAL_POOL)
        _has_serial_pool = True


def has_serial_executor() -> bool:
    return _has_serial_pool and not has_accelerator()


def serial_executor() -> contextlib.AbstractContextManager[None]:
    """Saves the scheduling of each operation, in graphs that are traced and called inside.

    It needs one replica, and `has_serial_executor`.
    """
    return tf.experimental.function_executor_type("SINGLE_THREADED_EXECUTOR")


@contextlib.contextmanager
def _unless_started() -> Iterator[None]:
    """Leaves TensorFlow as it is once an operation has run, as one of an environment may have."""
    try:
        yield
    except RuntimeError as error:
        _log.info("TensorFlow has started already, and keeps its set-up: %s", error)


def replica_count(use_gpu: bool) -> int:
    """Counts the GPUs that will train. Unlike making a strategy, it does not fix the threads."""
    return max(1, len(tf.config.list_physical_devices("GPU"))) if use_gpu else 1


def make_strategy(devices: Devices) -> tf.distribute.Strategy:
    """Returns the strategy that the flags ask for, and never falls back to the CPU."""
    if devices.tpu:
        return _tpu_strategy()
    if not devices.use_gpu:
        return tf.distribute.get_strategy()
    gpus = tf.config.list_physical_devices("GPU")
    if not gpus:
        raise SettingsError(
            f"{option('use_gpu', True)} was given, but TensorFlow finds no GPU. Check the driver "
            "and install requirements/cuda.txt, or leave it out. This names the missing "
            "libraries:\n  TF_CPP_VMODULE=dso_loader=1 python -c 'import tensorflow as tf; "
            "tf.config.list_physical_devices()'"
        )
    for gpu in gpus:
        _check_gpu(tf.config.experimental.get_device_details(gpu))
    return tf.distribute.MirroredStrategy()


def _check_gpu(details: Mapping[str, Any]) -> None:
    build = tf.sysconfig.get_build_info()
    major, minor = details.get("compute_capability", (0, 0))
    card = f"{details.get('device_name', 'A GPU')} has compute capability {major}.{minor}"
    _log.info("%s.", card)
    # Later builds do not say which kernels they have, or their CUDA.
    kernels = build.get("cuda_compute_capabilities", [_NEWEST_KERNELS])
    if major <= max(int(re.sub(r"\D", "", each)) for each in kernels) // 10:
        return
    cuda = tuple(map(int, build.get("cuda_version", "12.8").split(".")))
    if major >= _BLACKWELL and cuda < _CUDA_FOR_BLACKWELL:
        raise SettingsError(
            f"{card}, which needs a TensorFlow built with CUDA 12.8 or later. This one has "
            f"{build['cuda_version']}. Use the image `gpu` or requirements/learner.txt, or choose "
            "another GPU with CUDA_VISIBLE_DEVICES."
        )
    _log.warning(
        "%s, for which this TensorFlow has no compiled kernels. The driver compiles them now, "
        "which can take many minutes. If the first update times out, raise --peer_timeout.",
        card,
    )


def _tpu_strategy() -> tf.distribute.Strategy:
    try:
        resolver = tf.distribute.cluster_resolver.TPUClusterResolver("local")
        tf.config.experimental_connect_to_cluster(resolver)
        tf.tpu.experimental.initialize_tpu_system(resolver)
    except (ValueError, RuntimeError, ImportError, OSError, tf.errors.OpError) as error:
        raise SettingsError(f"Cannot use this machine's TPU: {error}") from error
    return tf.distribute.TPUStrategy(resolver)
