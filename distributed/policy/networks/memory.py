"""A policy's state, and the recurrent core that carries it, in operations that convert."""

from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from distributed.config.settings.shared import Policy
from distributed.envs.spec.fields import LAST_REWARD, Field
from distributed.policy.networks.preprocessing import Tensors
from distributed.policy.networks.recurrent_cells import GRU, LSTM

LAST_ACTION = "_last_action"


class Memory(NamedTuple):
    """What each row of a batch was given when it was collected. Sequences lie one after another.

    Attributes:
        state: Is used at a sequence's start, and where `restart`. Elsewhere the state is that of
            the row before, and gradients cross.
        first: The step starts an episode, so its state counts as zeros.
        restart: It does not follow the row before. Single steps need none.
    """

    state: Any
    first: Any
    restart: Any = ()


class StateLayout:
    """A state is what the memory carries, and then the last action if `memory_inputs` has that."""

    def __init__(self, policy: Policy, action: Field, carried_size: int) -> None:
        self._action = action
        self._takes_reward = "reward" in policy.memory_inputs
        self._action_size = _encoded_size(action) if "action" in policy.memory_inputs else 0
        self.carried_size = carried_size
        self.size = carried_size + self._action_size

    def next_state(self, carried: tf.Tensor, choice: tf.Tensor) -> tf.Tensor:
        if not self._action_size:
            return carried
        return tf.concat([carried, *_encoded(self._action, tf.cast(choice, tf.float32))], 1)

    def along(self, start: tf.Tensor, choice: tf.Tensor) -> tf.Tensor:
        """Returns a `Memory.state` for sequences, from their `start` and their flat choices.

        Its axes are [sequence, time, state]. After the start, only the last action is read.
        """
        after = self.next_state(tf.zeros([choice.shape[0], self.carried_size]), choice)
        after = tf.reshape(after, [start.shape[0], -1, self.size])
        return tf.concat([start[:, None], after[:, :-1]], 1)

    def without_past(self, state: tf.Tensor) -> tf.Tensor:
        """Returns a state that has only the last action of `state`, which is another network's."""
        action = state[..., state.shape[-1] - self._action_size :]
        return tf.concat([tf.zeros([*state.shape[:-1], self.carried_size]), action], -1)

    def split(self, observation: Tensors, memory: Memory) -> tuple[tf.Tensor, dict[str, tf.Tensor]]:
        """Returns what is carried, and the last action and reward as inputs by name."""
        state = tf.where(memory.first[:, None], 0.0, memory.state)
        inputs = {LAST_ACTION: state[:, self.carried_size :]} if self._action_size else {}
        if self._takes_reward:  # On a logarithmic scale, as rewards have any size.
            reward = tf.convert_to_tensor(observation[LAST_REWARD])[:, None]
            gain, loss = tf.nn.relu(reward), tf.nn.relu(-reward)
            inputs[LAST_REWARD] = tf.math.log(1 + gain) - tf.math.log(1 + loss)
        return state[:, : self.carried_size], inputs


class RecurrentCore(tf.keras.layers.Layer):
    """A GRU, or an LSTM, which carries its output and then its cell state."""

    def __init__(self, policy: Policy, action: Field) -> None:
        super().__init__(name="core", autocast=False)
        self._cell = LSTM() if policy.memory == "lstm" else GRU()
        size = self.output_size = policy.memory_size
        gates = size * self._cell.gates
        self.state_layout = StateLayout(policy, action, size * self._cell.parts)
        bias = tf.keras.initializers.Constant(self._cell.initial_bias(size))
        self.input_gates = tf.keras.layers.Dense(
            gates, kernel_initializer="lecun_normal", bias_initializer=bias, name="input_gates"
        )
        self.recurrent_kernel = self.add_weight(
            "recurrent_kernel", (size, gates), initializer="orthogonal"
        )

    def call(
        self, features: tf.Tensor, observation: Tensors, memory: Memory, length: int = 1
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns each row's output, and what it carries on, for sequences of `length` rows."""
        carried, inputs = self.state_layout.split(observation, memory)
        gates = self.input_gates(tf.concat([features, *inputs.values()], 1))
        if length == 1:
            state = tf.split(carried, self._cell.parts, 1)
            parts = self._cell.step(gates, state, self.recurrent_kernel)
            return parts[0], tf.concat(parts, 1)
        kept = tf.cast(~(memory.restart | memory.first), tf.float32)[:, None]
        gates, carried, kept = (  # [time, sequence, width]
            tf.transpose(tf.reshape(values, [-1, length, values.shape[1]]), [1, 0, 2])
            for values in (gates, carried, kept)
        )
        kept *= tf.constant(np.arange(length)[:, None, None] > 0, tf.float32)
        kernel = tf.convert_to_tensor(self.recurrent_kernel)
        parts = self._cell.scan(gates, tf.split(carried, self._cell.parts, 2), kept, kernel)
        parts = [tf.reshape(tf.transpose(x, [1, 0, 2]), [-1, self.output_size]) for x in parts]
        return parts[0], tf.concat(parts, 1)


def episode_starts(observation: Tensors, state_size: int) -> Memory:
    """Returns the memory for a batch whose rows each start an episode."""
    size = tf.shape(next(iter(observation.values())))[0]
    return Memory(tf.zeros([size, state_size]), tf.ones([size], tf.bool))


def _encoded_size(action: Field) -> int:
    discrete, continuous = action.discrete, action.continuous
    return (sum(discrete.choices) if discrete else 0) + (continuous.size if continuous else 0)


def _encoded(action: Field, choice: tf.Tensor) -> list[tf.Tensor]:
    """Returns a choice's discrete elements as one-hot, and its continuous ones within bounds."""
    parts = []
    counts = action.discrete.choices if action.discrete else ()
    if counts:
        element = np.repeat(np.arange(len(counts)), counts)
        value = np.concatenate([np.arange(count, dtype=np.float32) for count in counts])
        parts.append(tf.cast(tf.equal(tf.gather(choice, element, axis=1), value), tf.float32))
    if box := action.continuous:
        limit = np.where(box.bounded, 1, np.finfo(np.float32).max).astype(np.float32)
        parts.append(tf.minimum(tf.maximum(choice[:, len(counts) :], -limit), limit))
    return parts
