"""Looks a graph's operations up in TensorFlow's CUDA build, which needs no GPU."""

import tensorflow as tf
from tensorflow.python.framework import kernels


def without_gpu_kernel(graph):
    """Returns the operations that would fall back to the CPU, each with its types."""
    definition = graph.as_graph_def()
    functions = definition.library.function
    nodes = [*definition.node, *(node for each in functions for node in each.node_def)]
    return {_described(node) for node in nodes if not _has_gpu_kernel(node)}


def _has_gpu_kernel(node):
    return any(
        kernel.device_type in {"GPU", "DEFAULT"}
        and all(_meets(node.attr[each.name], each.allowed_values) for each in kernel.constraint)
        for kernel in kernels.get_registered_kernels_for_op(node.op).kernel
    )


def _meets(value, allowed):
    types = [value.type] if value.HasField("type") else value.list.type
    return set(types) <= set(allowed.list.type)


def _described(node):
    types = (value.type for _, value in sorted(node.attr.items()) if value.HasField("type"))
    return f"{node.op}({', '.join(tf.as_dtype(each).name for each in types)})"
