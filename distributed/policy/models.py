"""The model seam: from an observation and a state to a head's input and the next state.

Rollcast's own network and a user's `Policy.model` both stand behind `Model`.
"""

import abc
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import tensorflow as tf

from distributed.config.errors import SettingsError
from distributed.config.settings.shared import Policy
from distributed.config.values import Reference
from distributed.envs.spec.fields import EnvSpec
from distributed.policy.heads import POLICY_GAIN, Head
from distributed.policy.networks.encoders import make_encoder, users_layer
from distributed.policy.networks.layers import Hidden, dense
from distributed.policy.networks.memory import Memory, RecurrentCore, StateLayout, episode_starts
from distributed.policy.networks.preprocessing import Tensors
from distributed.policy.networks.sets import Rows

# A shorter list of integers may be a shape or axes, which a graph needs as a constant.
_LONGEST_SHAPE = 8
_CHECKED_BATCH = 7


class Output(NamedTuple):
    """What a network gives for a batch of observations. What it lacks is an empty tuple.

    Attributes:
        distribution: Over the choices. Inside a `Model`, it is still the head's input.
        features: [batch, width], from the encoder or the memory.
        value: [batch], the estimate of the return.
        carried: What the memory takes on to the next step.
    """

    distribution: Any = ()
    features: Any = ()
    value: Any = ()
    carried: Any = ()


class Model(abc.ABC):
    """Makes its layers, which become attributes of the `Actor`, and runs them.

    Attributes:
        layers: By attribute name, which is a checkpoint key.
        state_layout: Of its memory, if it has any.
        has_features: Its `features` tell all that it sees, so a critic needs no encoder.
        has_value: It estimates the return from all that it sees.
    """

    state_layout: StateLayout | None = None
    has_features = True
    has_value = False

    def __init__(self, spec: EnvSpec, policy: Policy) -> None:
        self._spec = spec
        self._policy = policy
        self.layers: dict[str, Any] = {}

    @abc.abstractmethod
    def __call__(
        self, prepared: Tensors, observation: Tensors, memory: Memory, length: int
    ) -> Output:
        """Runs on rows that are sequences of `length`. Only a model with state reads `memory`."""

    def make_encoder(self) -> tf.keras.layers.Layer:
        """Returns a new layer from prepared observations to features, for a critic."""
        return make_encoder(self._policy, self._spec)

    def _add_core(self) -> None:
        self.layers["core"] = RecurrentCore(self._policy, self._spec.action)
        self.state_layout = self.layers["core"].state_layout


class BuiltInModel(Model):
    """An encoder, a recurrent core if there is memory, and hidden layers."""

    def __init__(self, spec: EnvSpec, policy: Policy, head: Head, prepared: Tensors) -> None:
        super().__init__(spec, policy)
        self._scores_rows = head.takes_rows
        self.layers["encoder"] = self.make_encoder()
        if policy.memory:
            self._add_core()
        self.layers["hidden"] = Hidden(policy, head.hidden_layers)
        if policy.encoder:
            _check_encoder(policy.encoder, self.layers["encoder"], prepared)

    def __call__(
        self, prepared: Tensors, observation: Tensors, memory: Memory, length: int
    ) -> Output:
        encoder = self.layers["encoder"]
        features, rows = (
            encoder.with_rows(prepared) if self._scores_rows else (encoder(prepared), None)
        )
        carried = ()
        if self.state_layout:
            features, carried = self.layers["core"](features, observation, memory, length)
        hidden = self.layers["hidden"](features)
        return Output(
            Rows(hidden, rows) if self._scores_rows else hidden, features, carried=carried
        )


