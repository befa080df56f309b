"""Runs an exported policy with only NumPy and ONNX Runtime.

    python examples/onnx_inference.py RUN_DIR/policy/policy.onnx '{"observation": [0, 0, 0.1, 0]}'

The second argument holds one observation: a value for each input of the model.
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
    dtypes["action_mask"] = "bool"
    # The model takes a batch, of one here. Normalisation and action scaling are inside it.
    batch = {name: np.array([x], dtypes[name]) for name, x in json.loads(observation).items()}
    (actions,) = session.run(["action"], batch)
    print(f"Action: {actions[0]}")


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(*sys.argv[1:])
