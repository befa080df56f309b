"""Traces an actor's `step`: into ONNX with its weights as inputs, a runner, and a digest."""

import contextlib
import functools
import hashlib
import logging
from typing import Any

import numpy as np
import onnx
import tensorflow as tf
import tf2onnx
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2
from tf2onnx.handler import tf_op

from distributed.collection import onnx_graph
from distributed.collection.inference import Act, ActorStep, PolicyGraph, Runner
from distributed.config.errors import SettingsError
from distributed.envs.spec.fields import Array, Observation
from distributed.policy.actor import Actor, observation_specs
from distributed.policy.library_quirks import quietly

# Unity Sentis 2.1 reads opsets up to 15. A few operations, such as scatter-add, need a later one.
_OPSET, _LATER_OPSET = 15, 17
_LOCAL_ATTRIBUTES = ("seed", "seed2", "shared_name")
_log = logging.getLogger(__name__)


class NotConvertible(Exception):
    """An actor has no ONNX graph. The message is a clause that says why."""


@tf_op("Erfc")
class _Erfc:
    """Converts what a current TensorFlow computes GELU with, as 1 - erf."""

    @classmethod
    def version_9(cls, graph: Any, node: Any, **_: Any) -> None:
        dtype = tf2onnx.utils.map_onnx_to_numpy_type(graph.get_dtype(node.output[0]))
        one = graph.make_const(tf2onnx.utils.make_name("one"), np.ones((), dtype))
        erf = graph.make_node("Erf", node.input)
        node.type = "Sub"
        graph.replace_inputs(node, [one.output[0], erf.output[0]])


def convert(actor: Actor) -> onnx.ModelProto:
    """Returns the graph of `actor.step`, or raises `NotConvertible`."""
    if actor.draws_own_noise:
        raise NotConvertible("it draws random numbers of its own, as a stock agent does")
    for field in actor.env_spec.inputs if actor.state_size else ():
        if field.name in (onnx_graph.STATE_INPUT, onnx_graph.FIRST_INPUT, onnx_graph.STATE_OUTPUT):
            raise SettingsError(
                f"A policy with state needs the name {field.name!r}. Rename the field."
            )
    with contextlib.suppress(Exception):
        return _runnable(actor, _OPSET)
    try:
        return _runnable(actor, _LATER_OPSET)
    except Exception as error:
        _log.warning(
            "The network does not convert to ONNX, so it acts through a slower tf.function, "
            "and only its SavedModel is exported: %s",
            error,
        )
        raise NotConvertible(f"its network does not convert to ONNX ({error!s:.300})") from None


def _runnable(actor: Actor, opset: int) -> onnx.ModelProto:
    with quietly():
        model = _converted(actor, opset)
    onnx_graph.open_session(model.SerializeToString())
    return model


def _converted(actor: Actor, opset: int) -> onnx.ModelProto:
    specs = observation_specs(actor.env_spec, None)

    others = {onnx_graph.NOISE_INPUT: tf.TensorSpec([None, actor.noise.size])}
    if actor.state_size:
        others[onnx_graph.STATE_INPUT] = tf.TensorSpec([None, actor.state_size])
        others[onnx_graph.FIRST_INPUT] = tf.TensorSpec([None], tf.bool)
    output_names: list[str] = []

    def step(noise: tf.Tensor, *rest: tf.Tensor) -> list[tf.Tensor]:
        observation = dict(zip(specs, rest[len(others) - 1 :], strict=True))
        if actor.state_size:
            state, first = rest[:2]
        else:
            state, first = noise[:, :0], tf.zeros(tf.shape(noise)[:1], tf.bool)
        result = actor.step(observation, state, first, noise)
        named = dict(zip(onnx_graph.OUTPUTS, result, strict=False)) | actor.exported_actions(result)
        named |= {onnx_graph.STATE_OUTPUT: result.state} if actor.state_size else {}
        named |= {onnx_graph.EXTRA_PREFIX + name: values for name, values in result.extras.items()}
        output_names[:] = named
        return list(named.values())

    function = tf.function(step, autograph=False)
    traced = function.get_concrete_function(*others.values(), *specs.values())
    names = map(onnx_graph.input_name, specs)
    input_names = [*others, *(f"observation/{n}" if n in output_names else n for n in names)]
    inputs = dict(zip((each.name for each in traced.inputs), input_names, strict=False))
    outputs = dict(zip((each.name for each in traced.outputs), output_names, strict=True))

    # Freezing puts a constant where each variable was; an input then takes its place.
    # Loops, such as those of Keras's recurrent layers, convert only if they are left whole.
    frozen = convert_variables_to_constants_v2(
        traced, lower_control_flow=False, aggressive_inlining=True
    )
    graph = frozen.graph.as_graph_def()
    nodes = {node.name: node for node in graph.node}
    captured = {id(handle): inner.op.name for handle, inner in traced.graph.captures}
    for index, variable in enumerate(actor.acting_variables):
        if node := nodes.get(captured.get(id(variable.handle))):
            node.op = "Placeholder"
            del node.attr["value"]
            node.attr["shape"].shape.CopyFrom(variable.shape.as_proto())
            inputs[f"{node.name}:0"] = onnx_graph.weight_input(index)
    model, _ = tf2onnx.convert.from_graph_def(
        graph,
        name="policy",
        input_names=list(inputs),
        output_names=list(outputs),
        opset=opset,
        tensors_to_rename=inputs | outputs,
    )
    return model


