"""Whole models, optimisers and schedules as users write them, for `known_answers.Cue`."""

import functools
import math

import numpy as np
import tensorflow as tf
from tf_agents.networks import encoding_network, network, value_rnn_network


class Plain(tf.keras.layers.Layer):
    def __init__(self, spec, fault=None):
        super().__init__()
        is_box, self.fault = spec.action.kind == "box", fault
        self.key = "mean" if is_box else "logits"
        self.policy = tf.keras.layers.Dense(
            spec.action.size if is_box else sum(spec.action.choices)
        )
        self.value = tf.keras.layers.Dense(1)

    def features(self, fields):
        return fields["observation"]

    def call(self, fields):
        features = self.features(fields)
        policy, value = self.policy(features), self.value(features)[:, 0]
        return {
            None: {self.key: policy, "value": value},
            "no_value": {self.key: policy},
            "no_policy": {"value": value},
            "tuple": (policy, value),
            "column": {self.key: policy, "value": value[:, None]},
            "narrow": {self.key: policy[:, 1:], "value": value},
            "unbatched": {self.key: policy, "value": value[:1]},
        }[self.fault]


class Tables(Plain):
    """Each instance draws other tables, so it acts as the learner does only if they travel."""

    def __init__(self, spec):
        super().__init__(spec)
        random = np.random.default_rng()
        self.order = tf.Variable(random.permutation(16)[:3] + 2**40, trainable=False)
        self.offset = tf.Variable(np.int32(-random.integers(1, 2**30)), trainable=False)
        self.is_kept = tf.Variable(random.random(8) < 0.8, trainable=False)
        self.table = tf.constant(random.normal(size=(16, 8)), tf.float32)

    def features(self, fields):
        row = tf.gather(self.order, fields["observation"] - 5) - 2**40
        shift = tf.cast(-self.offset % 7, tf.float32)
        return tf.gather(self.table, row) * tf.cast(self.is_kept, tf.float32) + shift


class AttentionMask(Plain):
    def __init__(self, spec):
        super().__init__(spec)
        self.mask = tf.constant([0, 0, -np.inf])

    def features(self, fields):
        return tf.nn.softmax(fields["observation"] + self.mask)


class HashTable(Plain):
    def __init__(self, spec):
        super().__init__(spec)
        keys, rows = (tf.constant(each, tf.int64) for each in ([5, 6, 7], [2, 0, 1]))
        self.rows = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(keys, rows), 0)

    def features(self, fields):
        return tf.one_hot(self.rows.lookup(fields["observation"]), 3)


class Graph(tf.keras.layers.Layer):
    """One round of messages along fixed edges, and a logit for each node."""

    def __init__(self, spec):
        super().__init__()
        self.nodes = spec.action.choices[0]
        self.neighbour = tf.constant(np.random.default_rng().permutation(self.nodes))
        self.embedding = self.add_weight("embedding", (self.nodes, 4))
        self.query = tf.keras.layers.Dense(4)

    def call(self, fields):
        nodes = tf.tanh(self.embedding + tf.gather(self.embedding, self.neighbour))
        query = self.query(fields["observation"])
        return {"logits": tf.matmul(query, nodes, transpose_b=True), "value": query[:, 0]}


def stock_encoder(spec):
    specs = {"0": tf.TensorSpec([2]), "1": tf.TensorSpec([2])}
    if len(spec.observation) == 1:
        return encoding_network.EncodingNetwork(tf.TensorSpec([3]), fc_layer_params=(8,))
    return encoding_network.EncodingNetwork(
        tuple(specs.values()),
        preprocessing_combiner=tf.keras.layers.Concatenate(),
        fc_layer_params=(8,),
    )


def recurrent_encoder(spec) -> network.Network:
    return value_rnn_network.ValueRnnNetwork(tf.TensorSpec([3]))


def halved_late(progress):
    return 0.01 if progress < 0.5 else 0.005


def untraceable(progress):
    return math.cos(progress)


def negative(progress):
    return 0.5 - progress


def own_rate():
    return tf.keras.optimizers.legacy.SGD(0.25)


def own_schedule():
    return tf.keras.optimizers.Adam(tf.keras.optimizers.schedules.ExponentialDecay(0.01, 8, 0.5))


def rate_as_function():
    return tf.keras.optimizers.legacy.SGD(lambda: 0.1)


@functools.cache
def one_instance():
    return tf.keras.optimizers.legacy.Adam()


class EagerOnly(tf.keras.optimizers.SGD):
    def update_step(self, gradient, variable):
        variable.assign_sub(gradient.numpy())


class Featured(tf.keras.layers.Layer):
    """Gives `features`, and whichever outputs PPO, SAC or DQN needs."""

    def __init__(self, spec, outputs=("logits", "q", "value")):
        super().__init__()
        size = spec.action.size if spec.action.continuous else sum(spec.action.choices)
        self.hidden = tf.keras.layers.Dense(32, "tanh")
        self.heads = {n: tf.keras.layers.Dense(1 if n == "value" else size) for n in outputs}

    def outputs_of(self, features):
        outputs = {name: head(features) for name, head in self.heads.items()}
        return {n: x[:, 0] if n == "value" else x for n, x in outputs.items()}

    def call(self, fields):
        features = self.hidden(tf.concat(list(fields.values()), 1))
        return self.outputs_of(features) | {"features": features}


class Remembering(Featured):
    state_size = 16

    def __init__(self, spec, **options):
        super().__init__(spec, **options)
        self.cell = tf.keras.layers.GRUCell(self.state_size)

    def call(self, fields, state, first):
        output, state = self.cell(self.hidden(tf.concat(list(fields.values()), 1)), state)
        return self.outputs_of(output), state