class UserModel(Model):
    """The user's `Policy.model`, which may have a state of its own.

    With a built-in core instead, that reads the model's features, and adds to its outputs.
    """

    def __init__(self, spec: EnvSpec, policy: Policy, head: Head, prepared: Tensors) -> None:
        super().__init__(spec, policy)
        assert policy.model
        self._label = f"Policy.model ({policy.model.path})"
        self._required = dict(head.model_outputs)
        model = self.layers["model"] = users_layer("Policy.model", policy.model, spec)
        self._is_stateful = self._has_own_state(model)
        if self._is_stateful:
            self.state_layout = StateLayout(policy, spec.action, model.state_size)
        self._checked_outputs(prepared, 1)
        _constants_to_variables(model)
        outputs = self._checked_outputs(prepared, _CHECKED_BATCH)
        if not model.trainable_variables:
            raise SettingsError(
                f"{self._label} has no trainable variables. Keep its layers as attributes."
            )
        self._shapes = self._row_shapes(outputs)
        self.has_features = "features" in outputs
        self.has_value = "value" in outputs
        if policy.memory and not self._is_stateful:
            self._add_memory(head)

    def __call__(
        self, prepared: Tensors, observation: Tensors, memory: Memory, length: int
    ) -> Output:
        outputs, carried = self._run(prepared, observation, memory, length)
        shapes = self._shapes
        for_head = {name: tf.reshape(outputs[name], [-1, *shapes[name]]) for name in shapes}
        features = outputs.get("features", carried)
        if "core" in self.layers:
            encoded = features if self.has_features else self.layers["encoder"](prepared)
            features, carried = self.layers["core"](encoded, observation, memory, length)
            hidden = self.layers["hidden"](features)
            for name, layer in self.layers["from_memory"].items():
                for_head[name] += tf.reshape(layer(hidden), [-1, *shapes[name]])
        return Output(for_head, features, outputs.get("value", ()), carried)

    def make_encoder(self) -> tf.keras.layers.Layer:
        """Returns another instance of the model if that gives features, else a built-in encoder."""
        if self._is_stateful or not self.has_features:
            return super().make_encoder()
        assert self._policy.model
        return _FeaturesOf(users_layer("Policy.model", self._policy.model, self._spec))

    def _add_memory(self, head: Head) -> None:
        policy = self._policy
        if not self.has_features:
            self.layers["encoder"] = self.make_encoder()
        self._add_core()
        self.layers["hidden"] = Hidden(policy, head.hidden_layers)
        self.layers["from_memory"] = {
            name: dense(policy, math.prod(shape), name, POLICY_GAIN)
            for name, shape in self._required.items()
        }

    def _run(
        self, prepared: Tensors, observation: Tensors, memory: Memory, length: int
    ) -> tuple[Any, Any]:
        """Returns the model's own outputs, and what it carries on."""
        model = self.layers["model"]
        if not (self._is_stateful and self.state_layout):
            return model(prepared), ()
        stored, inputs = self.state_layout.split(observation, memory)
        fields = {**prepared, **inputs}
        if length == 1:
            return tuple(model(fields, stored, memory.first))
        given = fields, stored, memory.first, memory.restart | memory.first
        results: list[Any] = []
        for t in range(length):
            own, state, first, restart = tf.nest.map_structure(lambda x, t=t: x[t::length], given)
            if results:
                state = tf.where(restart[:, None], state, results[-1][1])
            results.append(tuple(model(own, state, first)))
        return tf.nest.map_structure(_sequence_by_sequence, *results)

    def _has_own_state(self, model: tf.keras.layers.Layer) -> bool:
        size = getattr(model, "state_size", 0)
        if size and self._policy.memory != "model":
            raise SettingsError(f"{self._label} has a state_size. Bind Policy.memory = 'model'.")
        if self._policy.memory == "model" and not (isinstance(size, int) and size > 0):
            raise SettingsError(
                f"With Policy.memory = 'model', {self._label} needs a `state_size` above 0."
            )
        return bool(size)

    def _checked_outputs(self, one: Tensors, size: int) -> Mapping[str, tf.Tensor]:
        """Runs the model on a batch of copies of `one` prepared observation."""
        prepared = {name: tf.repeat(values, size, 0) for name, values in one.items()}
        observation = {field.name: field.blank(size) for field in self._spec.inputs}
        layout = self.state_layout
        memory = episode_starts(observation, layout.size if layout else 0)
        try:
            outputs, carried = self._run(prepared, observation, memory, 1)
        except Exception as error:
            fields = ", ".join(f"{name!r}: {_described(x)}" for name, x in prepared.items())
            usage = " It must map (fields, state, first) to (outputs, state)." if layout else ""
            raise SettingsError(
                f"{self._label} was given {{{fields}}}, and raised: {error}{usage}"
            ) from error
        if not isinstance(outputs, Mapping) or not self._required.keys() <= outputs.keys():
            wanted = " and ".join(map(repr, self._required))
            found = list(outputs) if isinstance(outputs, Mapping) else type(outputs).__name__
            raise SettingsError(f"{self._label} must return a dict with {wanted}, not {found}.")
        for name, shape in self._row_shapes(outputs).items():
            self._check_output(name, outputs[name], [size, *shape])
        if layout:
            self._check_output("state", carried, [size, layout.carried_size])
        return outputs

    def _row_shapes(self, outputs: Mapping[str, Any]) -> dict[str, tuple[int, ...]]:
        """Returns the shape that a row must have, in each of these outputs that is read."""
        shapes = self._required | {"value": (), "log_std": self._required.get("mean", ())}
        shapes["features"] = tuple(getattr(outputs.get("features"), "shape", [1]))[-1:]
        return {name: shape for name, shape in shapes.items() if name in outputs}

    def _check_output(self, name: str, output: Any, shape: list[int]) -> None:
        action = self._spec.action
        allowed = [shape, [shape[0], *action.shape]] if name in ("mean", "log_std") else [shape]
        if _described(output) not in [f"float32{each}" for each in allowed]:
            raise SettingsError(
                f"{self._label} must give {name!r} as float32{shape} for a batch of {shape[0]}, "
                f"not {_described(output):.100}."
            )


