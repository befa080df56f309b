"""The recurrent core between a policy's encoder and its heads, in operations that convert."""

import numpy as np
import tensorflow as tf

from distributed.algorithms.networks.preprocessing import Tensors
from distributed.algorithms.networks.recurrent_cells import GRU, LSTM
from distributed.envs.spec import LAST_REWARD, Field
from distributed.run.settings import Policy


class RecurrentCore(tf.keras.layers.Layer):
    """A GRU or an LSTM.

    A policy's state is what the cell carries (an LSTM's output, then its cell state), followed by
    the last action if `Policy.memory_inputs` has it.
    """

    def __init__(self, policy: Policy, action: Field) -> None:
        super().__init__(name="core", autocast=False)
        self._cell, self._action = LSTM() if policy.memory == "lstm" else GRU(), action
        self._takes_action = "action" in policy.memory_inputs
        self._takes_reward = "reward" in policy.memory_inputs
        size = self.output_size = policy.memory_size
        gates, self.carried_size = size * self._cell.gates, size * self._cell.parts
        self.state_size = self.carried_size + self._takes_action * _encoded_size(action)
        bias = tf.keras.initializers.Constant(self._cell.initial_bias(size))
        self.input_gates = tf.keras.layers.Dense(
            gates, kernel_initializer="lecun_normal", bias_initializer=bias, name="input_gates"
        )
        self.recurrent_kernel = self.add_weight(
            "recurrent_kernel", (size, gates), initializer="orthogonal"
        )

    def call(
        self, features: tf.Tensor, observation: Tensors, state: tf.Tensor, first: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Takes one step. Returns the output, and what the cell carries on."""
        gates, carried = self._inputs(features, observation, state, first)
        parts = self._cell.step(
            gates, tf.split(carried, self._cell.parts, 1), self.recurrent_kernel
        )
        return parts[0], tf.concat(parts, 1)

    def over_sequences(
        self,
        features: tf.Tensor,
        observation: Tensors,
        state: tf.Tensor,
        first: tf.Tensor,
        restart: tf.Tensor,
        length: int,
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """See `Actor.remember_sequences`."""
        gates, stored = self._inputs(features, observation, state, first)
        kept = tf.cast(~(restart | first), tf.float32)[:, None]
        gates, stored, kept = (
            tf.transpose(tf.reshape(values, [-1, length, values.shape[1]]), [1, 0, 2])
            for values in (gates, stored, kept)
        )
        kept *= tf.constant(np.arange(length)[:, None, None] > 0, tf.float32)
        kernel = tf.convert_to_tensor(self.recurrent_kernel)
        parts = self._cell.scan(gates, tf.split(stored, self._cell.parts, 2), kept, kernel)
        parts = [tf.reshape(tf.transpose(x, [1, 0, 2]), [-1, self.output_size]) for x in parts]
        return parts[0], tf.concat(parts, 1)

    def next_state(self, carried: tf.Tensor, choice: tf.Tensor) -> tf.Tensor:
        if not self._takes_action:
            return carried
        return tf.concat([carried, *_encoded(self._action, tf.cast(choice, tf.float32))], 1)

    def _inputs(
        self, features: tf.Tensor, observation: Tensors, state: tf.Tensor, first: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns the inputs' share of the gates, and the cell's part of the state."""
        state = tf.where(first[:, None], 0.0, state)
        inputs = [features, state[:, self.carried_size :]] if self._takes_action else [features]
        if self._takes_reward:  # On a logarithmic scale, as rewards have any size.
            reward = tf.convert_to_tensor(observation[LAST_REWARD])[:, None]
            inputs.append(
                tf.math.log(1 + tf.nn.relu(reward)) - tf.math.log(1 + tf.nn.relu(-reward))
            )
        return self.input_gates(tf.concat(inputs, 1)), state[:, : self.carried_size]


def _encoded_size(action: Field) -> int:
    discrete, continuous = action.discrete, action.continuous
    return (sum(discrete.choices) if discrete else 0) + (continuous.size if continuous else 0)


def _encoded(action: Field, choice: tf.Tensor) -> list[tf.Tensor]:
    """Discrete elements become one-hot. Continuous ones are limited to the action's bounds."""
    parts, counts = [], action.discrete.choices if action.discrete else ()
    if counts:
        element = np.repeat(np.arange(len(counts)), counts)
        value = np.concatenate([np.arange(count, dtype=np.float32) for count in counts])
        parts.append(tf.cast(tf.equal(tf.gather(choice, element, axis=1), value), tf.float32))
    if box := action.continuous:
        limit = np.where(box.bounded, 1, np.finfo(np.float32).max).astype(np.float32)
        parts.append(tf.minimum(tf.maximum(choice[:, len(counts) :], -limit), limit))
    return parts
