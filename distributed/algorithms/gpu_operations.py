"""Operations that TensorFlow 2.15 has no GPU kernel for, made from ones that it has."""

import math

import tensorflow as tf

_NOT_GATHERED = (tf.int8, tf.uint8, tf.int16, tf.uint16, tf.uint32, tf.uint64)
_WORD = tf.int64


def gather_rows(values: tf.Tensor, rows: tf.Tensor) -> tf.Tensor:
    """Is `tf.gather`, which would copy a whole table of images to the host for each minibatch."""
    if not (_has_gpu() and values.dtype in _NOT_GATHERED):
        return tf.gather(values, rows)
    count, shape, dtype = _length(values), values.shape[1:].as_list(), values.dtype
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
    """Is `tf.split` into equal parts, which a GPU does only for floats."""
    # Unlike slices, a reshape fails if rows are left over.
    shape = tf.concat([[count, _length(values) // count], tf.shape(values)[1:]], 0)
    parts = tf.reshape(values, shape)
    return [parts[index] for index in range(count)]


def shuffled(values: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
    if not _has_gpu():
        return tf.random.experimental.stateless_shuffle(values, seed)
    keys = tf.random.stateless_uniform(tf.shape(values), seed, dtype=tf.float64)
    return tf.gather(values, tf.argsort(keys))


def _length(values: tf.Tensor) -> int | tf.Tensor:
    return tf.shape(values)[0] if values.shape[0] is None else values.shape[0]


def _has_gpu() -> bool:
    return bool(tf.config.list_logical_devices("GPU"))
