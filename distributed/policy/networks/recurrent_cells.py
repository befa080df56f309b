"""GRU and LSTM cells, and backpropagation through time over sequences that restart.

TensorFlow's fused recurrent kernels cannot restart within a sequence, and differentiating a
Python loop costs over twice as many small operations as the backward passes here. They compute
every local derivative for all steps at once, and leave only the chain rule to the loop.
"""

import abc
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from distributed.envs.spec.fields import Array

Parts = Sequence[tf.Tensor]
# A longer loop would take too long to trace.
_LONGEST_UNROLLED = 64
_LONGEST_TIME_SCALE = 32


class Cell(abc.ABC):
    """A recurrent cell, whose state has `parts` of equal width. The first is its output."""

    parts: int
    keeping: tuple[int, ...]
    """For each gate, 1 if it keeps the state, -1 if it overwrites it, and else 0."""

    @property
    def gates(self) -> int:
        return len(self.keeping)

    def initial_bias(self, width: int) -> Array:
        """Gives the units a range of time scales, so that a gradient reaches far back at once."""
        keeping = np.log(np.geomspace(1, _LONGEST_TIME_SCALE, width))
        return np.outer(self.keeping, keeping).ravel()

    @abc.abstractmethod
    def step(self, inputs: tf.Tensor, state: Parts, kernel: tf.Tensor) -> Parts:
        """Returns the next state. `inputs` is their share of the gates; `kernel` gives the rest."""

    @abc.abstractmethod
    def _backward(
        self, inputs: tf.Tensor, before: Parts, kernel: tf.Tensor, kept: tf.Tensor, upstream: Parts
    ) -> Parts:
        """Returns the gradients of the inputs' and of the state's share of the gates."""

    def scan(self, inputs: tf.Tensor, stored: Parts, kept: tf.Tensor, kernel: tf.Tensor) -> Parts:
        """Returns the state after each step. All but `kernel` start with [time, sequence].

        A step takes the state of the step before where `kept` is 1, and the `stored` one where it
        is 0, as it must be at the start. Gradients reach `inputs` and `kernel`.
        """
        kept = tf.broadcast_to(kept, tf.shape(stored[0]))
        fresh = [part * (1 - kept) for part in stored]

        def resumed(state: Parts, kept: tf.Tensor, fresh: Parts) -> Parts:
            return [part * kept + new for part, new in zip(state, fresh, strict=True)]

        @tf.custom_gradient
        def run(inputs: tf.Tensor, kernel: tf.Tensor) -> Any:
            def step(state: Parts, given: Parts) -> Parts:
                return self.step(given[0], resumed(state, given[1], given[2:]), kernel)

            # Detached, so that the tape records none of the loop.
            detached = tf.stop_gradient(inputs)
            kernel = tf.stop_gradient(kernel)
            after = _scan(step, [part[0] for part in fresh], [detached, kept, *fresh])

            def gradients(*upstream: tf.Tensor) -> Parts:
                before = resumed([tf.roll(part, 1, 0) for part in after], kept, fresh)
                of_inputs, of_own = self._backward(inputs, before, kernel, kept, upstream)
                return of_inputs, tf.matmul(_rows(before[0]), _rows(of_own), transpose_a=True)

            return after, gradients

        after: Parts = run(inputs, kernel)
        return after


