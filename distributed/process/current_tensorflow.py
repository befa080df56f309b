"""Gives code that was written for TensorFlow 2.15 what it expects of a later release.

That is TF-Agents, gin's own configurables, and users' models.
"""

import functools
import importlib.util
import logging
import sys
import types
from importlib.machinery import ModuleSpec
from typing import Any

import wrapt


@functools.cache
def adapt_on_import() -> None:
    sys.meta_path.insert(0, _Keras2())
    wrapt.register_post_import_hook(_restore_estimator_hook, "tensorflow")
    wrapt.register_post_import_hook(_sample_bytes_as_integers, "tf_agents.specs.tensor_spec")
    logging.getLogger("absl").addFilter(lambda record: record.module != "functional_saver")


class _Keras2:
    """Has `import keras` give the classes of `tf.keras`. Keras 3's do not mix with those."""

    def find_spec(self, name: str, *_: Any) -> ModuleSpec | None:
        keras2 = importlib.util.find_spec("tf_keras") if name == "keras" else None
        return keras2 and importlib.util.spec_from_file_location(name, keras2.origin)


def _restore_estimator_hook(tensorflow: Any) -> None:
    """Importing `gin.tf` derives a class from this one."""
    hook = tensorflow.compat.v1.train.SessionRunHook
    tensorflow.estimator = types.SimpleNamespace(SessionRunHook=hook)


def _sample_bytes_as_integers(tensor_spec: Any) -> None:
    """TF-Agents adds 1 to the maximum of an image's spec, which overflows under NumPy 2."""
    tf = sys.modules["tensorflow"]
    sample = tensor_spec.sample_bounded_spec

    def sample_bounded_spec(spec: Any, seed: Any = None, outer_dims: Any = None) -> Any:
        if spec.dtype != tf.uint8:
            return sample(spec, seed, outer_dims)
        wide = tensor_spec.BoundedTensorSpec(spec.shape, tf.int32, spec.minimum, spec.maximum)
        return tf.cast(sample(wide, seed, outer_dims), tf.uint8)

    tensor_spec.sample_bounded_spec = sample_bounded_spec