class _FeaturesOf(tf.keras.layers.Layer):
    def __init__(self, model: tf.keras.layers.Layer) -> None:
        super().__init__(name="encoder", autocast=False)
        self.model = model
        _constants_to_variables(model)

    def call(self, prepared: Tensors) -> tf.Tensor:
        return self.model(prepared)["features"]


def _sequence_by_sequence(*steps: tf.Tensor) -> tf.Tensor:
    return tf.reshape(tf.stack(steps, 1), [-1, *steps[0].shape[1:]])


def _described(value: Any) -> str:
    return f"{value.dtype.name}{value.shape.as_list()}" if tf.is_tensor(value) else repr(value)


def _check_encoder(reference: Reference, encoder: tf.keras.layers.Layer, prepared: Tensors) -> None:
    shapes = {name: values.shape.as_list()[1:] for name, values in prepared.items()}
    wanted = f"Policy.encoder ({reference.path}) must map the dict {shapes} to a vector"
    try:
        features = encoder(prepared)
    except Exception as error:
        raise SettingsError(f"{wanted}, but it raised: {error}") from error
    if not tf.is_tensor(features) or features.shape.rank != 2:
        found = getattr(features, "shape", type(features))
        raise SettingsError(f"{wanted}, with a batch axis before each, but it gave {found}.")


def _constants_to_variables(model: tf.keras.layers.Layer) -> None:
    """Makes tensors that are attributes travel and be saved, as each process makes its own."""
    for layer in (model, *model.submodules):
        for name, value in sorted(vars(layer).items()):
            if isinstance(value, tf.Tensor) and not name.startswith("_self_"):
                is_table = value.dtype.is_integer and value.shape.num_elements() > _LONGEST_SHAPE
                if is_table or value.dtype.is_floating or value.dtype.is_bool:
                    setattr(layer, name, tf.Variable(value, trainable=False, name=name.strip("_")))
