"""Evaluates networks before and after the steps of one minibatch, with memory or without."""

from typing import Any

import tensorflow as tf

from distributed.algorithms.devices.replicas import gathered
from distributed.algorithms.replay.settings import QLearningSettings
from distributed.experience.replay_rows import Sequences, Transitions
from distributed.policy.actor import Actor
from distributed.policy.models import Output
from distributed.policy.networks.layer_losses import keeping_layer_losses
from distributed.policy.networks.memory import Memory


class TransitionBatch:
    """One minibatch of independent transitions, which are its `steps`."""

    def __init__(self, steps: Transitions) -> None:
        self.steps = steps

    def before(self, network: Any) -> Output:
        """Returns what an `Actor`, or critics, give for each step's observation."""
        output: Output = network.forward(self.steps.observation)
        return output

    def after(self, network: Any) -> Output:
        """Returns that for the observations that followed."""
        output: Output = network.forward(self.steps.next_observation)
        return output

    def before_and_after(self, network: Any) -> tuple[Output, Output]:
        after = self.after(network)  # First, as a layer's `add_loss` counts for its last call.
        return self.before(network), after

    def returns(self, bootstrap: tf.Tensor) -> tf.Tensor:
        """Returns the n-step returns, from the value after each step: [batch], or [batch, n]."""
        reward, discount = (_like(x, bootstrap) for x in (self.steps.reward, self.steps.discount))
        return reward + discount * bootstrap

    def at_bootstrap(self, values: tf.Tensor) -> tf.Tensor:
        """Returns, of values for what followed each step, those that its return ends with."""
        return values


class SequenceBatch:
    """One minibatch of sequences, as R2D2 trains on them. It has `TransitionBatch`'s methods.

    Args:
        sequences: With the axes [sequence, time].
        settings: Give the burn-in, the length and the steps of a return.
        is_static: All shapes must be known, at the cost of encoding every observation twice.

    Attributes:
        steps: Those after the burn-in, flat.
    """

    def __init__(self, sequences: Sequences, settings: QLearningSettings, is_static: bool) -> None:
        self._settings = settings
        self._is_static = is_static
        weight = sequences.steps.weight
        unweighted = sequences._replace(steps=sequences.steps._replace(weight=()))
        self._burn_in = tf.nest.map_structure(lambda x: x[:, : settings.burn_in], unweighted)
        self._trained = tf.nest.map_structure(lambda x: x[:, settings.burn_in :], unweighted)
        self.steps = _flat(self._trained.steps._replace(weight=weight))
        restart = self._trained.restart
        self._goes_on = _shifted(~restart, tf.zeros_like(restart[:, :1]))  # [sequence, time]

    def before(self, network: Any) -> Output:
        start = _stored_state(network, self._trained)[:, 0]
        if burn_in := self._settings.burn_in:
            earlier = _unroll(network, self._burn_in, _stored_state(network, self._burn_in)[:, 0])
            carried = tf.stop_gradient(earlier.carried[burn_in - 1 :: burn_in])
            renewed = network.state_layout.next_state(carried, self._burn_in.steps.choice[:, -1])
            start = tf.where(self._trained.restart[:, :1], start, renewed)
        return _unroll(network, self._trained, start)

    def after(self, network: Any) -> Output:
        return self.before_and_after(network)[1]

    def before_and_after(self, network: Any) -> tuple[Output, Output]:
        """Takes what follows a step from the next row, and runs the network where none does."""
        before = self.before(network)
        goes_on = _flat(self._goes_on)
        count = goes_on.shape[0]
        ends = tf.range(count) if self._is_static else tf.where(~goes_on)[:, 0]
        given = self.steps.next_observation, before.carried, self.steps.choice
        observation, carried, choice = gathered(given, ends)
        state = network.state_layout.next_state(carried, choice)
        with keeping_layer_losses(network):
            at_ends = network.forward(observation, Memory(state, tf.zeros_like(ends, tf.bool)))
        if self._is_static:
            return before, at_ends
        end_rows = count + tf.cumsum(tf.cast(~goes_on, tf.float32), exclusive=True)
        rows = tf.where(goes_on, tf.range(1, count + 1), tf.cast(end_rows, tf.int32))

        def following(own: Any, last: Any) -> Any:
            is_per_step = isinstance(own, tf.Tensor) and not isinstance(own, tf.Variable)
            return tf.gather(tf.concat([own, last], 0), rows) if is_per_step else own

        return before, tf.nest.map_structure(following, before, at_ends)

    def returns(self, bootstrap: tf.Tensor) -> tf.Tensor:
        bootstrap = tf.reshape(bootstrap, [*self._goes_on.shape, *bootstrap.shape[1:]])
        steps = self._trained.steps
        reward, discount, goes_on = (
            _like(x, bootstrap) for x in (steps.reward, steps.discount, self._goes_on)
        )
        returns = reward + discount * bootstrap
        for _ in range(self._settings.n_step_returns - 1):
            later = _shifted(returns, returns[:, :1])
            returns = reward + discount * tf.where(goes_on, later, bootstrap)
        return _flat(returns)

    def at_bootstrap(self, values: tf.Tensor) -> tf.Tensor:
        own = last = tf.reshape(values, [*self._goes_on.shape, *values.shape[1:]])
        for _ in range(self._settings.n_step_returns - 1):
            last = tf.where(_like(self._goes_on, own), _shifted(last, last[:, :1]), own)
        return _flat(last)


ReplayBatch = TransitionBatch | SequenceBatch


def _stored_state(network: Any, sequences: Sequences) -> tf.Tensor:
    """Returns the collector's state for an actor. A critic has only its burn-in."""
    if isinstance(network, Actor):
        return sequences.state
    return network.state_layout.without_past(sequences.state)


def _unroll(network: Any, sequences: Sequences, start: tf.Tensor) -> Output:
    """Runs a network along sequences, from the state `start`."""
    along = network.state_layout.along(start, _flat(sequences.steps.choice))
    is_stored = tf.pad(sequences.restart[:, 1:, None], [[0, 0], [1, 0], [0, 0]])
    state = tf.where(is_stored, _stored_state(network, sequences), along)
    memory = _flat(Memory(state, sequences.first, sequences.restart))
    length = sequences.first.shape[1]
    output: Output = network.forward(_flat(sequences.steps.observation), memory, length)
    return output


def _like(values: tf.Tensor, other: tf.Tensor) -> tf.Tensor:
    """Adds an axis for quantiles, if `other` has one."""
    return values[..., None] if other.shape.rank > values.shape.rank else values


def _flat(structure: Any) -> Any:
    """Joins the axes [sequence, time]."""
    return tf.nest.map_structure(lambda x: tf.reshape(x, [-1, *x.shape[2:]]), structure)


def _shifted(values: tf.Tensor, filler: tf.Tensor) -> tf.Tensor:
    """Gives each step the value of the next."""
    return tf.concat([values[:, 1:], filler], 1)
