"""Fits an actor and its statistics to demonstrations, with many minibatches in one graph call."""

import collections
import functools
import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from distributed.algorithms.cloning.minibatches import Minibatches, in_sequence, shuffled, split
from distributed.algorithms.dqn.network import ActionValues
from distributed.algorithms.optimizer import Adam
from distributed.config.errors import NonFiniteError, SettingsError
from distributed.config.settings.config import Config
from distributed.config.settings.shared import Pretrain
from distributed.envs.spec.fields import Array
from distributed.experience.demonstrations.store import Demonstrations, steps_in
from distributed.policy.actor import Actor, observation_specs
from distributed.policy.heads import Categoricals, Composite, Gaussian, SquashedGaussian
from distributed.policy.networks.layer_losses import LayerLosses
from distributed.policy.networks.memory import Memory
from distributed.policy.networks.preprocessing import Tensors

_MAX_GRAD_NORM = 1.0
_DEFAULT_MINIBATCHES, _FEWEST_EPOCHS, _MOST_EPOCHS = 10_000, 10, 1_000
# Signals are handled only between graph calls.
_MOST_BYTES_PER_CALL, _MOST_MINIBATCHES_PER_CALL = 16 * 2**20, 256
_ROWS_PER_UPDATE = 1024
# A running mean that has seen this much no longer moves. The count is saved with the weights.
_FROZEN_COUNT = 1e35
_LEAST_RELATIVE_VARIANCE = 1e-14
DISTRIBUTIONS = (ActionValues, Categoricals, Composite, Gaussian, SquashedGaussian)
LOSS, ACCURACY, SQUARED_ERROR = "loss", "accuracy", "squared_error"
# A masked choice has a log-probability of about -1e9.
_LEAST_LEGAL = -1e8
# tanh reaches a bound only at infinity, and reinforcement learning gets no gradient near there.
_MOST_SQUASHED = 0.99


def require_cloneable(actor: Actor, algorithm: str) -> None:
    has_own_state = actor.state_size and not actor.state_layout
    is_known = not (actor.draws_own_noise or has_own_state) and isinstance(
        actor.call(actor.blank_observation())[0], DISTRIBUTIONS
    )
    if not is_known:
        raise SettingsError(
            f"The policy of {algorithm} cannot be cloned into: that needs a categorical or "
            "Gaussian head, as the built-in algorithms have."
        )