def policy_graph(actor: Actor, model: onnx.ModelProto) -> PolicyGraph:
    """Returns what a collector needs, given what `convert` has made of the actor."""
    weights = actor.flat_weights().numpy()
    constants = {}
    if any(field.image_layout for field in actor.env_spec.observation):
        # ONNX Runtime drops a constant that nothing reads, and then refuses a value for it.
        read = names_read(model.graph)
        every = actor.weight_layout.inputs(weights)
        constants = {name: array for name, array in every.items() if name in read}
        model = _with_external_constants(model, every)
    return PolicyGraph(
        model.SerializeToString(),
        tuple(constants),
        actor.weight_layout,
        actor.state_size,
        actor.noise,
        actor.choice_spec,
        actor.env_spec,
        weights,
    )


def names_read(graph: onnx.GraphProto) -> set[str]:
    """Returns the outputs and the inputs of all nodes, also inside loops and branches."""
    names = {each.name for each in graph.output}
    for node in graph.node:
        names.update(node.input)
        for attribute in node.attribute:
            names |= names_read(attribute.g)
    return names


def _with_external_constants(template: onnx.ModelProto, like: dict[str, Any]) -> onnx.ModelProto:
    """Returns a copy in which these inputs are constants, whose values a session is given."""
    model = onnx.ModelProto()
    model.CopyFrom(template)
    for each in [each for each in model.graph.input if each.name in like]:
        model.graph.input.remove(each)
    for name, array in like.items():
        model.graph.initializer.add(
            name=name,
            dims=array.shape,
            data_type=onnx.helper.np_dtype_to_tensor_dtype(array.dtype),
            data_location=onnx.TensorProto.EXTERNAL,
            external_data=[{"key": "location", "value": name}],
        )
    return model


def make_runner(actor: Actor, threads: int = 1) -> Runner:
    """Returns a runner through ONNX Runtime, or through a `tf.function` if there is no graph."""
    try:
        return policy_graph(actor, convert(actor)).runner(threads)
    except NotConvertible:
        return TensorFlowRunner(actor)


class TensorFlowRunner:
    """A `Runner` for an actor that has no graph."""

    def __init__(self, actor: Actor) -> None:
        self.load = actor.load_flat_weights
        self._act = through_tensorflow(actor)

    def for_batch(self, size: int) -> Act:
        return self._act


def through_tensorflow(actor: Actor) -> Act:
    """Returns `actor.step` on arrays. It is traced at its first call."""
    trace = functools.cache(lambda: _traced_step(actor))
    fields = sorted(actor.env_spec.inputs, key=lambda field: field.name)  # As a dict is flattened.

    def act(observation: Observation, *rest: Array) -> ActorStep:
        graph = trace()
        arrays = [np.asarray(observation[field.name], field.numpy_type) for field in fields]
        # A plain call would check every argument again, which takes longer than a small network.
        step = graph._call_flat([*map(tf.constant, (*arrays, *rest))], graph.captured_inputs)
        extras = {name: values.numpy() for name, values in step.extras.items()}
        return ActorStep._make([*(values.numpy() for values in step[:-1]), extras])

    return act


def _traced_step(actor: Actor) -> Any:
    return tf.function(actor.step, autograph=False).get_concrete_function(
        observation_specs(actor.env_spec, None),
        tf.TensorSpec([None, actor.state_size]),
        tf.TensorSpec([None], tf.bool),
        tf.TensorSpec([None, actor.noise.size]),
    )


def graph_digest(*actors: Actor) -> str:
    """Returns a digest of what their `step` computes, without weights. All processes agree."""
    return "".join(map(_digest_of_step, actors))


def _digest_of_step(actor: Actor) -> str:
    traced = _traced_step(actor)
    graph = traced.graph.as_graph_def()
    digests: dict[str, str] = {}
    for node in graph.node:
        tensors = (name.partition(":") for name in node.input if not name.startswith("^"))
        inputs = [(digests.get(name), output) for name, _, output in tensors]
        digests[node.name] = _digest([_described(node), inputs])
    outputs = [digests[tensor.op.name] for tensor in traced.outputs]
    in_functions = [_described(n) for each in graph.library.function for n in each.node_def]
    # To the graph, variables and large constants are inputs without a shape or a value.
    constants = [each for each in traced.captured_inputs if each.dtype.is_numpy_compatible]
    values = [hashlib.sha256(tf.io.serialize_tensor(x).numpy()).hexdigest() for x in constants]
    return _digest([outputs, sorted(in_functions), actor.weight_layout, values])


def _described(node: Any) -> str:
    """Returns a digest of the operation, without what depends on the process that traced it."""
    attributes = [
        (name, value.SerializeToString(deterministic=True))
        for name, value in sorted(node.attr.items())
        if not (name.startswith("_") or name in _LOCAL_ATTRIBUTES or value.HasField("func"))
    ]
    return _digest([node.op, attributes])


def _digest(content: list[Any]) -> str:
    return hashlib.sha256(repr(content).encode()).hexdigest()
