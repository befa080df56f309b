"""A model that scores each candidate with shared weights, from its id and its heavy-tailed cost.

cd examples/own_model
rollcast train --gin_files=ranking.gin
rollcast export --root_dir=results/... --format=tflite --output=shipped
"""

import gymnasium
import numpy as np
import tensorflow as tf
from gymnasium import spaces

from distributed.extend import EnvSpec

ITEMS, CANDIDATES, ROUNDS = 20, 5, 10


class Shop(gymnasium.Env):
    """Offers some items in each round. Choosing the cheapest of those with an even id earns 1."""

    observation_space = spaces.Dict(
        item=spaces.Box(0, ITEMS - 1, (CANDIDATES,), np.int32),
        cost=spaces.Box(0, np.inf, (CANDIDATES,), np.float32),
    )
    action_space = spaces.Discrete(CANDIDATES)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[dict, dict]:
        super().reset(seed=seed)
        self.round = 0
        return self.offer(), {}

    def step(self, action: int) -> tuple[dict, float, bool, bool, dict]:
        reward = float(action == self.best)
        self.round += 1
        return self.offer(), reward, self.round == ROUNDS, False, {}

    def offer(self) -> dict:
        item = self.np_random.integers(ITEMS, size=CANDIDATES, dtype=np.int32)
        item[self.np_random.integers(CANDIDATES)] &= ~1  # At least one is even.
        cost = self.np_random.lognormal(0, 5, CANDIDATES).astype(np.float32)
        self.best = np.where(item % 2, np.inf, cost).argmin()
        return {"item": item, "cost": cost}


class CandidateScorer(tf.keras.layers.Layer):
    def __init__(self, spec: EnvSpec, width: int = 32) -> None:
        super().__init__()
        item = next(field for field in spec.observation if field.name == "item")
        self.embedding = tf.keras.layers.Embedding(int(max(item.high)) + 1, 8)
        self.hidden = tf.keras.layers.Dense(width, "relu")
        self.score, self.value = tf.keras.layers.Dense(1), tf.keras.layers.Dense(1)

    def call(self, fields: dict[str, tf.Tensor]) -> dict[str, tf.Tensor]:
        # [batch, candidate, feature]
        features = tf.concat([self.embedding(fields["item"]), fields["cost"][..., None]], -1)
        hidden = self.hidden(features)
        return {
            "logits": self.score(hidden)[..., 0],
            "value": self.value(tf.reduce_mean(hidden, 1))[:, 0],
        }
