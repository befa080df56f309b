"""Evaluates PPO's policy and value: on a minibatch, and on a whole rollout before an update."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from distributed.algorithms.actor import Actor
from distributed.algorithms.networks.preprocessing import Tensors
from distributed.algorithms.networks.user_model import ModelActor
from distributed.algorithms.replicas import Replicas, gathered
from distributed.algorithms.rollout import Rollout
from distributed.algorithms.unroll import FIRST, STATE
from distributed.envs.spec import GLOBAL_STATE
from distributed.run.errors import SettingsError


class Memory(NamedTuple):
    """For each step, the arguments of `Actor.remember_sequences`."""

    state: Any
    first: Any
    restart: Any

    @classmethod
    def of(cls, rollout: Rollout) -> "Memory":
        goes_on = rollout.valid & ~(rollout.terminated | rollout.truncated)
        restart = ~tf.pad(goes_on[:-1], [[1, 0], [0, 0]])
        return cls(*map(flatten_time, (rollout.extras[STATE], rollout.extras[FIRST], restart)))


class ActorCritic:
    """`networks` has the `critic` and its `encoder`, unless the actor's model gives the value."""

    def __init__(
        self,
        actor: Actor,
        networks: Mapping[str, Any],
        batch_size: int,
        sequence_length: int,
        replicas: Replicas,
    ) -> None:
        self._actor, self._networks, self._replicas = actor, networks, replicas
        self._size, self._length = batch_size, sequence_length

    def evaluate(
        self, observation: Tensors, memory: Any = (), length: int | None = None
    ) -> tuple[Any, tf.Tensor, Any]:
        """Returns the policy's distribution, the value, and what a core carries on."""
        actor, carried = self._actor, ()
        if isinstance(actor, ModelActor):
            distribution, outputs = actor.evaluate(observation)
            return distribution, outputs["value"], carried
        prepared = actor.preparation(observation)
        features = actor.encoder(prepared)
        if memory:
            arguments = (*memory, length or self._length)
            features, carried = actor.remember_sequences(features, observation, *arguments)
        elif actor.core:
            features, _ = actor.remember(features, observation, *actor.initial_state(1))
        if (encoder := self._networks["encoder"]) is actor.encoder:
            for_value = features
        else:
            for_value = tf.concat([encoder(prepared), *([features] if actor.core else [])], 1)
        if actor.env_spec.global_state:
            state = self._networks["global_state"].standardised(observation[GLOBAL_STATE])
            for_value = tf.concat([for_value, state], 1)
        value, _ = self._networks["critic"](for_value)
        return actor.distribution(features, observation), value, carried

    def evaluate_rollout(
        self, rollout: Rollout, at_once: bool = False
    ) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """Returns the steps' log-probabilities, flat, and the values before and after each.

        `at_once` takes all rows as one batch, which suits a small network on one replica.
        """
        table, rows = rollout.observation, flatten_time(rollout.before)
        choice = flatten_time(rollout.choice)
        if self._actor.core:
            return self._evaluate_sequences(rollout, rows, choice)
        length = tf.shape(next(iter(table.values())))[0]
        # The padding after whole episodes repeats row 0, and adds nothing to its choice.
        choices = tf.scatter_nd(rows[:, None], choice, [length, choice.shape[1]])

        def evaluate_rows(observation: Tensors, choice: tf.Tensor) -> tuple[tf.Tensor, ...]:
            distribution, value, _ = self.evaluate(observation)
            return distribution.log_prob(choice), value

        log_probs, values = (
            evaluate_rows(table, choices)
            if at_once
            else self._in_minibatches(evaluate_rows, 2, table, tf.range(length), choices)
        )
        before, after = tf.gather(values, rollout.before), tf.gather(values, rollout.after)
        return tf.gather(log_probs, rows), before, after

    def variables_of_value_alone(self, variables: Sequence[tf.Variable]) -> list[tf.Variable]:
        """Returns those that the policy does not depend on."""
        own: list[tf.Variable] = []

        def find() -> None:
            with tf.GradientTape() as tape:
                distribution, _ = self._actor(self._actor.blank_observation())
                outputs = [each for each in tf.nest.flatten(distribution) if each is not None]
            pairs = zip(variables, tape.gradient(outputs, variables), strict=True)
            own[:] = [variable for variable, gradient in pairs if gradient is None]

        self._replicas.trace(find)
        if own:
            return own
        raise SettingsError(
            "PPO.critic_warm_up needs a layer that only the model's value uses. Add one, or set "
            "PPO.critic_warm_up = 0."
        )

    def _evaluate_sequences(
        self, rollout: Rollout, rows: tf.Tensor, choice: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """Uses the sequences that the update will, so that its first ratios are 1."""

        def evaluate_steps(observation: Tensors, given: Any) -> tuple[tf.Tensor, ...]:
            distribution, value, carried = self.evaluate(observation, given[1])
            return distribution.log_prob(given[0]), value, carried

        def evaluate_next(observation: Tensors, state: tf.Tensor) -> tuple[tf.Tensor, ...]:
            never = tf.zeros_like(state[:, 0], tf.bool)
            return (self.evaluate(observation, Memory(state, never, never), 1)[1],)

        table, shape = rollout.observation, tf.shape(rollout.valid)
        given = choice, Memory.of(rollout)
        log_prob, value, carried = self._in_minibatches(evaluate_steps, 3, table, rows, given)

        # After a time limit or a column's last step, the core takes one more step.
        is_last = tf.range(shape[0])[:, None] == shape[0] - 1
        places = tf.where(flatten_time(rollout.truncated | is_last))
        carried, choice, after = gathered(
            (carried, choice, flatten_time(rollout.after)), places[:, 0]
        )
        state = self._actor.next_state(carried, choice)
        (bootstrap,) = self._in_minibatches(evaluate_next, 1, table, after, state)
        next_value = tf.tensor_scatter_nd_update(tf.roll(value, -1, 0), places, bootstrap)
        value, next_value = (
            tf.ensure_shape(
                tf.transpose(tf.reshape(each, [shape[1], shape[0]])), rollout.valid.shape
            )
            for each in (value, next_value)
        )
        return log_prob, value, next_value

    def _in_minibatches(
        self,
        function: Callable[..., Any],
        outputs: int,
        table: Tensors,
        rows: tf.Tensor,
        given: Any,
    ) -> list[tf.Tensor]:
        """Calls `function(table[rows], given)` a minibatch at a time, to bound memory."""
        count = tf.size(rows)

        def evaluate(start: tf.Tensor) -> Any:
            places = tf.minimum(start + tf.range(self._size), count - 1)
            observation = gathered(table, tf.gather(rows, places))
            return self._replicas.stacked(function, observation, gathered(given, places))

        starts, kinds = tf.range(0, count, self._size), (tf.float32,) * outputs
        results = tf.map_fn(evaluate, starts, parallel_iterations=1, fn_output_signature=kinds)
        flat = [tf.reshape(each, [-1, *each.shape[2:]])[:count] for each in results]
        return [tf.ensure_shape(each, [rows.shape[0], *each.shape[1:]]) for each in flat]


def flatten_time(values: tf.Tensor) -> tf.Tensor:
    """Joins the axes [time, environment], laying one sequence after another."""
    return tf.reshape(tf.experimental.numpy.swapaxes(values, 0, 1), [-1, *values.shape[2:]])
