"""Acts in a collector through ONNX Runtime, with weights that are swapped in as they arrive."""

import dataclasses
import hashlib
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Protocol

import numpy as np
from onnxruntime import OrtValue

from distributed.collection.exploration import Noise
from distributed.collection.onnx_graph import (
    EXTRA_PREFIX,
    FIRST_INPUT,
    NOISE_INPUT,
    OUTPUTS,
    STATE_INPUT,
    STATE_OUTPUT,
    WeightLayout,
    graph_inputs,
    open_session,
)
from distributed.envs.spec.fields import Array, EnvSpec, Observation
from distributed.experience.unroll import ChoiceSpec
from distributed.transport.items import Vector, pack, unpack

SETUP = "_setup"
"""The name under which the environments' `EpisodeSetup` travels with the weights, as bytes."""


class ActorStep(NamedTuple):
    """What a policy gives for a batch of observations.

    Attributes:
        action: For the environment.
        choice: The policy's own form of it.
        log_prob: Of the choice.
        state: For the next step.
        extras: Further outputs to record, by name.
    """

    action: Any
    choice: Any
    log_prob: Any
    state: Any
    extras: dict[str, Any]


Act = Callable[[Observation, Array, Array, Array], ActorStep]
"""`Actor.step` on arrays. What it returns is valid until its runner is next used."""


class PolicySpec(Protocol):
    """What collecting needs to know of a policy. An `Actor` is one, and so is its graph."""

    @property
    def env_spec(self) -> EnvSpec: ...

    @property
    def state_size(self) -> int: ...

    @property
    def noise(self) -> Noise: ...

    @property
    def choice_spec(self) -> ChoiceSpec: ...


class Runner(Protocol):
    """A policy whose weights can be replaced."""

    def load(self, weights: Vector) -> None: ...

    def for_batch(self, size: int) -> Act: ...


def initial_state(policy: PolicySpec, size: int) -> tuple[Array, Array]:
    """Returns `state` and `first` for the start of so many episodes."""
    return np.zeros((size, policy.state_size), np.float32), np.ones(size, bool)


@dataclasses.dataclass(frozen=True)
class PolicyGraph:
    """A policy as ONNX, which is all that a collector needs of it. It is a `PolicySpec`.

    Attributes:
        model: The graph of `Actor.step`, without the weights' values.
        constants: The weights that are constants to be filled in. With none, they are inputs.
        weights: Those that a runner starts with. They are no part of the item.
    """

    model: bytes
    constants: tuple[str, ...]
    layout: WeightLayout
    state_size: int
    noise: Noise
    choice_spec: ChoiceSpec
    env_spec: EnvSpec
    weights: Vector

    def packed(self) -> bytes:
        header = {
            "constants": self.constants,
            "variables": self.layout.variables,
            "state_size": self.state_size,
            "noise": self.noise,
            "choice": dataclasses.astuple(self.choice_spec),
        }
        return pack(header, {"model": np.frombuffer(self.model, np.uint8)})

    @classmethod
    def unpacked(cls, content: bytes, spec: EnvSpec, weights: Vector) -> "PolicyGraph":
        header, arrays = unpack(content)
        return cls(
            arrays["model"].tobytes(),
            tuple(header["constants"]),
            WeightLayout(tuple((tuple(shape), dtype) for shape, dtype in header["variables"])),
            header["state_size"],
            Noise(*header["noise"]),
            ChoiceSpec(*header["choice"]),
            spec,
            weights,
        )

    def runner(self, threads: int = 1) -> Runner:
        kind = _WeightsAsConstants if self.constants else _WeightsAsInputs
        return kind(self, threads)


def pack_graphs(by_policy: Mapping[str, bytes]) -> bytes:
    """Returns one item of each trained policy's packed graph, and each fixed one's export."""
    return pack({}, {name: np.frombuffer(each, np.uint8) for name, each in by_policy.items()})


def unpack_graphs(item: bytes) -> dict[str, bytes]:
    return {name: each.tobytes() for name, each in unpack(item).arrays.items()}


def graph_checksum(item: bytes) -> str:
    """Returns that by which the learner's lease names what `pack_graphs` has made."""
    return hashlib.sha256(item).hexdigest()


class _WeightsAsInputs:
    """For small networks: every input and output is bound to a fixed array, so calls are cheap."""

    def __init__(self, graph: PolicyGraph, threads: int) -> None:
        self._session = open_session(graph.model, threads)
        self._policy = graph
        self._layout = graph.layout
        self._weights = graph.weights.copy()
        self._inputs = graph.layout.inputs(self._weights)
        # The others are views of `_weights`.
        self._decoded = [name for name, part in self._inputs.items() if part.dtype != np.float32]
        self._buffers: dict[str, Array] = {}

    def load(self, weights: Vector) -> None:
        self._weights[:] = weights
        fresh = self._layout.inputs(weights) if self._decoded else {}
        for name in self._decoded:
            self._inputs[name][...] = fresh[name]

    def for_batch(self, size: int) -> Act:
        session = self._session
        leaves = {
            field.name: self._in_buffer(f"observation/{field.name}", field.blank(size))
            for field in self._policy.env_spec.inputs
        }
        no_noise = np.zeros((size, self._policy.noise.size), np.float32)
        held_noise = self._in_buffer(NOISE_INPUT, no_noise)
        start = initial_state(self._policy, size)
        held_state, held_first = map(self._in_buffer, (STATE_INPUT, FIRST_INPUT), start)
        has_state = bool(self._policy.state_size)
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
                held_state[...] = state
                held_first[...] = first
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

    def __init__(self, graph: PolicyGraph, threads: int) -> None:
        self._graph = graph
        self._threads = threads
        self.load(graph.weights)

    def load(self, weights: Vector) -> None:
        every = self._graph.layout.inputs(weights)
        constants = {name: every[name] for name in self._graph.constants}
        self._session = open_session(self._graph.model, self._threads, constants)
        self._inputs = [each.name for each in self._session.get_inputs()]

    def for_batch(self, size: int) -> Act:
        names = [each.name for each in self._session.get_outputs()]

        def act(observation: Observation, state: Array, first: Array, noise: Array) -> ActorStep:
            given = _inputs(observation, state, first, noise)
            outputs = self._session.run(names, {n: given[n] for n in self._inputs})
            return _as_step(dict(zip(names, outputs, strict=True)), state)

        return act


def _inputs(observation: Observation, state: Array, first: Array, noise: Array) -> Observation:
    return {STATE_INPUT: state, FIRST_INPUT: first, NOISE_INPUT: noise} | graph_inputs(observation)


def _as_step(outputs: dict[str, Array], state: Array) -> ActorStep:
    extras = {
        n.removeprefix(EXTRA_PREFIX): x for n, x in outputs.items() if n.startswith(EXTRA_PREFIX)
    }
    action, choice, log_prob = (outputs[name] for name in OUTPUTS)
    return ActorStep(action, choice, log_prob, outputs.get(STATE_OUTPUT, state), extras)
