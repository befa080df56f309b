"""Runs an export's SavedModel, for a policy that has no ONNX form."""

from pathlib import Path
from typing import Any

import tensorflow as tf
from tf_agents.policies import policy_saver
from tf_agents.trajectories import time_step

from distributed.algorithms.actor import Actor, observation_specs
from distributed.algorithms.export.tf_policy import as_policy_observation, policy_action
from distributed.algorithms.exported import ABOUT_FILE, SAVED_MODEL, ExportedPolicy, damaged
from distributed.algorithms.inference.library_logs import quietly
from distributed.algorithms.inference.noise import Noise
from distributed.algorithms.inference.onnx_session import joined_actions
from distributed.algorithms.literal_paths import LiteralFolder
from distributed.envs.spec import Array, EnvSpec, Observation
from distributed.run.errors import SettingsError
from distributed.run.storage import formats
from distributed.run.storage.atomic_files import read_json

SAMPLE = "sample"
"""The SavedModel's function from `(fields, state, first, noise)` to the action and next state."""


def add_sampling(saver: policy_saver.PolicySaver, actor: Actor) -> None:
    """Adds `SAMPLE`, which stands in for sampling.onnx."""
    fields = observation_specs(actor.env_spec)

    def sample(given: Any) -> tuple[Any, tf.Tensor]:
        step = actor.step(dict(zip(fields, given[0], strict=True)), *given[1:])
        return policy_action(actor, step), step.state

    state, noise = tf.TensorSpec([actor.state_size]), tf.TensorSpec([actor.head.noise.size])
    specs = tuple(fields.values()), state, tf.TensorSpec([], tf.bool), noise
    saver.register_function(SAMPLE, sample, specs)


def greedy_step(model: Any, leaves: dict[str, tf.Tensor], state: Any) -> tuple[tf.Tensor, Any]:
    """Returns a loaded SavedModel's actions and next state. A state of None starts episodes."""
    size, observation = len(next(iter(leaves.values()))), as_policy_observation(leaves)
    if state is None:
        step, state = time_step.restart(observation, size), model.get_initial_state(size)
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
