"""Weights that the learner hands over to be scored, and the scores that come back."""

import collections
import statistics
from collections.abc import Iterable
from typing import NamedTuple

from distributed.envs.spec import Array
from distributed.reporting.monitor import Episode
from distributed.transport.items import pack, unpack


class Snapshot(NamedTuple):
    generation: str
    number: int
    env_steps: int
    final: bool
    weights: Array

    def packed(self) -> bytes:
        header = self._asdict()
        return pack(header, {"weights": header.pop("weights")})

    @classmethod
    def unpacked(cls, content: bytes) -> "Snapshot":
        header, arrays = unpack(content)
        return cls(**header, weights=arrays["weights"])


class Score(NamedTuple):
    generation: str
    number: int
    env_steps: int
    means: dict[str, float]
    is_best: bool
    timers: dict[str, float]
    tasks: dict[str, dict[str, float]] | None = None

    def packed(self) -> bytes:
        return pack(self._asdict())

    @classmethod
    def unpacked(cls, content: bytes) -> "Score":
        return cls(**unpack(content).header)


def episode_values(episodes: Iterable[Episode]) -> dict[str, list[float]]:
    """Returns the return, length and metrics of the episodes, by name."""
    values = collections.defaultdict(list)
    for episode in episodes:
        for name, value in episode.values().items():
            values[name].append(value)
    return dict(values)


def episode_means(episodes: Iterable[Episode]) -> dict[str, float]:
    return {name: statistics.fmean(each) for name, each in episode_values(episodes).items()}
