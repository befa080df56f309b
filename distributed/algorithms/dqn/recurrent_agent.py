"""R2D2: Q-learning on sequences, from their stored state and after a burn-in."""

from typing import Any

import tensorflow as tf

from distributed.algorithms.dqn.actor import QActor
from distributed.algorithms.dqn.agent import DQNAgent
from distributed.algorithms.dqn.head import ActionValues
from distributed.algorithms.replay.sequences import Sequences
from distributed.algorithms.replicas import gathered
from distributed.run.config import Config


class RecurrentDQNAgent(DQNAgent):
    """Trains on `Sequences`."""

    def __init__(self, actor: QActor, target: QActor, config: Config) -> None:
        super().__init__(actor, target, config)
        settings = config.algorithm
        self._burn_in, self._length = settings.burn_in, settings.block_length
        sequences = settings.batch_size // self._length
        self.replicas.check_divides("DQN.batch_size / DQN.block_length", sequences)

    def _values_and_returns(self, minibatch: Sequences) -> tuple[tf.Tensor, tf.Tensor]:
        steps = self._trained_steps(minibatch)
        # Where the next row is another episode's or is missing, the next observation is encoded.
        goes_on = _shifted(~steps.restart, tf.zeros_like(steps.restart[:, :1]))
        if self._run.xla or isinstance(self._strategy, tf.distribute.TPUStrategy):
            ends = tf.range(self._length * goes_on.shape[0])[:, None]  # Shapes must be static.
        else:
            ends = tf.where(~_flat(goes_on))
        values, by_actor = self._evaluate(self.actor, minibatch, ends)
        _, by_target = self._evaluate(self.target, minibatch, ends)

        bootstrap = self._bootstrap(by_actor, by_target)
        bootstrap = tf.reshape(bootstrap, [-1, self._length, *bootstrap.shape[1:]])
        reward, discount, goes_on = map(self._per_quantile, (steps.reward, steps.discount, goes_on))
        returns = reward + discount * bootstrap
        for _ in range(self._settings.n_step_returns - 1):
            later = _shifted(returns, returns[:, :1])
            returns = reward + discount * tf.where(goes_on, later, bootstrap)
        return values.of(_flat(steps.choice)), _flat(returns)

    def _evaluate(
        self, network: QActor, minibatch: Sequences, ends: tf.Tensor
    ) -> tuple[ActionValues, ActionValues]:
        """Returns the values before and after each trained step, as flat rows."""
        steps = self._trained_steps(minibatch)
        state = steps.state[:, 0]
        if self._burn_in:
            burn_in = _over_time(minibatch, slice(self._burn_in))
            _, carried = self._unroll(network, burn_in, burn_in.state[:, 0])
            last = carried[self._burn_in - 1 :: self._burn_in]
            renewed = network.next_state(tf.stop_gradient(last), burn_in.choice[:, -1])
            state = tf.where(steps.restart[:, :1], state, renewed)
        before, after, choice = _flat((steps.observation, steps.next_observation, steps.choice))
        seen = gathered(after, ends[:, 0])
        features_at_ends = network.encode(self.actor.preparation(seen))
        # Last, so that a layer's `add_loss` is for the trained steps.
        outputs, carried = self._unroll(network, steps, state)

        carried, choice = gathered((carried, choice), ends[:, 0])
        at_ends, _ = network.remember(
            features_at_ends,
            seen,
            network.next_state(carried, choice),
            tf.zeros_like(ends[:, 0], tf.bool),
        )
        following = tf.concat([outputs[1:], outputs[:1]], 0)
        following = tf.tensor_scatter_nd_update(following, ends, at_ends)
        return network.distribution(outputs, before), network.distribution(following, after)

    def _unroll(
        self, network: QActor, steps: Sequences, start: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        assert network.core
        # Within an episode the replay has no state, of which only the last action is read there.
        choice = _flat(steps.choice)
        nothing_carried = tf.zeros([choice.shape[0], network.core.carried_size])
        given = tf.reshape(network.next_state(nothing_carried, choice), steps.state.shape)
        later = tf.where(steps.restart[:, 1:, None], steps.state[:, 1:], given[:, :-1])
        state = tf.concat([start[:, None], later], 1)
        seen, state, first, restart = _flat((steps.observation, state, steps.first, steps.restart))
        features = network.encode(self.actor.preparation(seen))
        length = steps.first.shape[1]
        return network.remember_sequences(features, seen, state, first, restart, length)

    def _observations(self, minibatch: Sequences) -> Any:
        return _flat(self._trained_steps(minibatch).observation)

    def _trained_steps(self, minibatch: Sequences) -> Sequences:
        return _over_time(minibatch, slice(self._burn_in, None))


def _over_time(sequences: Sequences, part: slice) -> Sequences:
    sliced: Sequences = tf.nest.map_structure(lambda x: x[:, part], sequences._replace(weight=()))
    return sliced


def _flat(structure: Any) -> Any:
    """Joins the axes [sequence, time]."""
    return tf.nest.map_structure(lambda x: tf.reshape(x, [-1, *x.shape[2:]]), structure)


def _shifted(values: tf.Tensor, filler: tf.Tensor) -> tf.Tensor:
    """Gives each step the value of the next."""
    return tf.concat([values[:, 1:], filler], 1)