class LSTM(Cell):
    parts = 2
    keeping = (-1, 1, 0, 0)

    def step(self, inputs: tf.Tensor, state: Parts, kernel: tf.Tensor) -> Parts:
        write, forget, read, new = self._gates(inputs, state[0], kernel)
        cell = forget * state[1] + write * new
        return [read * tf.tanh(cell), cell]

    def _gates(self, inputs: tf.Tensor, hidden: tf.Tensor, kernel: tf.Tensor) -> Parts:
        write, forget, read, new = tf.split(inputs + tf.matmul(hidden, kernel), 4, -1)
        return tf.sigmoid(write), tf.sigmoid(forget), tf.sigmoid(read), tf.tanh(new)

    def _backward(
        self, inputs: tf.Tensor, before: Parts, kernel: tf.Tensor, kept: tf.Tensor, upstream: Parts
    ) -> Parts:
        write, forget, read, new = self._gates(inputs, before[0], kernel)
        shown = tf.tanh(forget * before[1] + write * new)
        slopes = [new * _slope(write), before[1] * _slope(forget), shown * _slope(read)]
        slopes.append(write * (1 - new * new))
        local = [tf.concat(slopes, -1), read * (1 - shown * shown), forget * kept, kept]
        transposed = tf.transpose(kernel)

        def step(later: Parts, given: Parts) -> Parts:
            slopes, through_output, through_forget, kept, of_hidden, of_cell = given
            of_hidden += later[0]
            of_cell += later[1] + of_hidden * through_output
            of_gates = tf.concat([of_cell, of_cell, of_hidden, of_cell], 1) * slopes
            return [tf.matmul(of_gates, transposed) * kept, of_cell * through_forget, of_gates]

        start = [tf.zeros_like(each[0]) for each in (kept, kept, inputs)]
        of_gates = _scan(step, start, [*local, *upstream], reverse=True)[2]
        return of_gates, of_gates


class GRU(Cell):
    parts = 1
    keeping = (0, 1, 0)

    def step(self, inputs: tf.Tensor, state: Parts, kernel: tf.Tensor) -> Parts:
        _, update, new, _ = self._gates(inputs, state[0], kernel)
        return [new + update * (state[0] - new)]

    def _gates(self, inputs: tf.Tensor, hidden: tf.Tensor, kernel: tf.Tensor) -> Parts:
        given = tf.split(inputs, 3, -1)
        own = tf.split(tf.matmul(hidden, kernel), 3, -1)
        reset, update = (tf.sigmoid(given[gate] + own[gate]) for gate in (0, 1))
        return reset, update, tf.tanh(given[2] + reset * own[2]), own[2]

    def _backward(
        self, inputs: tf.Tensor, before: Parts, kernel: tf.Tensor, kept: tf.Tensor, upstream: Parts
    ) -> Parts:
        reset, update, new, recalled = self._gates(inputs, before[0], kernel)
        of_new = (1 - update) * (1 - new * new)
        shared = [of_new * recalled * _slope(reset), (before[0] - new) * _slope(update)]
        own_slopes = tf.concat([*shared, of_new * reset], -1)
        transposed = tf.transpose(kernel)

        def step(later: Parts, given: Parts) -> Parts:
            slopes, update, kept, of_hidden = given
            of_hidden += later[0]
            of_own = tf.concat([of_hidden] * 3, 1) * slopes
            return [(of_hidden * update + tf.matmul(of_own, transposed)) * kept, of_hidden]

        start = [tf.zeros_like(kept[0])] * 2
        of_hidden = _scan(step, start, [own_slopes, update, kept, *upstream], reverse=True)[1]
        of_hidden = tf.concat([of_hidden] * 3, -1)
        return of_hidden * tf.concat([*shared, of_new], -1), of_hidden * own_slopes


def _slope(sigmoid: tf.Tensor) -> tf.Tensor:
    return sigmoid * (1 - sigmoid)


def _rows(values: tf.Tensor) -> tf.Tensor:
    return tf.reshape(values, [-1, values.shape[-1]])


def _scan(
    step: Callable[[Parts, Parts], Parts], start: Parts, given: Parts, reverse: bool = False
) -> Parts:
    """Scans as `tf.scan` does, but unrolled where that is affordable, which is faster."""
    if given[0].shape[0] > _LONGEST_UNROLLED:
        return list(tf.scan(step, given, start, parallel_iterations=1, reverse=reverse))
    order = -1 if reverse else 1
    states = [start]
    for each in list(zip(*map(tf.unstack, given), strict=True))[::order]:
        states.append(step(states[-1], each))
    return [tf.stack(part) for part in zip(*states[1:][::order], strict=True)]
