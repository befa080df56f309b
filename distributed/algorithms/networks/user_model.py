"""An actor whose whole network is the user's `Policy.model`."""

from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from distributed.algorithms.actor import Actor
from distributed.algorithms.networks.encoders import users_layer
from distributed.algorithms.networks.preprocessing import Tensors
from distributed.envs.spec import ACTION_MASK
from distributed.run.errors import SettingsError
from distributed.run.settings import Policy

# A shorter list of integers may be a shape or axes, which a graph needs as a constant.
_LONGEST_SHAPE = 8


class ModelActor(Actor):
    """The model gives `logits`, `mean` or both, and `value`. The head masks and samples."""

    def call(self, observation: Tensors, network_state: Any = ()) -> tuple[Any, Any]:
        return self.evaluate(observation)[0], network_state

    def evaluate(self, observation: Tensors) -> tuple[Any, Mapping[str, tf.Tensor]]:
        """Returns the distribution, and all the model's outputs."""
        outputs = self.model(self.preparation(observation))
        parameters = [tf.reshape(outputs[n], [-1, w]) for n, w in self._head_inputs().items()]
        return self.head(tf.concat(parameters, 1), observation.get(ACTION_MASK)), outputs

    def _add_layers(self, policy: Policy) -> None:
        assert policy.model
        self.model = users_layer("Policy.model", policy.model, self.env_spec)

    def _check_layers(self, policy: Policy) -> None:
        assert policy.model
        label = f"Policy.model ({policy.model.path})"
        self._check_outputs(label, 1)
        _constants_to_variables(self.model)
        self._check_outputs(label, 7)
        if not self.model.trainable_variables:
            raise SettingsError(
                f"{label} has no trainable variables. Keep its layers as attributes."
            )

    def _check_outputs(self, label: str, size: int) -> None:
        blank = {name: tf.repeat(x, size, 0) for name, x in self.blank_observation().items()}
        prepared, wanted = self.preparation(blank), self._output_shapes(size)
        try:
            outputs = self.model(prepared)
        except Exception as error:
            fields = ", ".join(
                f"{n!r}: {x.dtype.name}{x.shape.as_list()}" for n, x in prepared.items()
            )
            raise SettingsError(f"{label} was given {{{fields}}}, and raised: {error}") from error
        if not isinstance(outputs, Mapping) or not wanted.keys() <= outputs.keys():
            found = list(outputs) if isinstance(outputs, Mapping) else type(outputs).__name__
            raise SettingsError(
                f"{label} must return a dict with {' and '.join(map(repr, wanted))}, not {found}."
            )
        for key, shapes in wanted.items():
            output = outputs[key]
            found = (
                f"{output.dtype.name}{output.shape.as_list()}"
                if tf.is_tensor(output)
                else repr(output)
            )
            if found not in [f"float32{shape}" for shape in shapes]:
                raise SettingsError(
                    f"{label} must give {key!r} as float32{shapes[0]} for a batch of {size}, "
                    f"not {found:.100}."
                )

    def _output_shapes(self, size: int) -> dict[str, list[list[int]]]:
        """Returns the shapes that each output may have for a batch of this size."""
        action = self.env_spec.action
        as_action = [[size, *action.shape]] if action.kind == "box" else []
        shapes = {name: [[size, width], *as_action] for name, width in self._head_inputs().items()}
        return shapes | {"value": [[size]]}

    def _head_inputs(self) -> dict[str, int]:
        """Returns the width of each output that the head takes, in its order."""
        action = self.env_spec.action
        logits = {"logits": sum(action.choices)} if action.discrete else {}
        return logits | ({"mean": action.continuous.size} if action.continuous else {})


def _constants_to_variables(model: tf.keras.layers.Layer) -> None:
    """Makes tensors that are attributes travel and be saved, as each process makes its own."""
    for layer in (model, *model.submodules):
        for name, value in sorted(vars(layer).items()):
            if isinstance(value, tf.Tensor) and not name.startswith("_self_"):
                is_table = value.dtype.is_integer and value.shape.num_elements() > _LONGEST_SHAPE
                if is_table or value.dtype.is_floating or value.dtype.is_bool:
                    setattr(layer, name, tf.Variable(value, trainable=False, name=name.strip("_")))
