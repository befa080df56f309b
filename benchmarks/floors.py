"""Plain programs that do the core of a command's work without Rollcast, and check nothing.

Each imports only what it needs. Usage: python -m benchmarks.floors NAME ARGUMENT...
"""

import csv
import os
import sys

import numpy as np


def fit(data: str, width: str, epochs: str) -> None:
    """Clones demonstrations with Keras, in minibatches of `pretrain`'s size."""
    import tensorflow as tf

    arrays = np.load(data)
    hidden = [tf.keras.layers.Dense(int(width), "tanh") for _ in range(2)]
    model = tf.keras.Sequential([*hidden, tf.keras.layers.Dense(3)])
    loss = tf.keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile("adam", loss, steps_per_execution=64)
    examples = arrays["observation"], arrays["action"]
    model.fit(*examples, batch_size=256, epochs=int(epochs), validation_split=0.1, verbose=0)


def play(model: str, env_id: str, episodes: str) -> None:
    """Plays the evaluator's episodes with ONNX Runtime."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import gymnasium
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model, options)
    env = gymnasium.make(env_id)
    for episode in range(int(episodes)):
        observation, _ = env.reset(seed=10_000 + episode)
        terminated = truncated = False
        while not (terminated or truncated):
            (actions,) = session.run(None, {"observation": observation[None]})
            observation, _, terminated, truncated, _ = env.step(actions[0])


def resave(model: str, output: str) -> None:
    """Loads a SavedModel, and saves it again."""
    os.environ["WRAPT_DISABLE_EXTENSIONS"] = "1"
    import tensorflow as tf
    import tensorflow_probability as tfp

    assert tfp.distributions  # Using it registers the type that a greedy policy returns.
    tf.saved_model.save(tf.saved_model.load(model), output)


def read_metrics(*runs: str) -> None:
    """Reads the training return of each run."""
    for run in runs:
        with open(f"{run}/metrics.csv", newline="") as file:
            np.array([row["train/return"] for row in csv.DictReader(file)], float)


if __name__ == "__main__":
    programs = {program.__name__: program for program in (fit, play, resave, read_metrics)}
    programs[sys.argv[1]](*sys.argv[2:])
    os._exit(0)  # As Rollcast's commands do, without the interpreter's slow tear-down.
