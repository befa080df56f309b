"""Fits an actor's observation statistics to the demonstrations."""

import math
from collections.abc import Iterable

import numpy as np
import tensorflow as tf

from distributed.algorithms.actor import Actor, observation_specs
from distributed.algorithms.cloning.minibatches import Minibatches
from distributed.algorithms.networks.preprocessing import Tensors

_ROWS_PER_UPDATE = 1024
# A running mean that has seen this much no longer moves. The count is saved with the weights.
_FROZEN_COUNT = 1e35
_LEAST_RELATIVE_VARIANCE = 1e-14


def fit_statistics(actor: Actor, shuffled: Iterable[Minibatches]) -> None:
    preparation = actor.preparation
    if not preparation.variables:
        return
    for moments in preparation.moments:
        moments.count.assign(0)
    specs = observation_specs(actor.env_spec, None)

    @tf.function(input_signature=[specs], autograph=False)
    def update(observation: Tensors) -> None:
        preparation.initialize(observation)
        preparation.update(observation)

    for steps, valid in shuffled:
        rows = np.flatnonzero(valid)
        for part in np.array_split(rows, math.ceil(len(rows) / _ROWS_PER_UPDATE)):
            update({name: values[part] for name, values in steps.observation.items()})
    # What never varied here would otherwise become a huge input as soon as it does.
    for moments in preparation.moments:
        varies = moments.variance > _LEAST_RELATIVE_VARIANCE * tf.square(moments.mean)
        moments.variance.assign(tf.where(varies, moments.variance, 1))
        moments.scale.assign(tf.where(varies, moments.scale, 1))


def freeze_statistics(actor: Actor) -> None:
    """Moving them would change the clone's actions, even while only the critic trains."""
    for moments in actor.preparation.moments:
        moments.count.assign(_FROZEN_COUNT)
    for quantiles in actor.preparation.quantiles:
        quantiles.count.assign(_FROZEN_COUNT)
    for statistics in actor.preparation.image_statistics:
        statistics.count.assign(_FROZEN_COUNT)
