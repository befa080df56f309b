"""Chooses operations and number types that suit the device: a CPU with bfloat16, or a GPU."""

import contextlib
import math
import os
from collections.abc import Callable, Iterator
from pathlib import Path

import tensorflow as tf
from tensorflow.python.ops.control_flow_util import GraphOrParentsInXlaContext

_NOT_GATHERED = (tf.int8, tf.uint8, tf.int16, tf.uint16, tf.uint32, tf.uint64)
_WORD = tf.int64
# Not a context variable, since a strategy traces each replica in a thread of its own.
_image_types = [tf.float32]


def gather_rows(values: tf.Tensor, rows: tf.Tensor) -> tf.Tensor:
    """Gathers rows. On a GPU, `tf.gather` would copy a whole table of bytes to the host."""
    if not (_has_gpu() and values.dtype in _NOT_GATHERED):
        return tf.gather(values, rows)
    count = _length(values)
    shape = values.shape[1:].as_list()
    dtype = values.dtype
    size = math.prod(shape)
    words = math.ceil(size * dtype.size / _WORD.size)
    table = tf.reshape(tf.bitcast(values, tf.uint8), [count, size * dtype.size])
    if padding := -size * dtype.size % _WORD.size:
        table = tf.pad(table, [[0, 0], [0, padding]])
    table = tf.bitcast(tf.reshape(table, [count, words, _WORD.size]), _WORD)
    picked = tf.bitcast(tf.gather(table, rows), dtype)
    leading = tf.unstack(tf.shape(rows))
    picked = tf.reshape(picked, [*leading, words * _WORD.size // dtype.size])
    return tf.reshape(picked[..., :size], [*leading, *shape])


def split_rows(values: tf.Tensor, count: int) -> list[tf.Tensor]:
    """Splits into equal parts, which `tf.split` does on a GPU only for floats."""
    # Unlike slices, a reshape fails if rows are left over.
    shape = tf.concat([[count, _length(values) // count], tf.shape(values)[1:]], 0)
    parts = tf.reshape(values, shape)
    return [parts[index] for index in range(count)]


def shuffled(values: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
    if not _has_gpu():
        return tf.random.experimental.stateless_shuffle(values, seed)
    keys = tf.random.stateless_uniform(tf.shape(values), seed, dtype=tf.float64)
    return tf.gather(values, tf.argsort(keys))


def updated_state(update: Callable[..., list[tf.Tensor]], *state: tf.Tensor) -> list[tf.Tensor]:
    """Returns `update(*state)`, which is elementwise, in a form that XLA vectorises on a CPU.

    XLA overwrites a loop's state in place, and its compiler then falls back to scalar code for fear
    of an overlap. Working on reversed rows makes it write elsewhere.
    """
    if state[0].shape.rank < 2 or not is_compiling_for_cpu():
        return update(*map(tf.convert_to_tensor, state))
    results = update(*(tf.reverse(each, [0]) for each in state))
    return [tf.reverse(each, [0]) for each in results]


def _length(values: tf.Tensor) -> int | tf.Tensor:
    return tf.shape(values)[0] if values.shape[0] is None else values.shape[0]


def _has_gpu() -> bool:
    return bool(tf.config.list_logical_devices("GPU"))


def has_accelerator() -> bool:
    return any(map(tf.config.list_logical_devices, ("GPU", "TPU")))


def image_type() -> tf.DType:
    """Returns the type in which image encoders are being traced. Weights stay float32."""
    return _image_types[-1]


def is_tracing_for_cpu() -> bool:
    """Whether `tracing_with` is in effect, in a process that has no accelerator."""
    return len(_image_types) > 1 and not has_accelerator()


def is_compiling_for_cpu() -> bool:
    """Whether XLA will compile what is being traced, for a CPU."""
    graph = tf.compat.v1.get_default_graph()
    return is_tracing_for_cpu() and bool(GraphOrParentsInXlaContext(graph))


@contextlib.contextmanager
def tracing_with(mixed_precision: bool | None) -> Iterator[None]:
    """Makes what is traced inside use bfloat16. With None, only where that is faster."""
    if mixed_precision is None:
        # Without oneDNN, or without the instructions, bfloat16 is many times slower.
        has_onednn = os.getenv("TF_ENABLE_ONEDNN_OPTS") == "1"
        mixed_precision = has_onednn and not has_accelerator() and _has_bfloat16()
    _image_types.append(tf.bfloat16 if mixed_precision else tf.float32)
    try:
        yield
    finally:
        _image_types.pop()


def _has_bfloat16() -> bool:
    return not {"avx512_bf16", "amx_bf16"}.isdisjoint(Path("/proc/cpuinfo").read_text().split())
