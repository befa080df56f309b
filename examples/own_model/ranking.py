"""A model that scores each candidate with shared weights, from its id and its heavy-tailed cost.

cd examples/own_model
rollcast train --gin_files=ranking.gin
rollcast export --root_dir=results/... --format=tflite --output=shipped
"""

import tensorflow as tf

from distributed.extend import EnvSpec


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
