"""Evaluates PPO's policy and value: on a minibatch, and on a whole rollout before an update."""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from distributed.algorithms.devices.replicas import Replicas, gathered
from distributed.algorithms.rollout import Rollout
from distributed.config.errors import SettingsError
from distributed.config.settings.config import Config
from distributed.config.settings.shared import Policy
from distributed.experience.unroll import FIRST, STATE
from distributed.policy.actor import Actor
from distributed.policy.critics import PrivilegedEncoder, ValueNetwork, blank_record
from distributed.policy.models import Output
from distributed.policy.networks.memory import Memory
from distributed.policy.networks.preprocessing import Preprocessing, Tensors


def memory_of(rollout: Rollout) -> Memory:
    """Returns what each step was given, one sequence after another."""
    goes_on = rollout.valid & ~(rollout.terminated | rollout.truncated)
    restart = ~tf.pad(goes_on[:-1], [[1, 0], [0, 0]])
    return Memory(*map(flatten_time, (rollout.extras[STATE], rollout.extras[FIRST], restart)))


class ActorCritic:
    """PPO's policy with its value.

    The value is the model's own, plus that of a critic for whatever the model does not see.

    Attributes:
        networks: The critic's parts, by checkpoint key.
        variables: What they add to the actor's.
        offset: With `PPO.center_values`, a part of every value that no gradient trains.
    """

    def __init__(
        self, actor: Actor, config: Config, privileged: Preprocessing | None, replicas: Replicas
    ) -> None:
        self._actor = actor
        self._replicas = replicas
        self._size = config.algorithm.batch_size
        self.length = config.algorithm.sequence_length if actor.state_layout else 1
        self.networks: dict[str, Any] = {}
        self.variables: list[tf.Variable] = []
        self._critic: Any = None
        self._encoder: Any = None
        self._privileged: Any = None
        self.offset: tf.Variable | None = None
        if config.algorithm.center_values:
            self.offset = self.networks["value_offset"] = tf.Variable(0.0, trainable=False)
        if not actor.body.has_value or actor.core or privileged:
            self._add_critic(config.policy, privileged)

    def _add_critic(self, policy: Policy, privileged: Preprocessing | None) -> None:
        actor = self._actor
        if not (policy.share_features_extractor and actor.body.has_features):
            self._encoder = self.networks["encoder"] = actor.body.make_encoder()
        if privileged:
            self._privileged = PrivilegedEncoder(policy, privileged)
        if actor.env_spec.critic_fields:
            self.networks["privileged"] = self._privileged
        elif privileged:
            (self.networks["global_state"],) = privileged.moments
        blank = blank_record(actor.env_spec)
        width = self._critic_input(blank, actor.forward(blank)).shape[1]
        self._critic = self.networks["critic"] = ValueNetwork(policy, "vf", width)
        for part in filter(None, (self._critic, self._encoder, self._privileged)):
            self.variables += part.trainable_variables

    def evaluate(self, observation: Tensors, memory: Any = (), length: int | None = None) -> Output:
        """Returns the actor's output with the whole value. `length` is by default a sequence's."""
        output = self._actor.forward(observation, memory, (length or self.length) if memory else 1)
        parts = [output.value] if self._actor.body.has_value else []
        if self._critic:
            value, _ = self._critic(self._critic_input(observation, output))
            parts.append(value)
        if self.offset is not None:
            parts.append(self.offset)
        return output._replace(value=sum(parts[1:], parts[0]))

    def _critic_input(self, observation: Tensors, output: Output) -> tf.Tensor:
        parts = []
        if self._encoder:
            parts.append(self._encoder(self._actor.preparation(observation)))
        if not self._encoder or self._actor.state_layout:
            parts.append(output.features)
        if self._privileged:
            parts.append(self._privileged(observation))
        return tf.concat(parts, 1) if len(parts) > 1 else parts[0]

    def evaluate_rollout(
        self, rollout: Rollout, at_once: bool = False
    ) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """Returns the steps' log-probabilities, flat, and the values before and after each.

        `at_once` takes all rows as one batch, which suits a small network on one replica.
        """
        table = rollout.observation
        rows = flatten_time(rollout.before)
        choice = flatten_time(rollout.choice)
        if self._actor.state_layout:
            return self._evaluate_sequences(rollout, rows, choice)
        length = tf.shape(next(iter(table.values())))[0]
        # The padding after whole episodes repeats row 0, and adds nothing to its choice.
        choices = tf.scatter_nd(rows[:, None], choice, [length, choice.shape[1]])

        def evaluate_rows(observation: Tensors, choice: tf.Tensor) -> tuple[tf.Tensor, ...]:
            output = self.evaluate(observation)
            return output.distribution.log_prob(choice), output.value

        log_probs, values = (
            evaluate_rows(table, choices)
            if at_once
            else self._in_minibatches(evaluate_rows, 2, table, tf.range(length), choices)
        )
        before, after = tf.gather(values, rollout.before), tf.gather(values, rollout.after)
        return tf.gather(log_probs, rows), before, after

    def variables_of_value_alone(self, variables: Sequence[tf.Variable]) -> list[tf.Variable]:
        """Returns those of `variables` that the policy does not depend on."""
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
        """Evaluates the sequences that the update will, so that its first ratios are 1."""

        def evaluate_steps(observation: Tensors, given: Any) -> tuple[tf.Tensor, ...]:
            choice, memory = given
            output = self.evaluate(observation, memory)
            return output.distribution.log_prob(choice), output.value, output.carried

        def evaluate_next(observation: Tensors, state: tf.Tensor) -> tuple[tf.Tensor, ...]:
            never = tf.zeros_like(state[:, 0], tf.bool)
            return (self.evaluate(observation, Memory(state, never), 1).value,)

        table = rollout.observation
        shape = tf.shape(rollout.valid)
        given = choice, memory_of(rollout)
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

        starts = tf.range(0, count, self._size)
        kinds = (tf.float32,) * outputs
        results = tf.map_fn(evaluate, starts, parallel_iterations=1, fn_output_signature=kinds)
        flat = [tf.reshape(each, [-1, *each.shape[2:]])[:count] for each in results]
        return [tf.ensure_shape(each, [rows.shape[0], *each.shape[1:]]) for each in flat]


def flatten_time(values: tf.Tensor) -> tf.Tensor:
    """Joins the axes [time, environment], laying one sequence after another."""
    return tf.reshape(tf.experimental.numpy.swapaxes(values, 0, 1), [-1, *values.shape[2:]])
