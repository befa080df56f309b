"""Acts in a collector, with weights that are swapped in as they arrive."""

from collections.abc import Callable

import numpy as np
import tensorflow as tf
from onnxruntime import OrtValue

from distributed.algorithms.actor import Actor, Decision
from distributed.algorithms.conversion import convert, weight_input
from distributed.algorithms.sessions import NOISE, OUTPUTS, open_session
from distributed.envs.spec import Array, Observation
from distributed.transport.weights import Vector

Act = Callable[[Observation, Array], Decision]
"""From observations and noise to a decision, whose arrays are valid until the next call."""


class Acting:
    """Runs the actor through ONNX Runtime, or as a `tf.function` if it does not convert."""

    def __init__(self, actor: Actor, threads: int = 1) -> None:
        self._actor = actor
        self._weights: Vector = actor.flat_weights().numpy()
        model = convert(actor)
        self._session = open_session(model.SerializeToString(), threads) if model else None

    def load(self, weights: Vector) -> None:
        if self._session:
            self._weights[:] = weights
        else:
            self._actor.load_flat_weights(weights)

    def for_batch(self, size: int) -> Act:
        return self._bound(size) if self._session else through_tensorflow(self._actor)

    def _bound(self, size: int) -> Act:
        """Binds every input and output to a fixed array, which halves the cost of a small call."""
        session, actor = self._session, self._actor
        assert session is not None
        leaves = {f.name: np.zeros((size, *f.shape), f.dtype) for f in actor.env_spec.inputs}
        held_noise = np.zeros((size, actor.head.noise.size), np.float32)
        inputs = {weight_input(i): part for i, part in enumerate(actor.split(self._weights))}
        inputs |= leaves | {NOISE: held_noise}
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


def through_tensorflow(actor: Actor) -> Act:
    graph = tf.function(actor.act, autograph=False)
    return lambda observation, noise: Decision(*(x.numpy() for x in graph(observation, noise)))
