"""Acts in a collector, with weights that are swapped in as they arrive."""

from collections.abc import Callable
from typing import Protocol

import numpy as np
import onnx
import tensorflow as tf
from onnxruntime import OrtValue

from distributed.algorithms.actor import Actor, Decision
from distributed.algorithms.inference.onnx_conversion import convert, weight_inputs, with_constants
from distributed.algorithms.inference.onnx_session import NOISE, OUTPUTS, graph_inputs, open_session
from distributed.envs.spec import Array, Observation
from distributed.transport.weights import Vector

Act = Callable[[Observation, Array], Decision]
"""From observations and noise to a decision, whose arrays are valid until the next call."""


class _Runner(Protocol):
    def load(self, weights: Vector) -> None: ...

    def for_batch(self, size: int) -> Act: ...


class InferenceRunner:
    """Runs the actor through ONNX Runtime, or as a `tf.function` if it does not convert."""

    def __init__(self, actor: Actor, threads: int = 1) -> None:
        model = convert(actor)
        self._runner: _Runner = _ThroughTensorFlow(actor)
        if model:
            kind = _WeightsAsConstants if actor.env_spec.has_images else _WeightsAsInputs
            self._runner = kind(actor, model, threads)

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

    def load(self, weights: Vector) -> None:
        self._weights[:] = weights

    def for_batch(self, size: int) -> Act:
        session, actor = self._session, self._actor
        leaves = {f.name: np.zeros((size, *f.shape), f.dtype) for f in actor.env_spec.inputs}
        held_noise = np.zeros((size, actor.head.noise.size), np.float32)
        inputs = weight_inputs(actor, self._weights) | graph_inputs(leaves) | {NOISE: held_noise}
        inputs = {each.name: inputs[each.name] for each in session.get_inputs()}
        decision = Decision(*(np.array(each) for each in session.run(OUTPUTS, inputs)))

        binding = session.io_binding()
        for name, array in inputs.items():
            binding.bind_ortvalue_input(name, OrtValue.ortvalue_from_numpy(array))
        for name, array in zip(OUTPUTS, decision, strict=True):
            binding.bind_ortvalue_output(name, OrtValue.ortvalue_from_numpy(array))

        def act(observation: Observation, noise: Array) -> Decision:
            for name, held in leaves.items():
                held[...] = observation[name]
            held_noise[...] = noise
            session.run_with_iobinding(binding)
            return decision

        return act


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
        def act(observation: Observation, noise: Array) -> Decision:
            given = graph_inputs(observation) | {NOISE: noise}
            return Decision(*self._session.run(OUTPUTS, {n: given[n] for n in self._inputs}))

        return act


class _ThroughTensorFlow:
    def __init__(self, actor: Actor) -> None:
        self.load = actor.load_flat_weights
        self._actor = actor

    def for_batch(self, size: int) -> Act:
        return through_tensorflow(self._actor)


def through_tensorflow(actor: Actor) -> Act:
    graph = tf.function(actor.act, autograph=False)
    return lambda observation, noise: Decision(*(x.numpy() for x in graph(observation, noise)))
