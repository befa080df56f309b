"""Trains an environment and a network that are both defined in this script.

    python examples/custom_env.py

The other processes import this file, so it trains only under the guard at its end.
"""

import argparse
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

import distributed

Observation = dict[str, np.ndarray]
MOVES = 0.1 * np.float32([[1, 0], [-1, 0], [0, 1], [0, -1]])


class Homing(gymnasium.Env):
    """Walk to a goal. A step towards it earns up to 1, and a step away costs as much."""

    observation_space = spaces.Dict(
        position=spaces.Box(-4, 4, (2,), np.float32), goal=spaces.Box(-1, 1, (2,), np.float32)
    )
    action_space = spaces.Discrete(len(MOVES))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Observation, dict]:
        super().reset(seed=seed)
        self.position, self.goal = self.np_random.uniform(-1, 1, (2, 2)).astype(np.float32)
        return {"position": self.position, "goal": self.goal}, {}

    def step(self, action: int) -> tuple[Observation, float, bool, bool, dict]:
        before = np.linalg.norm(self.goal - self.position)
        self.position = self.position + MOVES[action]
        after = np.linalg.norm(self.goal - self.position)
        arrived = bool(after < 0.1)
        observation = {"position": self.position, "goal": self.goal}
        return observation, float(10 * (before - after)), arrived, False, {"arrived": arrived}


def offset_encoder(spec: Any) -> Any:
    """Returns a Keras layer from the observation's leaves, by name, to one vector."""
    import tensorflow as tf  # Here, so that only the processes with a network load it.

    class OffsetEncoder(tf.keras.layers.Layer):
        """Only the way to the goal matters, wherever the two are."""

        def __init__(self) -> None:
            super().__init__()
            self.features = tf.keras.layers.Dense(32, "tanh")

        def call(self, leaves: dict[str, tf.Tensor]) -> tf.Tensor:
            return self.features(leaves["goal"] - leaves["position"])

    return OffsetEncoder()


def main() -> None:
    parser = argparse.ArgumentParser(description="Trains a custom network on a custom task.")
    parser.add_argument("--root_dir", default="results/homing")
    parser.add_argument("--steps", type=int, default=40_960)
    options = parser.parse_args()

    result = distributed.train(
        options.root_dir,
        env=Homing,
        max_episode_steps=30,
        policy_kwargs={"encoder": offset_encoder, "net_arch": [32]},
        gin_bindings=[
            "Env.info_metrics = ['arrived']",
            "Evaluation.video = False",
            "PPO.normalize_observations = False",  # It would scale the two leaves apart.
        ],
        total_timesteps=options.steps,
        learning_rate=0.003,
        gamma=0.5,
        force=True,
    )
    policy = distributed.load_policy(options.root_dir)
    action = policy({"position": [0, 0], "goal": [0, 1]})
    print(f"The policy scores {result.fitness:.1f}. With the goal above, its action is {action}.")


if __name__ == "__main__":
    main()
