"""Feeds a stock agent `Trajectory` batches, with all of an update's training in one graph call."""

import abc
import functools
from collections.abc import Callable
from typing import Any

import tensorflow as tf
from tensorflow.python.framework.auto_control_deps_utils import (
    get_read_only_resource_input_indices_graph,
)
from tf_agents.specs import tensor_spec
from tf_agents.trajectories import time_step, trajectory

from distributed.algorithms.agent import Agent, Update
from distributed.algorithms.devices.replicas import Metrics, as_tensor, gathered
from distributed.algorithms.rollout import Rollout
from distributed.algorithms.tf_agents.actors import CollectActor
from distributed.algorithms.tf_agents.factory import MadeAgent, as_agent_observation, refusing
from distributed.algorithms.tf_agents.settings import TFAgents
from distributed.config.errors import SettingsError, option
from distributed.config.settings.config import Config
from distributed.experience.tf_agents_layout import TrajectorySteps, as_trajectories, info_name
from distributed.experience.unroll import ChoiceSpec
from distributed.policy.actor import observation_specs


class StockAgent(Agent):
    """Wraps the user's agent. It traces at once, so that faults show and optimiser slots exist."""

    def __init__(self, actor: CollectActor, config: Config) -> None:
        super().__init__(actor, config.run)
        made = self.made = actor.made
        self._settings: TFAgents = config.algorithm
        if self.replicas.count > 1:
            raise SettingsError(
                f"{option('algorithm', 'tf_agents')} trains on one device, not "
                f"{self.replicas.count}. Make only one visible, as with CUDA_VISIBLE_DEVICES=0."
            )
        weights = [*(variable for variable in made.created if variable.trainable), *made.acting]
        self.networks = {"weights": [each for each in weights if each.dtype.is_floating]}
        # The lists hold what the agent reaches only through a closure, such as a schedule's step.
        self.training_state.update(
            agent=made.agent, created=list(made.created), acting=list(made.acting)
        )
        with refusing(f"{made.label} cannot train on its own collect_data_spec"):
            _fix_slot_order(made)
            self._train_once = self._traced_training()
            self._graph = self._traced_update()

    def update(self, experience: Any, progress: float) -> Update:
        weights, metrics = self._graph(*map(as_tensor, tf.nest.flatten(self._inputs(experience))))
        return Update(weights.numpy(), {name: float(x.numpy()) for name, x in metrics.items()})

    def restore(self, prefix: str, *, everything: bool) -> None:
        """Restores all but the agent's settings, such as a learning rate, which are new."""
        settings = _constant_scalars(self._graph.graph)
        values = [variable.numpy() for variable in settings]
        super().restore(prefix, everything=everything)
        for variable, value in zip(settings, values, strict=True):
            variable.assign(value)

    @abc.abstractmethod
    def _inputs(self, experience: Any) -> Any:
        """Returns what `_update` takes."""

    @abc.abstractmethod
    def _input_specs(self) -> Any:
        """Describes what `_inputs` returns."""

    @abc.abstractmethod
    def _batch_spec(self) -> trajectory.Trajectory:
        """Describes what one call of the agent's `train` gets."""

    def _train(self, experience: trajectory.Trajectory, weights: Any = None) -> Any:
        return self.made.agent.train(experience, weights)

    def _trajectory(self, steps: TrajectorySteps) -> trajectory.Trajectory:
        agent = self.made.agent
        shape = tf.concat([tf.shape(steps.reward), _shape_of(agent.action_spec)], 0)
        info = [steps.info[info_name(index)] for index in range(len(steps.info))]
        return trajectory.Trajectory(
            steps.step_type,
            as_agent_observation(steps.observation),
            tf.cast(tf.reshape(steps.choice, shape), agent.action_spec.dtype),
            tf.nest.pack_sequence_as(agent.collect_policy.info_spec, info),
            steps.next_step_type,
            steps.reward,
            steps.discount,
        )

    def _steps_spec(self, observation: Any, *axes: int | None) -> TrajectorySteps:
        choice = ChoiceSpec.of(self.actor.env_spec.action)
        info = tf.nest.flatten(self.made.agent.collect_policy.info_spec)
        return TrajectorySteps(
            tf.TensorSpec(axes, tf.int32),
            observation,
            tf.TensorSpec([*axes, choice.size], choice.dtype),
            {info_name(i): tf.TensorSpec([*axes, *x.shape], x.dtype) for i, x in enumerate(info)},
            tf.TensorSpec(axes, tf.int32),
            tf.TensorSpec(axes),
            tf.TensorSpec(axes),
            tf.TensorSpec(axes, tf.bool),
        )

    def _train_on_each(self, count: Any, batch_at: Callable[[tf.Tensor], Any]) -> Metrics:
        """Calls the agent's `train` so many times, and returns its mean losses."""

        def step(done: tf.Tensor, totals: Metrics) -> tuple[tf.Tensor, Metrics]:
            losses = self._train_once(*tf.nest.flatten(batch_at(done)))
            return done + 1, {name: totals[name] + losses[name] for name in totals}

        start = 0, dict.fromkeys(self._train_once.structured_outputs, 0.0)
        _, totals = tf.while_loop(lambda done, _: done < count, step, start, parallel_iterations=1)
        return {name: total / tf.cast(count, tf.float32) for name, total in totals.items()}

    def _traced_training(self) -> Any:
        spec = self._batch_spec()

        def train(*leaves: tf.Tensor) -> Metrics:
            batch = tf.nest.pack_sequence_as(spec, leaves)
            return dict(self.replicas.summed(lambda x: _losses(self._train(x)), batch))

        plain = [tf.TensorSpec(leaf.shape, leaf.dtype) for leaf in tf.nest.flatten(spec)]
        return tf.function(train, autograph=False).get_concrete_function(*plain)

    def _traced_update(self) -> Any:
        specs = self._input_specs()

        def call(*leaves: tf.Tensor) -> tuple[tf.Tensor, Metrics]:
            metrics = self._update(tf.nest.pack_sequence_as(specs, leaves), tf.constant(0.0))
            assert isinstance(metrics, dict)
            self.train_step_counter.assign_add(1)
            step = tf.cast(self.made.agent.train_step_counter, tf.float32)
            return self.actor.flat_weights(), metrics | {"tf_agents/train_step": step}

        return tf.function(call, autograph=False).get_concrete_function(*tf.nest.flatten(specs))


