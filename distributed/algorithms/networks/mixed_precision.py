"""The number type in which the learner computes image encoders. Weights stay float32."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

import tensorflow as tf

from distributed.algorithms.strategy import has_accelerator

# Not a context variable, since a strategy traces each replica in a thread of its own.
_image_types = [tf.float32]


def image_type() -> tf.DType:
    return _image_types[-1]


def is_tracing_for_cpu() -> bool:
    """Whether `tracing_with` is in effect, in a process that has no accelerator."""
    return len(_image_types) > 1 and not has_accelerator()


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
