"""ONNX Runtime sessions, and the names in a policy's graph."""

import onnxruntime

NOISE = "_noise"
ACTION = "action"
OUTPUTS = (ACTION, "_choice", "_log_prob")


def open_session(model: bytes, threads: int = 1) -> onnxruntime.InferenceSession:
    onnxruntime.disable_telemetry_events()  # All that is left if it was imported before Rollcast.
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.inter_op_num_threads = 1
    options.log_severity_level = 4  # Faults are raised too.
    # A spinning thread would take its core from another role.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
