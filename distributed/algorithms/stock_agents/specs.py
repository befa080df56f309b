"""An environment's spaces as TF-Agents specs, and values from one form to the other."""

from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.specs import tensor_spec
from tf_agents.trajectories import time_step

from distributed.algorithms.export.tf_policy import as_policy_observation
from distributed.algorithms.heads import ChoiceSpec, Head
from distributed.algorithms.inference.noise import Noise
from distributed.algorithms.networks.preprocessing import Tensors
from distributed.envs.spec import Array, EnvSpec, Field

# Stock networks compute in float32, and a bounded spec cannot be of booleans.
_GIVEN_AS = {"float64": "float32", "float16": "float32", "bool": "int32"}


def time_step_spec(spec: EnvSpec) -> time_step.TimeStep:
    """The observation is one tensor for a plain space, and otherwise a dict of leaves by path."""
    leaves = {
        field.name: _bounded(field, _GIVEN_AS.get(field.dtype, field.dtype), *field.bounds)
        for field in spec.inputs
    }
    return time_step.time_step_spec(as_policy_observation(leaves))


def action_spec(action: Field) -> tensor_spec.BoundedTensorSpec:
    """Discrete choices count from 0, as stock networks assume."""
    if action.kind == "box":
        return _bounded(action, "float32", *action.bounds)
    return _bounded(action, "int64", np.zeros(1), np.array(action.choices) - 1)


def as_agent_observation(observation: Tensors) -> Any:
    leaves = {name: tf.convert_to_tensor(values) for name, values in observation.items()}
    return as_policy_observation(
        {name: tf.cast(x, _GIVEN_AS.get(x.dtype.name, x.dtype)) for name, x in leaves.items()}
    )


def _bounded(field: Field, dtype: str, *bounds: Array) -> tensor_spec.BoundedTensorSpec:
    with np.errstate(over="ignore"):
        low, high = (
            (bound[0] if (bound == bound[0]).all() else bound.reshape(field.shape)).astype(dtype)
            for bound in bounds
        )
    return tensor_spec.BoundedTensorSpec(field.shape, dtype, low, high)


class StockHead(Head):
    """A choice is the agent's own action, flat. It takes no noise: the agent's policy samples."""

    def __init__(self, action: Field) -> None:
        super().__init__(name="head")
        self._action = action
        self.noise = Noise("normal", 0)
        self.choice = ChoiceSpec.of(action)

    def to_choice(self, action: tf.Tensor) -> tf.Tensor:
        return tf.reshape(tf.cast(action, self.choice.dtype), [-1, self.choice.size])

    def to_action(self, choice: tf.Tensor) -> tf.Tensor:
        field = self._action
        low, high = (bound.astype(field.dtype) for bound in field.bounds)
        if field.kind == "box":  # Stock PPO does not clip.
            value = tf.minimum(tf.maximum(tf.cast(choice, field.dtype), low), high)
        else:
            value = tf.cast(tf.cast(choice, tf.int64) + low.astype(np.int64), field.dtype)
        return tf.reshape(value, [-1, *field.shape])
