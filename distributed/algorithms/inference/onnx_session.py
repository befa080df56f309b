"""ONNX Runtime sessions, and the names in a policy's graph."""

import functools
import re

import onnxruntime

from distributed.envs.spec import Observation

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
    return {input_name(field): values for field, values in observation.items()}


def open_session(model: bytes, threads: int = 1) -> onnxruntime.InferenceSession:
    onnxruntime.disable_telemetry_events()  # All that is left if it was imported before Rollcast.
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.inter_op_num_threads = 1
    options.log_severity_level = 4  # Faults are raised too.
    # A spinning thread would take its core from another role.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
