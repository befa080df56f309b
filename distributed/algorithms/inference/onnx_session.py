"""ONNX Runtime sessions, and the names in a policy's graph."""

import functools
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnxruntime

from distributed.envs.actions import flat_actions
from distributed.envs.spec import Array, Field, Observation

NOISE = "_noise"
ACTION = "action"
OUTPUTS = (ACTION, "_choice", "_log_prob")
# Only the graph of an actor with state has these three.
STATE, FIRST, NEXT_STATE = "_state", "_first", "_next_state"
EXTRA_PREFIX = "_extra/"


@functools.cache
def input_name(field: str) -> str:
    """Is the field's path, unless the graph cannot have that name or needs it itself."""
    is_taken = field in ("", NOISE, *OUTPUTS) or re.fullmatch(r"_weight_\d+", field)
    return f"observation/{field}" if is_taken else field


def graph_inputs(observation: Observation) -> Observation:
    """A field that a part of a composite action could clash with is given under both names."""
    renamed = {f"observation/{n}": x for n, x in observation.items() if n.startswith(f"{ACTION}/")}
    return renamed | {input_name(field): values for field, values in observation.items()}


def action_outputs(action: Field) -> list[str]:
    return [f"{ACTION}/{part.name}" for part in action.parts] or [ACTION]


def joined_actions(action: Field, outputs: Any) -> Array:
    """Returns a batch of flat actions, from an export's outputs by name or from its only one."""
    if not action.parts:
        return np.asarray(outputs[ACTION] if isinstance(outputs, Mapping) else outputs)
    return flat_actions(action, {p.name: outputs[f"{ACTION}/{p.name}"] for p in action.parts})


def open_session(model: bytes, threads: int = 1) -> onnxruntime.InferenceSession:
    onnxruntime.disable_telemetry_events()  # All that is left if it was imported before Rollcast.
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.inter_op_num_threads = 1
    options.log_severity_level = 4  # Faults are raised too.
    # A spinning thread would take its core from another role.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
