"""A digest of what an actor computes, which is the same in every process."""

import hashlib
from typing import Any

import tensorflow as tf

from distributed.algorithms.actor import Actor, observation_specs

_LOCAL_ATTRIBUTES = ("seed", "seed2", "shared_name")


def graph_digest(actor: Actor) -> str:
    """Covers the operations and constants that lead to `actor.step`'s outputs, but no weights."""
    traced = tf.function(actor.step, autograph=False).get_concrete_function(
        observation_specs(actor.env_spec, None),
        tf.TensorSpec([None, actor.state_size]),
        tf.TensorSpec([None], tf.bool),
        tf.TensorSpec([None, actor.head.noise.size]),
    )
    graph = traced.graph.as_graph_def()
    digests: dict[str, str] = {}
    for node in graph.node:
        tensors = (name.partition(":") for name in node.input if not name.startswith("^"))
        inputs = [(digests.get(name), output) for name, _, output in tensors]
        digests[node.name] = _digest([_described(node), inputs])
    outputs = [digests[tensor.op.name] for tensor in traced.outputs]
    in_functions = [_described(n) for each in graph.library.function for n in each.node_def]
    return _digest([outputs, sorted(in_functions)])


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
