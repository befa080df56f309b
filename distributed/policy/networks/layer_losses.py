"""The losses and metrics that Keras layers add: regularisers, `add_loss` and `add_metric`."""

import collections
import contextlib
import contextvars
import functools
import statistics
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import tensorflow as tf

_is_in_loss = contextvars.ContextVar("is_in_loss", default=False)


class LayerLosses:
    """Adds to a loss what the networks that it trains ask for.

    As in Keras, a regulariser counts once, and `add_loss` for a network's last call in the loss.

    Args:
        networks: Candidates, of which those count that are Keras layers and hold any `variables`.
        variables: What the loss trains.
        replicas: How many replicas' losses are summed.
    """

    def __init__(
        self, networks: Iterable[Any], variables: Sequence[tf.Variable], replicas: int = 1
    ) -> None:
        trained = {variable.ref() for variable in variables}
        layers = {
            id(network): network
            for network in networks
            if isinstance(network, tf.keras.layers.Layer)
            and any(variable.ref() in trained for variable in network.trainable_variables)
        }
        parts = {id(part) for each in layers.values() for part in _layers_in(each)[1:]}
        self._networks = [layer for key, layer in layers.items() if key not in parts]
        self._replicas = replicas

    def added_to(self, loss: Callable[..., tuple[tf.Tensor, Any]], *batch: Any) -> tuple[Any, Any]:
        """Returns what `loss(*batch)` does, with the layers' losses added to its value."""
        for network in self._networks:
            network._clear_losses()  # Those of an earlier graph.
        token = _is_in_loss.set(True)
        try:
            value, extra = loss(*batch)
        finally:
            _is_in_loss.reset(token)
        for network in self._networks:
            for added in network.losses:
                value += tf.cast(tf.reduce_sum(added), value.dtype) / self._replicas
        return value, extra


def confine_metrics_to_losses(network: tf.keras.layers.Layer) -> None:
    """Has `add_metric` count only within a loss, since a graph that acts must have no state."""

    def add_metric(layer: tf.keras.layers.Layer, *arguments: Any, **keywords: Any) -> None:
        if _is_in_loss.get():
            type(layer).add_metric(layer, *arguments, **keywords)

    for layer in _layers_in(network):
        layer.add_metric = functools.partial(add_metric, layer)
    take_metrics(network.metrics)  # What building it has counted.


@contextlib.contextmanager
def keeping_layer_losses(network: tf.keras.layers.Layer) -> Iterator[None]:
    """Keeps the calls in the block from replacing the `add_loss` of the call before."""
    kept = [(layer, list(layer._eager_losses)) for layer in _layers_in(network)]
    yield
    for layer, losses in kept:
        layer._eager_losses = losses


def take_metrics(metrics: Iterable[tf.keras.metrics.Metric]) -> dict[str, float]:
    """Returns the value of each since the last call. Those of one name are averaged."""
    values = collections.defaultdict(list)
    for metric in metrics:
        values[metric.name].append(float(tf.reduce_mean(metric.result())))
        metric.reset_state()
    return {name: statistics.fmean(each) for name, each in values.items()}


def _layers_in(network: tf.keras.layers.Layer) -> list[tf.keras.layers.Layer]:
    """Returns the network, and then every layer inside it."""
    return list(network._flatten_layers())
