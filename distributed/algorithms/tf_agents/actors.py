"""A stock agent's two policies as `Actor`s, which share one flat vector of weights."""

from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.networks import network
from tf_agents.trajectories import time_step

from distributed.algorithms.tf_agents.factory import MadeAgent, as_agent_observation
from distributed.collection.exploration import Noise
from distributed.collection.inference import ActorStep
from distributed.envs.spec.fields import EnvSpec, Field
from distributed.experience.tf_agents_layout import info_name
from distributed.experience.unroll import ChoiceSpec
from distributed.policy.actor import Actor, observation_specs
from distributed.policy.heads import Head
from distributed.policy.networks.preprocessing import Tensors


class StockHead(Head):
    """A head whose choice is the agent's own action, flat. It takes no noise."""

    def __init__(self, action: Field) -> None:
        super().__init__(name="head")
        self._action = action
        self.noise = Noise("normal", 0)
        self.choice = ChoiceSpec.of(action)

    def to_choice(self, action: tf.Tensor) -> tf.Tensor:
        return tf.reshape(tf.cast(action, self.choice.dtype), [-1, self.choice.size])

    def to_action(self, choice: tf.Tensor) -> tf.Tensor:
        field = self._action
        low, high = (bound.astype(field.dtype) for bound in field.bounds)
        if field.kind == "box":  # Stock PPO does not clip.
            value = tf.minimum(tf.maximum(tf.cast(choice, field.dtype), low), high)
        else:
            value = tf.cast(tf.cast(choice, tf.int64) + low.astype(np.int64), field.dtype)
        return tf.reshape(value, [-1, *field.shape])


class EvalActor(Actor):
    """Acts with `agent.policy`. It converts to ONNX like any other actor."""

    head: StockHead

    def __init__(self, spec: EnvSpec, made: MadeAgent) -> None:
        # `Actor.__init__` would build Rollcast's own network.
        network.Network.__init__(self, observation_specs(spec), name="actor")
        self.env_spec = spec
        self.made = made
        self.head = StockHead(spec.action)

    def step(
        self, observation: Tensors, state: tf.Tensor, first: tf.Tensor, noise: tf.Tensor
    ) -> ActorStep:
        # An export is not told of first steps, and its `first` is not of the batch's size.
        first = tf.zeros(tf.shape(next(iter(observation.values())))[:1], tf.bool)
        action = self.made.greedy(_as_time_step(observation, first))
        return self._step_of(action, state, {})

    @property
    def acting_variables(self) -> list[tf.Variable]:
        return list(self.made.acting)

    def _step_of(self, action: tf.Tensor, state: tf.Tensor, extras: dict[str, Any]) -> ActorStep:
        choice = self.head.to_choice(action)
        no_log_prob = tf.zeros(tf.shape(choice)[:1])  # The agent reads its own policy_info.
        return ActorStep(self.head.to_action(choice), choice, no_log_prob, state, extras)


class CollectActor(EvalActor):
    """Acts with `agent.collect_policy`, whose policy_info is recorded as extras."""

    draws_own_noise = True
    state_size = 1  # Unused, but only an actor with state is told of first steps.

    def step(
        self, observation: Tensors, state: tf.Tensor, first: tf.Tensor, noise: tf.Tensor
    ) -> ActorStep:
        step = self.made.agent.collect_policy.action(_as_time_step(observation, first))
        info = {info_name(index): leaf for index, leaf in enumerate(tf.nest.flatten(step.info))}
        return self._step_of(step.action, state, info)

    def for_export(self) -> EvalActor:
        return EvalActor(self.env_spec, self.made)


def _as_time_step(observation: Tensors, first: tf.Tensor) -> time_step.TimeStep:
    step_type = tf.where(first, time_step.StepType.FIRST, time_step.StepType.MID)
    zeros = tf.zeros(tf.shape(first))
    return time_step.TimeStep(step_type, zeros, zeros + 1, as_agent_observation(observation))
