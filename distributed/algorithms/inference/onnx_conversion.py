"""Converts an actor to an ONNX graph that takes its weights as inputs."""

import contextlib
import logging
from collections.abc import Mapping

import onnx
import tensorflow as tf
import tf2onnx
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

from distributed.algorithms.actor import Actor, observation_specs
from distributed.algorithms.inference.library_logs import quietly
from distributed.algorithms.inference.onnx_session import (
    EXTRA_PREFIX,
    FIRST,
    NEXT_STATE,
    NOISE,
    OUTPUTS,
    STATE,
    input_name,
    open_session,
)
from distributed.envs.spec import Array
from distributed.run.errors import SettingsError
from distributed.transport.weights import Vector

# Unity Sentis 2.1 reads opsets up to 15. A few operations, such as scatter-add, need a later one.
_OPSET, _LATER_OPSET = 15, 17
_log = logging.getLogger(__name__)


def _weight_input(index: int) -> str:
    return f"_weight_{index}"


def convert(actor: Actor) -> onnx.ModelProto | None:
    """Returns the graph of `actor.step`, or None, with a warning, if it does not convert."""
    if actor.draws_own_noise:
        return None
    for field in actor.env_spec.inputs if actor.state_size else ():
        if field.name in (STATE, FIRST, NEXT_STATE):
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
        return None


def with_constants(template: onnx.ModelProto, values: Mapping[str, Array]) -> onnx.ModelProto:
    """Returns a copy of the graph in which these inputs are constants."""
    model = onnx.ModelProto()
    model.CopyFrom(template)
    for each in [each for each in model.graph.input if each.name in values]:
        model.graph.initializer.append(onnx.numpy_helper.from_array(values[each.name], each.name))
        model.graph.input.remove(each)
    return model


def weight_inputs(actor: Actor, weights: Vector) -> dict[str, Array]:
    """Returns views of the flat vector, by the names that the graph gives them."""
    return {_weight_input(index): part for index, part in enumerate(actor.split(weights))}


def _runnable(actor: Actor, opset: int) -> onnx.ModelProto:
    with quietly():
        model = _converted(actor, opset)
    open_session(model.SerializeToString())
    return model


def _converted(actor: Actor, opset: int) -> onnx.ModelProto:
    specs = observation_specs(actor.env_spec, None)

    others = {NOISE: tf.TensorSpec([None, actor.head.noise.size])}
    if actor.state_size:
        others[STATE] = tf.TensorSpec([None, actor.state_size])
        others[FIRST] = tf.TensorSpec([None], tf.bool)
    output_names: list[str] = []

    def step(noise: tf.Tensor, *rest: tf.Tensor) -> list[tf.Tensor]:
        observation = dict(zip(specs, rest[len(others) - 1 :], strict=True))
        if actor.state_size:
            state, first = rest[:2]
        else:
            state, first = noise[:, :0], tf.zeros(tf.shape(noise)[:1], tf.bool)
        result = actor.step(observation, state, first, noise)
        named = dict(zip(OUTPUTS, result, strict=False)) | actor.exported_actions(result)
        named |= {NEXT_STATE: result.state} if actor.state_size else {}
        named |= {EXTRA_PREFIX + name: values for name, values in result.extras.items()}
        output_names[:] = named
        return list(named.values())

    function = tf.function(step, autograph=False)
    traced = function.get_concrete_function(*others.values(), *specs.values())
    names = map(input_name, specs)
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
            inputs[f"{node.name}:0"] = _weight_input(index)
    model, _ = tf2onnx.convert.from_graph_def(
        graph,
        name="policy",
        input_names=list(inputs),
        output_names=list(outputs),
        opset=opset,
        tensors_to_rename=inputs | outputs,
    )
    return model
