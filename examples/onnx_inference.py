"""Runs an exported policy with only NumPy and ONNX Runtime.

    python examples/onnx_inference.py RUN_DIR/policy/policy.onnx '{"observation": [0, 0, 0.1, 0]}'

The second argument holds one observation: a value for each input of the model. A policy with memory
acts as at an episode's start, unless `_state` and `_last_reward` are among them. A policy whose
policy.json has `"greedy": false` scored better by sampling: run its sampling.onnx instead.
"""

import json
import os
import sys

import numpy as np

# ONNX Runtime sends usage data to Microsoft, unless this is set before it is imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
import onnxruntime


def main(path: str, observation: str) -> None:
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    about = json.loads(session.get_modelmeta().custom_metadata_map["rollcast"])
    print(f"Trained on {about['env']} for {about['env_steps']:,} steps.")

    dtypes = {leaf["name"]: leaf["dtype"] for leaf in about["spaces"]["observation"]}
    dtypes |= {"action_mask": "bool", "_state": "float32", "_last_reward": "float32"}
    memory = [each for each in session.get_inputs() if each.name in ("_state", "_last_reward")]
    values = {each.name: np.zeros(each.shape[1:]) for each in memory} | json.loads(observation)
    # The model takes a batch, of one here. Normalisation and action scaling are inside it.
    batch = {name: np.array([x], dtypes[name]) for name, x in values.items()}
    if any(each.name == "_noise" for each in session.get_inputs()):
        kind, size = about["noise"]  # "normal" or "gumbel".
        batch["_noise"] = getattr(np.random.default_rng(), kind)(size=(1, size)).astype("float32")
    for output, (value,) in zip(session.get_outputs(), session.run(None, batch), strict=True):
        print(f"{output.name.replace('action', 'Action', 1)}: {value}")


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(*sys.argv[1:])
