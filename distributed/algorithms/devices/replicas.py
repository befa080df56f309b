"""Hands a batch to TensorFlow, and spreads the work on it over minibatches and replicas."""

import contextlib
import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from distributed.config.errors import SettingsError
from distributed.experience.arrays import ALIGNMENT
from distributed.policy.networks.kernels import gather_rows, split_rows

Metrics = dict[str, tf.Tensor]
_WORTH_SHARING = 1_000_000
_SHORT = 64


class Replicas:
    """Runs a function on each replica's share of a batch."""

    def __init__(self, strategy: tf.distribute.Strategy) -> None:
        self._strategy = strategy
        self.count: int = strategy.num_replicas_in_sync
        # A TPU runs only compiled steps, so its data stays with its host until then.
        is_mirrored = isinstance(strategy, tf.distribute.MirroredStrategy)
        self._devices = strategy.extended.worker_devices if is_mirrored else ()

    def check_divides(self, name: str, batch_size: int) -> None:
        if batch_size % self.count:
            raise SettingsError(
                f"{name} = {batch_size} must be a multiple of the {self.count} replicas."
            )

    def prefetched(self, arrays: Any) -> Any:
        """Copies a nest of arrays to the device where updates start. Any thread may call it."""
        if not self._devices:
            return arrays
        with self._on_device(0):
            return tf.nest.map_structure(tf.identity, arrays)

    def shard_rows(self, table: Any, rows: tf.Tensor) -> Callable[[tf.Tensor], Any]:
        """Gives each replica its part of `table[rows]` once, and returns a way to pick from that.

        The function takes places in `rows`, an equal number from each replica's part and in the
        replicas' order. What it returns is a batch for `summed`, and has crossed no device.
        """
        if self.count == 1:
            gather = _gatherer(table)
            return lambda places: gather(tf.gather(rows, places))
        parts = []
        for index, own_rows in enumerate(split_rows(rows, self.count)):
            part = gathered(table, own_rows)
            with self._on_device(index):
                parts.append(tf.nest.map_structure(tf.identity, part))

        def pick(places: tf.Tensor) -> Any:
            local = split_rows(places % (tf.size(rows) // self.count), self.count)
            return self._per_replica(lambda index: gathered(parts[index], local[index]))

        return pick

    def summed(self, function: Callable[..., Any], *batch: Any) -> Any:
        """Returns the sum of the replicas' results."""
        return self._joined(tf.add_n, function, batch)

    def stacked(self, function: Callable[..., Any], *batch: Any) -> Any:
        """Returns the replicas' results joined along the batch axis."""
        return self._joined(lambda parts: tf.concat(parts, 0), function, batch)

    def trace(self, function: Callable[[], None]) -> None:
        """Traces without running. A distributed variable has a gradient only within a replica."""

        def on_replicas() -> None:  # A TPU makes a name scope of its name, which "<lambda>" is not.
            self._strategy.run(function)

        tf.function(on_replicas, autograph=False).get_concrete_function()

    def _joined(self, join: Callable[..., Any], function: Callable[..., Any], batch: Any) -> Any:
        if self.count == 1:
            return self._strategy.run(function, batch)
        results = self._strategy.run(function, tf.nest.map_structure(self._shares, batch))
        local = self._strategy.experimental_local_results(results)
        return tf.nest.map_structure(lambda *parts: join(list(parts)), *local)

    def _shares(self, values: Any) -> Any:
        if isinstance(values, tf.distribute.DistributedValues):
            return values
        parts = split_rows(values, self.count)
        return self._per_replica(parts.__getitem__)

    def _per_replica(self, make: Callable[[int], Any]) -> Any:
        def share(context: tf.distribute.experimental.ValueContext) -> Any:
            with self._on_device(context.replica_id_in_sync_group):
                return make(context.replica_id_in_sync_group)

        return self._strategy.experimental_distribute_values_from_function(share)

    def _on_device(self, index: int) -> Any:
        return tf.device(self._devices[index]) if self._devices else contextlib.nullcontext()


def repeated(
    step: Callable[[tf.Tensor], Metrics],
    count: int | tf.Tensor,
    says_stop: Callable[[Metrics], tf.Tensor] | None = None,
    room: tf.Tensor | None = None,
) -> tuple[Metrics, tf.Tensor]:
    """Builds a loop that calls `step(index)` so many times, or until its result `says_stop`.

    Returns the results, which are all of one shape, stacked by name, and the number of calls.
    `room` is the length of the stacks, which XLA must know where it does not know `count`.
    """
    names: list[str] = []

    def body(done: tf.Tensor, results: tf.TensorArray, _: tf.Tensor) -> tuple[Any, ...]:
        result = step(done)
        names[:] = result
        stops = says_stop(result) if says_stop else False
        return done + 1, results.write(done, tf.stack(list(result.values()), -1)), stops

    def goes_on(done: tf.Tensor, _: tf.TensorArray, stops: tf.Tensor) -> tf.Tensor:
        return (done < count) & ~stops if says_stop else done < count

    start = 0, tf.TensorArray(tf.float32, count if room is None else room), False
    done, results, _ = tf.while_loop(goes_on, body, start, parallel_iterations=1)
    return dict(zip(names, tf.unstack(results.stack(), len(names), -1), strict=True)), done


def gathered(structure: Any, rows: tf.Tensor) -> Any:
    return tf.nest.map_structure(lambda values: gather_rows(values, rows), structure)


def _gatherer(table: Mapping[str, tf.Tensor]) -> Callable[[tf.Tensor], dict[str, tf.Tensor]]:
    """Returns `gathered` for a table, whose short vectors it first puts side by side."""
    widths = {
        name: values.shape[1]
        for name, values in table.items()
        if values.dtype == tf.float32 and values.shape.rank == 2 and values.shape[1] <= _SHORT
    }
    if len(widths) < 2:
        return functools.partial(gathered, table)
    joined = tf.concat([table[name] for name in widths], 1)
    others = {name: values for name, values in table.items() if name not in widths}

    def gather(rows: tf.Tensor) -> dict[str, tf.Tensor]:
        parts = tf.split(tf.gather(joined, rows), list(widths.values()), 1)
        return gathered(others, rows) | dict(zip(widths, parts, strict=True))

    return gather


def as_tensor(value: Any) -> tf.Tensor:
    """Shares a large aligned array, which must then not change while the tensor is in use."""
    if not isinstance(value, np.ndarray):
        return tf.convert_to_tensor(value)
    is_plain = value.nbytes >= _WORTH_SHARING and value.flags.carray and value.dtype != bool
    if is_plain and not value.ctypes.data % ALIGNMENT:
        return tf.experimental.dlpack.from_dlpack(value.__dlpack__())
    return tf.constant(value)
