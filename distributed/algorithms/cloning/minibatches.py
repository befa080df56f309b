"""Splits demonstrations, and reads them as minibatches with a bounded amount of memory."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from distributed.envs.spec.fields import Array
from distributed.experience.demonstrations.checks import Steps
from distributed.experience.demonstrations.store import Demonstrations, steps_in

_BUFFER_BYTES = 64 * 2**20
_BLOCK_BYTES = 64 * 2**10
# Neighbouring steps are alike, so without episodes whole stretches are held out.
_STRETCHES = 100


class Minibatches(NamedTuple):
    """Whole minibatches, one after another. `valid` is false for the rows that fill them up."""

    steps: Steps
    valid: Array


def split(
    episodes: Array, held_out: float, has_memory: bool, random: np.random.Generator
) -> tuple[Array, Array]:
    """Returns the ranges of rows to train on and those to hold out."""
    if len(episodes) == 1 and not has_memory:
        episodes = _cut(episodes, math.ceil(steps_in(episodes) / _STRETCHES))
    count = min(max(1, round(held_out * len(episodes))), len(episodes) - 1) if held_out else 0
    is_held = random.permutation(len(episodes)) < count
    return episodes[~is_held], episodes[is_held]


def shuffled(
    data: Demonstrations, ranges: Array, batch_size: int, random: np.random.Generator
) -> Iterator[Minibatches]:
    """Yields one pass of minibatches, from buffers of short blocks in a random order."""
    block_rows = max(1, _BLOCK_BYTES // data.row.itemsize)
    blocks = random.permutation(_cut(_merged(ranges), block_rows))
    buffers = math.ceil(steps_in(blocks) / max(batch_size, _BUFFER_BYTES // data.row.itemsize))
    for buffer in np.array_split(blocks, min(buffers, len(blocks))):
        rows = data.read(buffer)
        order = np.resize(random.permutation(len(rows)), len(rows) + -len(rows) % batch_size)
        yield Minibatches(data.steps(rows.take(order)), np.arange(len(order)) < len(rows))


def in_sequence(
    data: Demonstrations, episodes: Array, lanes: int, length: int, random: np.random.Generator
) -> Iterator[Minibatches]:
    """Yields one pass, for memory: minibatches of `lanes` sequences, which the next continues.

    Each lane runs through whole episodes, so its state is always that of the steps before.
    """
    queues: list[list[Array]] = [[] for _ in range(lanes)]
    totals = np.zeros(lanes, int)
    for episode in random.permutation(episodes):
        lane = int(totals.argmin())
        queues[lane].append(episode)
        totals[lane] += episode[1] - episode[0]
    streams = [np.array(queue, int).reshape(-1, 2) for queue in queues]
    span = length * max(1, _BUFFER_BYTES // (data.row.itemsize * lanes * length))
    end = math.ceil(totals.max() / length) * length
    for start in range(0, end, span):
        width = min(span, end - start)
        rows = np.empty((lanes, width), data.row)
        valid = np.zeros((lanes, width), bool)
        rows[:] = data.read(episodes[:1, :1] + [0, 1])  # An own model may refuse a blank row.
        for lane, stream in enumerate(streams):
            own = data.read(_window(stream, start, start + width))
            rows[lane, : len(own)] = own
            valid[lane, : len(own)] = True
        rows, valid = (x.reshape(lanes, -1, length).swapaxes(0, 1).ravel() for x in (rows, valid))
        yield Minibatches(data.steps(rows), valid)


def _window(ranges: Array, start: int, stop: int) -> Array:
    """Returns the ranges of the rows from `start` to `stop` of these ranges laid end to end."""
    lengths = np.diff(ranges)
    offsets = np.cumsum(lengths, axis=0) - lengths
    cut = ranges[:, :1] + np.clip([start, stop] - offsets, 0, lengths)
    return np.asarray(cut[cut[:, 0] < cut[:, 1]])


def _merged(ranges: Array) -> Array:
    """Joins those that touch. They must be in order."""
    is_gap = ranges[1:, 0] != ranges[:-1, 1]
    return np.stack([ranges[[True, *is_gap], 0], ranges[[*is_gap, True], 1]], axis=1)


def _cut(ranges: Array, longest: int) -> Array:
    counts = -(-np.diff(ranges)[:, 0] // longest)
    starts, stops = np.repeat(ranges, counts, axis=0).T
    starts = starts + longest * (
        np.arange(len(starts)) - np.repeat(counts.cumsum() - counts, counts)
    )
    return np.stack([starts, np.minimum(starts + longest, stops)], axis=1)