class OffPolicyStockAgent(StockAgent):
    """Calls `train` once for each of the minibatches that the replay delivered."""

    def __init__(self, actor: CollectActor, config: Config) -> None:
        super().__init__(actor, config)
        self.updates_per_call = self._settings.gradient_steps

    def _inputs(self, experience: TrajectorySteps) -> TrajectorySteps:
        return experience

    def _input_specs(self) -> TrajectorySteps:
        axes = self._settings.gradient_steps, *self._batch_spec().reward.shape
        return self._steps_spec(observation_specs(self.actor.env_spec, *axes), *axes)

    def _batch_spec(self) -> trajectory.Trajectory:
        agent = self.made.agent
        axes = [self._settings.batch_size, agent.train_sequence_length]
        return tensor_spec.add_outer_dims_nest(agent.collect_data_spec, axes)

    def _update(self, experience: TrajectorySteps, progress: tf.Tensor) -> Metrics:
        batches = self._trajectory(experience)
        return self._train_on_each(self._settings.gradient_steps, lambda i: gathered(batches, i))


class OnPolicyStockAgent(StockAgent):
    """Trains on whole sequences or, as `PPOLearner` does, on minibatches of preprocessed steps."""

    def _inputs(self, experience: Rollout) -> tuple[Any, TrajectorySteps]:
        return experience.observation, as_trajectories(experience)

    def _input_specs(self) -> tuple[Any, TrajectorySteps]:
        rows = tf.TensorSpec([None, None], tf.int32)
        return observation_specs(self.actor.env_spec, None), self._steps_spec(rows, None, None)

    def _batch_spec(self) -> trajectory.Trajectory:
        size = self._settings.batch_size
        axes = [size, 1] if size else [None, None]
        return tensor_spec.add_outer_dims_nest(self.made.agent.training_data_spec, axes)

    def trajectories(self, table: Any, steps: TrajectorySteps) -> trajectory.Trajectory:
        """Has the collect policy act on the observations that no collector acted on.

        An agent may bootstrap from their policy_info, as PPO does from `value_prediction`.
        """
        whole = self._trajectory(steps._replace(observation=gathered(table, steps.observation)))
        places = tf.where(~steps.is_taken)
        given = time_step.TimeStep(whole.step_type, whole.reward, whole.discount, whole.observation)
        acted = self.made.agent.collect_policy.action(_picked(given, places))
        action, info = tf.nest.map_structure(
            lambda old, new: tf.tensor_scatter_nd_update(old, places, new),
            (whole.action, whole.policy_info),
            (acted.action, acted.info),
        )
        return whole.replace(action=action, policy_info=info)

    def _update(self, experience: tuple[Any, TrajectorySteps], progress: tf.Tensor) -> Metrics:
        agent = self.made.agent
        size = self._settings.batch_size
        epochs = self._settings.n_epochs
        collected = self.trajectories(*experience)
        processed = agent.preprocess_sequence(collected)
        taken = tf.where(experience[1].is_taken)
        if size:
            # If every step was lost, a boundary step stands in, which the agent ignores.
            places = tf.pad(taken, [[0, tf.maximum(0, 1 - tf.shape(taken)[0])], [0, 0]])
            order = _minibatches(tf.shape(places)[0], size, epochs)
            metrics = self._train_on_each(
                tf.shape(order)[0], lambda i: _picked(processed, tf.gather(places, order[i]))
            )
        else:
            metrics = self._train_on_each(epochs, lambda _: processed)
        if not getattr(agent, "update_normalizers_in_train", True):
            seen = _picked(collected, taken[None])

            def update_normalizers() -> None:
                agent.update_observation_normalizer(seen.observation)
                agent.update_reward_normalizer(seen.reward)

            tf.cond(tf.size(taken) > 0, update_normalizers, lambda: None)
        return metrics