class Cloner:
    """Fits `actor` to `data`, an epoch at a time.

    Attributes:
        training: The ranges of rows that it trains on.
        held_out: Those that it only scores.
    """

    def __init__(self, actor: Actor, data: Demonstrations, config: Config) -> None:
        settings = self._settings = config.pretrain
        self._actor, self._data = actor, data
        self._random = np.random.default_rng(config.run.seed)
        has_memory = bool(actor.state_layout)
        ranges = split(data.episodes, settings.held_out, has_memory, self._random)
        self.training, self.held_out = ranges
        steps = steps_in(self.training)
        self._length = 1
        most_lanes = steps
        if has_memory:
            self._length = min(settings.sequence_length, int(np.diff(data.episodes).max()))
            most_lanes = len(self.training)
        self._lanes = min(max(1, settings.batch_size // self._length), most_lanes)
        self._size = self._lanes * self._length
        enough = math.ceil(_DEFAULT_MINIBATCHES / math.ceil(steps / self._size))
        self.epochs = settings.n_epochs or min(max(enough, _FEWEST_EPOCHS), _MOST_EPOCHS)
        self._rate = settings.learning_rate or (0.0005 if actor.env_spec.has_images else 0.003)
        self._optimizer = Adam(actor.trainable_variables, self._rate, _MAX_GRAD_NORM)
        self._steps_done = 0
        self._steps_in_all = self.epochs * steps
        self._names: list[str] = []

    def fit_statistics(self) -> None:
        fit_statistics(self._actor, shuffled(self._data, self.training, 1, self._random))

    def train_epoch(self) -> dict[str, float]:
        """Returns the means over its minibatches."""
        return self._means_over(self.training, trains=True)

    def score(self) -> dict[str, float]:
        """Returns the means over the held-out steps, if there are any."""
        return self._means_over(self.held_out, trains=False) if len(self.held_out) else {}

    def _means_over(self, ranges: Array, *, trains: bool) -> dict[str, float]:
        graph = self._training_graph if trains else self._scoring_graph
        state = tf.zeros([self._lanes, self._actor.state_size])
        totals: dict[str, float] = collections.defaultdict(float)
        for observation, choice, first, valid in self._calls(ranges):
            done = self._steps_done + np.cumsum(valid)[:: self._size] - 1
            rates = self._rate * (1 + np.cos(np.pi * done / self._steps_in_all)) / 2
            sums, state = graph((observation, choice, first, valid), state, np.float32(rates))
            self._steps_done += int(valid.sum()) * trains
            for name, value in zip(self._names, sums.numpy().tolist(), strict=True):
                totals[name] += value
            if not math.isfinite(totals[LOSS]):
                raise NonFiniteError(
                    "The cloning loss became a NaN or an infinity, and nothing was written. Lower "
                    "Pretrain.learning_rate, or scale very large observations and actions."
                )
        means = {name: total / steps_in(ranges) for name, total in totals.items()}
        if SQUARED_ERROR in means:
            means["rms_error"] = math.sqrt(means.pop(SQUARED_ERROR))
        return means

    def _calls(self, ranges: Array) -> Iterator[Any]:
        data = self._data
        size = self._size
        buffers: Iterator[Minibatches] = (
            in_sequence(data, ranges, self._lanes, self._length, self._random)
            if self._actor.state_layout
            else shuffled(data, ranges, size, self._random)
        )
        affordable = _MOST_BYTES_PER_CALL // (size * data.row.itemsize)
        rows = size * min(max(1, affordable), _MOST_MINIBATCHES_PER_CALL)
        for steps, valid in buffers:
            arrays = steps.observation, self._actor.head.to_choice(steps.action), steps.first, valid
            for start in range(0, len(valid), rows):
                yield _rows(arrays, start, rows)

    @functools.cached_property
    def _training_graph(self) -> Any:
        return self._traced(trains=True)

    @functools.cached_property
    def _scoring_graph(self) -> Any:
        return self._traced(trains=False)

    def _traced(self, *, trains: bool) -> Any:
        actor = self._actor
        size = self._size
        variables = self._actor.trainable_variables
        layer_losses = LayerLosses([actor] if actor.counts_layer_losses else [], variables)

        def cloning_loss(minibatch: Any, state: tf.Tensor) -> tuple[tf.Tensor, Any]:
            observation, choice, first, valid = minibatch
            distribution, state = self._forward(observation, choice, first, state)
            terms = cloning_terms(distribution, choice, self._settings)
            sums = {name: tf.reduce_sum(tf.where(valid, x, 0.0)) for name, x in terms.items()}
            return sums[LOSS] / size, (sums, state)

        def call(arrays: Any, state: tf.Tensor, rates: tf.Tensor) -> Any:
            def step(done: tf.Tensor, totals: tf.Tensor, state: tf.Tensor) -> Any:
                minibatch = tf.nest.map_structure(
                    lambda x: tf.ensure_shape(x, [size, *x.shape[1:]]),
                    _rows(arrays, done * size, size),
                )
                with tf.GradientTape(watch_accessed_variables=trains) as tape:
                    loss, (sums, state) = layer_losses.added_to(cloning_loss, minibatch, state)
                if trains:
                    self._optimizer.learning_rate = rates[done]
                    self._optimizer.apply(
                        tape.gradient(loss, variables, unconnected_gradients="zero")
                    )
                return done + 1, totals + tf.stack([sums[name] for name in self._names]), state

            start = 0, tf.zeros(len(self._names)), state
            goes_on = lambda done, *_: done < tf.size(rates)  # noqa: E731
            return tf.while_loop(goes_on, step, start, parallel_iterations=1)[1:]

        form = actor.choice_spec
        blank = actor.call(actor.blank_observation())[0], tf.zeros([1, form.size], form.dtype)
        self._names = list(cloning_terms(*blank, self._settings))
        flags = tf.TensorSpec([None], tf.bool)
        choice = tf.TensorSpec([None, form.size], form.dtype)
        arrays = observation_specs(actor.env_spec, None), choice, flags, flags
        specs = [arrays, tf.TensorSpec([self._lanes, actor.state_size]), tf.TensorSpec([None])]
        return tf.function(call, specs, autograph=False)

    def _forward(
        self, observation: Tensors, choice: tf.Tensor, first: tf.Tensor, state: tf.Tensor
    ) -> tuple[Any, tf.Tensor]:
        """Returns the distributions, and each lane's state after its sequence of this minibatch."""
        layout = self._actor.state_layout
        if not layout:
            return self._actor.forward(observation).distribution, state
        given = tf.reshape(layout.along(state, choice), [self._size, -1])
        output = self._actor.forward(observation, Memory(given, first, first), self._length)
        after = layout.next_state(output.carried, choice)
        return output.distribution, after[self._length - 1 :: self._length]


def _rows(arrays: Any, start: Any, count: int) -> Any:
    return tf.nest.map_structure(lambda values: values[start : start + count], arrays)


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
    """Stops the statistics, whose moves would change the clone's actions."""
    for moments in actor.preparation.moments:
        moments.count.assign(_FROZEN_COUNT)
    for quantiles in actor.preparation.quantiles:
        quantiles.count.assign(_FROZEN_COUNT)
    for statistics in actor.preparation.image_statistics:
        statistics.count.assign(_FROZEN_COUNT)


def cloning_terms(distribution: Any, choice: tf.Tensor, settings: Pretrain) -> dict[str, tf.Tensor]:
    """Returns, by row, the loss, and the greedy choice's accuracy or squared error, or both.

    The loss is the cross-entropy from the demonstration with noise added. The likelihood alone
    would make the clone of a deterministic teacher too certain to explore.
    """
    if isinstance(distribution, ActionValues):
        distribution = distribution.softmax()
    if isinstance(distribution, Categoricals):
        return _discrete(distribution, tf.cast(choice, tf.int32), settings.label_smoothing)
    if isinstance(distribution, Gaussian):
        return _continuous(distribution, choice, settings.min_std)
    if isinstance(distribution, SquashedGaussian):
        mean, log_std = distribution.unsquashed
        target = tf.clip_by_value(choice, -_MOST_SQUASHED, _MOST_SQUASHED)
        return _continuous(Gaussian(tf.tanh(mean), log_std), target, settings.min_std)
    indices = distribution.discrete.log_probs.shape[1] if distribution.discrete else 0
    sides = zip(distribution, (choice[:, :indices], choice[:, indices:]), strict=True)
    parts = [cloning_terms(side, own, settings) for side, own in sides if side]
    return parts[0] | parts[-1] | {LOSS: tf.add_n([part[LOSS] for part in parts])}


def _discrete(
    distribution: Categoricals, choice: tf.Tensor, smoothing: float
) -> dict[str, tf.Tensor]:
    log_probs = distribution.log_probs  # [row, element, choice]
    legal = tf.cast(log_probs > _LEAST_LEGAL, tf.float32)
    uniform = legal / tf.reduce_sum(legal, 2, keepdims=True)
    target = (1 - smoothing) * tf.one_hot(choice, log_probs.shape[2]) + smoothing * uniform
    is_right = tf.reduce_all(tf.argmax(log_probs, 2, tf.int32) == choice, 1)
    return {
        LOSS: -tf.reduce_sum(target * log_probs, [1, 2]),
        ACCURACY: tf.cast(is_right, tf.float32),
    }


def _continuous(distribution: Gaussian, choice: tf.Tensor, min_std: float) -> dict[str, tf.Tensor]:
    mean, log_std = distribution
    squares = tf.square(choice - mean)
    loss = 0.5 * (squares + min_std**2) * tf.exp(-2 * log_std) + log_std + math.log(2 * math.pi) / 2
    return {LOSS: tf.reduce_sum(loss, 1), SQUARED_ERROR: tf.reduce_mean(squares, 1)}
