"""Acts in a collector, with weights that are swapped in as they arrive."""

from collections.abc import Callable
from typing import Protocol

import numpy as np
import onnx
import tensorflow as tf
from onnxruntime import OrtValue

from distributed.algorithms.actor import Actor, ActorStep
from distributed.algorithms.inference.onnx_conversion import convert, weight_inputs, with_constants
from distributed.algorithms.inference.onnx_session import (
    EXTRA_PREFIX,
    FIRST,
    NEXT_STATE,
    NOISE,
    OUTPUTS,
    STATE,
    graph_inputs,
    open_session,
)
from distributed.envs.spec import Array, Observation
from distributed.transport.weights import Vector

Act = Callable[[Observation, Array, Array, Array], ActorStep]
"""`Actor.step` on arrays. What it returns is valid until its runner is next used."""


class _Runner(Protocol):
    def load(self, weights: Vector) -> None: ...

    def for_batch(self, size: int) -> Act: ...


class InferenceRunner:
    """Runs the actor through ONNX Runtime, or as a `tf.function` if it does not convert."""

    def __init__(self, actor: Actor, threads: int = 1) -> None:
        model = convert(actor)
        kind = _WeightsAsConstants if actor.env_spec.has_images else _WeightsAsInputs
        self._runner: _Runner = kind(actor, model, threads) if model else _ThroughTensorFlow(actor)

    def load(self, weights: Vector) -> None:
        self._runner.load(weights)

    def for_batch(self, size: int) -> Act:
        return self._runner.for_batch(size)


class _WeightsAsInputs:
    """For small networks: every input and output is bound to a fixed array, so calls are cheap."""

    def __init__(self, actor: Actor, model: onnx.ModelProto, threads: int) -> None:
        self._actor = actor
        self._session = open_session(model.SerializeToString(), threads)
        self._weights: Vector = actor.flat_weights().numpy()
        self._inputs = weight_inputs(actor, self._weights)
        # The others are views of `_weights`.
        self._decoded = [name for name, part in self._inputs.items() if part.dtype != np.float32]
        self._buffers: dict[str, Array] = {}

    def load(self, weights: Vector) -> None:
        self._weights[:] = weights
        fresh = weight_inputs(self._actor, weights) if self._decoded else {}
        for name in self._decoded:
            self._inputs[name][...] = fresh[name]

    def for_batch(self, size: int) -> Act:
        session, actor = self._session, self._actor
        leaves = {
            name: self._in_buffer(f"observation/{name}", np.repeat(blank, size, 0))
            for name, blank in actor.blank_observation().items()
        }
        held_noise = self._in_buffer(NOISE, np.zeros((size, actor.head.noise.size), np.float32))
        held_state, held_first = map(self._in_buffer, (STATE, FIRST), actor.initial_state(size))
        has_state = bool(actor.state_size)
        inputs = self._inputs | _inputs(leaves, held_state, held_first, held_noise)
        inputs = {each.name: inputs[each.name] for each in session.get_inputs()}
        names = [each.name for each in session.get_outputs()]
        outputs = {
            name: self._in_buffer(f"output/{name}", values)
            for name, values in zip(names, session.run(names, inputs), strict=True)
        }
        step = _as_step(outputs, held_state)

        binding = session.io_binding()
        for name, array in inputs.items():
            binding.bind_ortvalue_input(name, OrtValue.ortvalue_from_numpy(array))
        for name, array in outputs.items():
            binding.bind_ortvalue_output(name, OrtValue.ortvalue_from_numpy(array))

        def act(observation: Observation, state: Array, first: Array, noise: Array) -> ActorStep:
            for name, held in leaves.items():
                held[...] = observation[name]
            held_noise[...] = noise
            if has_state:
                held_state[...], held_first[...] = state, first
            session.run_with_iobinding(binding)
            return step

        return act

    def _in_buffer(self, name: str, values: Array) -> Array:
        """Returns a copy in memory that all batch sizes share, since there may be thousands."""
        buffer = self._buffers.get(name)
        if buffer is None or buffer.size < values.size:
            size = values.size if buffer is None else max(values.size, 2 * buffer.size)
            buffer = self._buffers[name] = np.empty(size, values.dtype)
        view = buffer[: values.size].reshape(values.shape)
        view[...] = values
        return view


class _WeightsAsConstants:
    """For CNNs: a new session lays the weights out once, which inputs would need on every call."""

    def __init__(self, actor: Actor, model: onnx.ModelProto, threads: int) -> None:
        self._actor, self._model, self._threads = actor, model, threads
        self.load(actor.flat_weights().numpy())

    def load(self, weights: Vector) -> None:
        model = with_constants(self._model, weight_inputs(self._actor, weights))
        self._session = open_session(model.SerializeToString(), self._threads)
        self._inputs = [each.name for each in self._session.get_inputs()]

    def for_batch(self, size: int) -> Act:
        names = [each.name for each in self._session.get_outputs()]

        def act(observation: Observation, state: Array, first: Array, noise: Array) -> ActorStep:
            given = _inputs(observation, state, first, noise)
            outputs = self._session.run(names, {n: given[n] for n in self._inputs})
            return _as_step(dict(zip(names, outputs, strict=True)), state)

        return act


class _ThroughTensorFlow:
    def __init__(self, actor: Actor) -> None:
        self.load = actor.load_flat_weights
        self._act = through_tensorflow(actor)

    def for_batch(self, size: int) -> Act:
        return self._act


def through_tensorflow(actor: Actor) -> Act:
    graph = tf.function(actor.step, autograph=False, reduce_retracing=True)
    return lambda *inputs: tf.nest.map_structure(np.asarray, graph(*inputs))


def _inputs(observation: Observation, state: Array, first: Array, noise: Array) -> Observation:
    return {STATE: state, FIRST: first, NOISE: noise} | graph_inputs(observation)


def _as_step(outputs: dict[str, Array], state: Array) -> ActorStep:
    extras = {
        n.removeprefix(EXTRA_PREFIX): x for n, x in outputs.items() if n.startswith(EXTRA_PREFIX)
    }
    action, choice, log_prob = (outputs[name] for name in OUTPUTS)
    return ActorStep(action, choice, log_prob, outputs.get(NEXT_STATE, state), extras)