def _fix_slot_order(made: MadeAgent) -> None:
    """Makes each Keras optimiser lay its slots out in the order in which the weights were made.

    A checkpoint knows slots by position, and `Td3Agent` and others take their variables from a
    set, whose order differs from one process to the next.
    """
    places = {id(variable): place for place, variable in enumerate(made.created)}

    def build_in_order(build: Callable[[Any], None], var_list: Any) -> None:
        build(sorted(var_list, key=lambda each: (places.get(id(each), len(places)), each.name)))

    for part in tf.train.TrackableView(made.agent).descendants():
        if isinstance(part, tf.keras.optimizers.Optimizer):
            part.build = functools.partial(build_in_order, part.build)


def _constant_scalars(graph: Any) -> list[tf.Variable]:
    """Returns the float scalars that the graph reads and never writes."""
    read_only = {id(graph.inputs[i]) for i in get_read_only_resource_input_indices_graph(graph)}
    handles = {id(outer) for outer, inner in graph.captures if id(inner) in read_only}
    return [
        variable
        for variable in graph.variables
        if id(variable.handle) in handles and variable.dtype.is_floating and not variable.shape.rank
    ]


def _minibatches(steps: tf.Tensor, size: int, epochs: int) -> tf.Tensor:
    """Returns [minibatch, size, 1] indices. An epoch's last minibatch is filled from its first."""
    positions = tf.range((steps + size - 1) // size * size) % steps
    shuffled = tf.argsort(tf.random.uniform([epochs, steps]))
    return tf.reshape(tf.gather(shuffled, positions, axis=1), [-1, size, 1])


def _picked(nest: Any, places: tf.Tensor) -> Any:
    return tf.nest.map_structure(lambda values: tf.gather_nd(values, places), nest)


def _shape_of(spec: tf.TensorSpec) -> tf.Tensor:
    return tf.constant(spec.shape.as_list(), tf.int32)


def _losses(info: Any) -> Metrics:
    """Returns the loss, and the mean of each tensor in the `LossInfo`'s `extra`."""
    extra = info.extra._asdict() if hasattr(info.extra, "_asdict") else info.extra
    named = {"total": info.loss} | (dict(extra) if isinstance(extra, dict) else {})
    return {
        f"loss/{name}": tf.reduce_mean(tf.cast(value, tf.float32))
        for name, value in named.items()
        if tf.is_tensor(value)
    }
