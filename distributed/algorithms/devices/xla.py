"""Chooses which updates XLA compiles on a CPU, and with which flags."""

import contextlib
import os
from collections.abc import Iterator
from typing import Any

import tensorflow as tf

from distributed.config.settings.config import Config
from distributed.policy.actor import Actor

# Compiling takes a second or two, and saves about half a millisecond in each gradient step.
_FEWEST_GRADIENT_STEPS = 5_000
_MOST_INPUTS = 1_024
_DENSE_OPERATIONS = {
    *("Placeholder", "Const", "Identity", "NoOp", "ReadVariableOp", "Cast"),
    *("Shape", "Pack", "Reshape", "Squeeze", "ExpandDims", "StridedSlice", "ConcatV2", "Split"),
    *("MatMul", "BiasAdd", "AddV2", "Sub", "Mul", "RealDiv", "Maximum", "Minimum", "Exp"),
    *("Square", "Mean", "Rsqrt"),
    *("Tanh", "Relu", "LeakyRelu", "Elu", "Selu", "Sigmoid", "Softplus", "Erf", "Erfc"),
}
_FLAGS = "XLA_FLAGS"
_DISABLING = "--xla_disable_hlo_passes"


def is_worth_compiling(config: Config, actor: Actor, gradient_steps: float, widest: int) -> bool:
    """Whether the network is of small dense layers, whose time goes between the kernels.

    Args:
        config: The run's settings.
        actor: Its policy.
        gradient_steps: How many the whole run takes.
        widest: The width beyond which the matrix products take nearly all the time.
    """
    policy, spec = config.policy, actor.env_spec
    if not config.run.xla and gradient_steps < _FEWEST_GRADIENT_STEPS:
        return False
    own_code = policy.fields_with_own_code() | config.algorithm.fields_with_own_code()
    has_other_code = bool(own_code - {"model", "encoder"})
    has_other_layers = policy.memory or policy.quantile_fields or policy.set_fields
    if has_other_code or has_other_layers or spec.has_images:
        return False
    widths = [width for head in ("pi", "vf", "qf") for width in policy.layers(head)]
    if max(widths, default=0) > widest or sum(f.size for f in spec.recorded) > _MOST_INPUTS:
        return False
    return not (policy.model or policy.encoder) or _is_small_and_dense(actor, widest)


def _is_small_and_dense(actor: Actor, widest: int) -> bool:
    """Whether the user's network has only dense layers, each of which takes one row for a step."""
    observation = actor.blank_observation()
    prepared = actor.preparation(observation)
    no_memory: Any = ()
    model = tf.function(lambda x: actor.body(x, observation, no_memory, 1), autograph=False)
    operations = model.get_concrete_function(prepared).graph.get_operations()
    products = [each.outputs[0].shape for each in operations if each.type == "MatMul"]
    is_small = all(rows == 1 and width and width <= widest for rows, width in products)
    return is_small and {each.type for each in operations} <= _DENSE_OPERATIONS


@contextlib.contextmanager
def vectorized_sums() -> Iterator[None]:
    """Keeps XLA from splitting sums into trees, which makes each bias's gradient scalar code.

    XLA reads its flags once, at the first compilation. They are restored afterwards, since an
    environment's worker may use XLA too.
    """
    given = os.environ.get(_FLAGS)
    if _DISABLING not in (given or ""):
        os.environ[_FLAGS] = f"{given or ''} {_DISABLING}=tree_reduction_rewriter"
    try:
        yield
    finally:
        os.environ.pop(_FLAGS)
        if given is not None:
            os.environ[_FLAGS] = given
