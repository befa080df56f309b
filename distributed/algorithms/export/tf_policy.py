"""An `Actor` as a TF-Agents policy."""

import re
from typing import Any

import tensorflow as tf
import tensorflow_probability as tfp
from tf_agents.policies import tf_policy
from tf_agents.specs import tensor_spec
from tf_agents.trajectories import policy_step, time_step

from distributed.algorithms.actor import Actor, ActorStep, observation_specs
from distributed.algorithms.inference.onnx_session import ACTION, action_outputs
from distributed.envs.spec import PLAIN_OBSERVATION, EnvSpec, Field

TrackableResource = tf.saved_model.experimental.TrackableResource


class ActorPolicy(tf_policy.TFPolicy):
    """Its observation and its action are one tensor for a plain space, and otherwise a dict."""

    def __init__(self, actor: Actor, *, greedy: bool) -> None:
        action = actor.env_spec.action
        action_spec = {
            name: _action_spec(part, f"{ACTION}_{index}")
            for index, (name, part) in enumerate(
                zip(action_outputs(action), action.parts, strict=False)
            )
        } or _action_spec(action, ACTION)
        observation_spec = as_policy_observation(_named_specs(actor.env_spec))
        state_spec = tf.TensorSpec([actor.state_size], name="state") if actor.state_size else ()
        super().__init__(
            time_step.time_step_spec(observation_spec), action_spec, state_spec, clip=False
        )
        # A closure hides the Keras layers, each of which a SavedModel would otherwise trace.
        self._actor = lambda: actor
        self._greedy = greedy
        self._weights = actor.acting_variables
        self._tables = list(actor._flatten(predicate=lambda x: isinstance(x, TrackableResource)))

    def _action(self, time_step: Any, policy_state: Any, seed: int | None = None) -> Any:
        actor, observation = self._actor(), time_step.observation
        if not isinstance(observation, dict):
            observation = {PLAIN_OBSERVATION: observation}
        kind, size = actor.head.noise
        shape = [tf.shape(time_step.step_type)[0], size]
        if self._greedy:
            noise = tf.zeros(shape)
        elif kind == "normal":
            noise = tf.random.normal(shape, seed=seed)
        else:
            noise = -tf.math.log(-tf.math.log(tf.random.uniform(shape, 1e-20, seed=seed)))
        state = policy_state if actor.state_size else noise[:, :0]
        step = actor.step(observation, state, time_step.is_first(), noise)
        state = step.state if actor.state_size else policy_state
        return policy_step.PolicyStep(policy_action(actor, step), state)

    def _distribution(self, time_step: Any, policy_state: Any) -> Any:
        if not self._greedy:
            raise NotImplementedError("Only the greedy policy gives a distribution.")
        step = self._action(time_step, policy_state)
        return step._replace(
            action=tf.nest.map_structure(tfp.distributions.Deterministic, step.action)
        )


def policy_action(actor: Actor, step: ActorStep) -> Any:
    return actor.exported_actions(step) if actor.env_spec.action.parts else step.action


def _action_spec(field: Field, name: str) -> tf.TensorSpec:
    bounds = (bound.astype(field.dtype).reshape(field.shape) for bound in field.bounds)
    return tensor_spec.BoundedTensorSpec(field.shape, field.dtype, *bounds, name)


def has_plain_names(spec: EnvSpec) -> bool:
    """Whether TensorFlow can name a signature's arguments after the observation's keys."""
    names = [field.name for field in spec.inputs]
    identifiers = {re.sub(r"\W", "_", name).lower() for name in names}
    return len(identifiers) == len(names) and all(
        re.fullmatch(r"[\w./-]+", name, re.ASCII) for name in names
    )


def signature_names(spec: EnvSpec) -> dict[str, str]:
    """Returns each field's name in a signature: its path, unless TensorFlow cannot use those."""
    is_plain = has_plain_names(spec)
    return {f.name: f.name if is_plain else f"observation_{i}" for i, f in enumerate(spec.inputs)}


def _named_specs(spec: EnvSpec) -> dict[str, tf.TensorSpec]:
    if has_plain_names(spec):
        return observation_specs(spec)
    names = signature_names(spec)
    return {f.name: tf.TensorSpec(f.shape, f.dtype, names[f.name]) for f in spec.inputs}


def as_policy_observation(leaves: dict[str, Any]) -> Any:
    return leaves[PLAIN_OBSERVATION] if list(leaves) == [PLAIN_OBSERVATION] else leaves
