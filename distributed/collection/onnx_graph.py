"""A policy's ONNX graph: its names, its weights as inputs, and sessions that run it."""

import functools
import math
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import onnxruntime

from distributed.envs.spec.actions import flat_actions
from distributed.envs.spec.fields import Array, Field
from distributed.transport.items import Vector

NOISE_INPUT = "_noise"
ACTION_OUTPUT = "action"
OUTPUTS = (ACTION_OUTPUT, "_choice", "_log_prob")
# Only the graph of an actor with state has these three.
STATE_INPUT = "_state"
FIRST_INPUT = "_first"
STATE_OUTPUT = "_next_state"
EXTRA_PREFIX = "_extra/"


class WeightLayout(NamedTuple):
    """The shape and the NumPy type of each variable in a policy's flat float32 vector."""

    variables: tuple[tuple[tuple[int, ...], str], ...]

    def split(self, vector: Vector) -> list[Array]:
        """Returns the value of each variable; of a float32 one, as a view."""
        sizes = [math.prod(shape) * floats_per_number(dtype) for shape, dtype in self.variables]
        parts = np.split(vector, np.cumsum(sizes)[:-1])
        return [_decoded(x, *variable) for x, variable in zip(parts, self.variables, strict=True)]

    def inputs(self, vector: Vector) -> dict[str, Array]:
        """Returns those values by the names that the graph gives them."""
        return {weight_input(index): part for index, part in enumerate(self.split(vector))}


def floats_per_number(dtype: str) -> int:
    """Counts the pieces in which a number travels. 16 bits are an exact and finite float32."""
    return 1 if dtype == "float32" else max(1, np.dtype(dtype).itemsize // 2)


def _decoded(part: Vector, shape: tuple[int, ...], dtype: str) -> Array:
    if floats_per_number(dtype) > 1:
        return part.astype(np.uint16).view(dtype).reshape(shape)
    return part.astype(dtype, copy=False).reshape(shape)


def weight_input(index: int) -> str:
    return f"_weight_{index}"


@functools.cache
def input_name(field: str) -> str:
    """Returns the field's path, unless the graph cannot have that name or needs it itself."""
    is_taken = field in ("", NOISE_INPUT, *OUTPUTS) or re.fullmatch(r"_weight_\d+", field)
    return f"observation/{field}" if is_taken else field


def graph_inputs(observation: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the fields by input name. One that may clash with an action's part has two."""
    renamed = {
        f"observation/{n}": x for n, x in observation.items() if n.startswith(f"{ACTION_OUTPUT}/")
    }
    return renamed | {input_name(field): values for field, values in observation.items()}


def action_outputs(action: Field) -> list[str]:
    return [f"{ACTION_OUTPUT}/{part.name}" for part in action.parts] or [ACTION_OUTPUT]


def joined_actions(action: Field, outputs: Any) -> Array:
    """Returns a batch of flat actions, from an export's outputs by name or from its only one."""
    if not action.parts:
        return np.asarray(outputs[ACTION_OUTPUT] if isinstance(outputs, Mapping) else outputs)
    return flat_actions(
        action, {p.name: outputs[f"{ACTION_OUTPUT}/{p.name}"] for p in action.parts}
    )


def open_session(
    model: bytes, threads: int = 1, constants: Mapping[str, Array] | None = None
) -> onnxruntime.InferenceSession:
    """Returns a session on the CPU. `constants` are the graph's external data, by name."""
    onnxruntime.disable_telemetry_events()  # All that is left if it was imported before Rollcast.
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.inter_op_num_threads = 1
    options.log_severity_level = 4  # Faults are raised too.
    # A spinning thread would take its core from another role.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    if constants:
        values = [*map(onnxruntime.OrtValue.ortvalue_from_numpy, constants.values())]
        options.add_external_initializers(list(constants), values)
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
