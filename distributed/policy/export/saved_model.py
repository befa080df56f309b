"""An `Actor` as a TF-Agents policy, and an export's SavedModel as a policy to play with."""

import re
from pathlib import Path
from typing import Any

import tensorflow as tf
import tensorflow_probability as tfp
from tf_agents.policies import policy_saver, tf_policy
from tf_agents.specs import tensor_spec
from tf_agents.trajectories import policy_step, time_step

from distributed.collection.exploration import Noise
from distributed.collection.exported import ABOUT_FILE, SAVED_MODEL, ExportedPolicy, damaged
from distributed.collection.inference import ActorStep
from distributed.collection.onnx_graph import ACTION_OUTPUT, action_outputs, joined_actions
from distributed.config import formats
from distributed.config.errors import SettingsError
from distributed.envs.spec.fields import PLAIN_OBSERVATION, Array, EnvSpec, Field, Observation
from distributed.policy.actor import Actor, observation_specs
from distributed.policy.library_quirks import LiteralFolder, quietly
from distributed.storage.atomic_files import read_json

TrackableResource = tf.saved_model.experimental.TrackableResource
SAMPLE = "sample"
"""The SavedModel's function from `(fields, state, first, noise)` to the action and next state."""


class ActorPolicy(tf_policy.TFPolicy):
    """An actor as a `TFPolicy`. Observations and actions are tensors, or else dicts of them."""

    def __init__(self, actor: Actor, *, greedy: bool) -> None:
        action = actor.env_spec.action
        action_spec = {
            name: _action_spec(part, f"{ACTION_OUTPUT}_{index}")
            for index, (name, part) in enumerate(
                zip(action_outputs(action), action.parts, strict=False)
            )
        } or _action_spec(action, ACTION_OUTPUT)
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
        actor = self._actor()
        observation = time_step.observation
        if not isinstance(observation, dict):
            observation = {PLAIN_OBSERVATION: observation}
        kind, size = actor.noise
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


def add_sampling(saver: policy_saver.PolicySaver, actor: Actor) -> None:
    """Adds `SAMPLE`, which stands in for sampling.onnx."""
    fields = observation_specs(actor.env_spec)

    def sample(given: Any) -> tuple[Any, tf.Tensor]:
        step = actor.step(dict(zip(fields, given[0], strict=True)), *given[1:])
        return policy_action(actor, step), step.state

    state = tf.TensorSpec([actor.state_size])
    noise = tf.TensorSpec([actor.noise.size])
    specs = tuple(fields.values()), state, tf.TensorSpec([], tf.bool), noise
    saver.register_function(SAMPLE, sample, specs)


def greedy_step(model: Any, leaves: dict[str, tf.Tensor], state: Any) -> tuple[tf.Tensor, Any]:
    """Returns a loaded SavedModel's actions and next state. A state of None starts episodes."""
    size = len(next(iter(leaves.values())))
    observation = as_policy_observation(leaves)
    if state is None:
        step = time_step.restart(observation, size)
        state = model.get_initial_state(size)
    else:
        step = time_step.transition(observation, tf.zeros(size))
    action, state, _ = model.action(step, state)
    return action, state


class SavedModelPolicy(ExportedPolicy):
    """An `ExportedPolicy` that acts through TensorFlow. `folder` is the export's."""

    def __init__(self, folder: Path, greedy: bool, seed: int | None = None) -> None:
        self.about = read_json(folder / ABOUT_FILE)
        formats.EXPORT.version_of(self.about, folder / ABOUT_FILE)
        try:
            self.spec = EnvSpec.from_json(self.about["spaces"])
            with LiteralFolder(folder / SAVED_MODEL) as literal, quietly():
                self._model = tf.saved_model.load(literal.path)
        except Exception as error:  # TensorFlow's and protobuf's errors share no other base.
            raise damaged(folder / SAVED_MODEL, error) from error
        if not (greedy or hasattr(self._model, SAMPLE)):
            raise SettingsError(
                f"{folder} has no sampling.onnx, and its SavedModel acts only greedily."
            )
        self._noise = None if greedy else Noise(*self.about["noise"])
        self._state_size = self.about.get("state_size", 0)
        self.reset()
        self.seed(seed)

    def act(self, batch: Observation) -> Array:
        leaves = {f.name: tf.constant(batch[f.name], f.dtype) for f in self.spec.inputs}
        size = len(next(iter(batch.values())))
        has_state = bool(self._state and self._state_size)
        state = self._state[0] if has_state else tf.zeros([size, self._state_size])
        if self._noise:
            noise = tf.constant(self._noise.draw(self._random, size))
            given = tuple(leaves.values()), state, tf.fill([size], not has_state), noise
            action, state = getattr(self._model, SAMPLE)(given)
        else:
            action, state = greedy_step(self._model, leaves, state if has_state else None)
        self._state = [state]
        return joined_actions(self.spec.action, action)
