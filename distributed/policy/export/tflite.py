"""The greedy policy as a TensorFlow Lite model."""

import contextlib
from collections.abc import Iterator, Mapping

import tensorflow as tf
from tensorflow.lite.tools import flatbuffer_utils

from distributed.collection.inference import initial_state
from distributed.collection.onnx_graph import STATE_INPUT, STATE_OUTPUT, joined_actions
from distributed.config.errors import SettingsError
from distributed.envs.spec.fields import Array, Observation
from distributed.policy.actor import Actor
from distributed.policy.export.saved_model import signature_names
from distributed.policy.library_quirks import quietly, without_native_stderr


def to_tflite(actor: Actor) -> bytes:
    """Converts with built-in operations only, so that any TensorFlow Lite runtime can run it."""
    names = signature_names(actor.env_spec)
    wanted = [([None, *f.shape], f.dtype, names[f.name]) for f in actor.env_spec.inputs]
    wanted += [([None, actor.state_size], "float32", STATE_INPUT)] if actor.state_size else []
    # The converter silently drops a signature that has a name such as "_state".
    traced_as = {n: n if n[0].isalnum() else f"input_{i}{n}" for i, (*_, n) in enumerate(wanted)}
    specs = [tf.TensorSpec(shape, dtype, traced_as[name]) for shape, dtype, name in wanted]

    def act(*inputs: tf.Tensor) -> dict[str, tf.Tensor]:
        # Constants of one row, which the converter folds with all that only noise needs.
        noise = tf.zeros([1, actor.noise.size])
        first = tf.zeros([1], tf.bool)
        state = inputs[-1] if actor.state_size else noise[:, :0]
        step = actor.step(dict(zip(names, inputs, strict=False)), state, first, noise)
        return actor.exported_actions(step) | (
            {STATE_OUTPUT: step.state} if actor.state_size else {}
        )

    owner = tf.Module()
    owner.acting_variables = actor.acting_variables
    try:
        # The converter counts constants as "non-converted ops", which reads as a failure.
        with quietly(), without_native_stderr(), _unrolled(actor):
            traced = tf.function(act, autograph=False).get_concrete_function(*specs)
            converter = tf.lite.TFLiteConverter.from_concrete_functions([traced], owner)
            return _with_input_names(converter.convert(), traced_as)
    except Exception as error:  # The converter's errors share no other base.
        raise SettingsError(
            f"The network does not convert to TensorFlow Lite: {str(error)[-1500:]}"
        ) from error


@contextlib.contextmanager
def _unrolled(actor: Actor) -> Iterator[None]:
    """Unrolls Keras's recurrent layers, whose loops convert only for a fixed batch size."""
    layers = [each for each in actor.submodules if isinstance(each, tf.keras.layers.RNN)]
    before = [(each.unroll, getattr(each, "_could_use_gpu_kernel", False)) for each in layers]
    for layer in layers:
        layer.unroll = True
        layer._could_use_gpu_kernel = False  # That kernel's fallback on a CPU is always a loop.
    try:
        yield
    finally:
        for layer, settings in zip(layers, before, strict=True):
            layer.unroll, layer._could_use_gpu_kernel = settings


def _with_input_names(content: bytes, traced_as: Mapping[str, str]) -> bytes:
    names = {traced.encode(): name.encode() for name, traced in traced_as.items() if traced != name}
    if not names:
        return bytes(content)
    model = flatbuffer_utils.convert_bytearray_to_object(content)
    for each in model.signatureDefs[0].inputs:
        each.name = names.get(each.name, each.name)
    return bytes(flatbuffer_utils.convert_object_to_bytearray(model))


class TFLitePolicy:
    def __init__(self, model: bytes, actor: Actor) -> None:
        self._interpreter = tf.lite.Interpreter(model_content=model)
        self._run = self._interpreter.get_signature_runner()
        self._actor = actor
        self._names = signature_names(actor.env_spec)
        self._state: Array | None = None

    def act(self, batch: Observation) -> Array:
        inputs = {name: batch[field] for field, name in self._names.items()}
        if self._actor.state_size:
            zeros, _ = initial_state(self._actor, len(next(iter(batch.values()))))
            inputs[STATE_INPUT] = zeros if self._state is None else self._state
        outputs = self._run(**inputs)
        self._state = outputs.get(STATE_OUTPUT)
        return joined_actions(self._actor.env_spec.action, outputs)

    def reset(self) -> None:
        self._state = None
