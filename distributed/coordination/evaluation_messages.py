"""Weights that the learner hands over to be scored, and the scores that come back."""

import collections
import statistics
from collections.abc import Iterable, Mapping
from types import MappingProxyType
from typing import NamedTuple

from distributed.envs.spec import Array
from distributed.reporting.monitor import Episode
from distributed.transport.items import pack, unpack


class Snapshot(NamedTuple):
    """In self-play it has the `pool` by name, and the `ratings` of the opponents met so far."""

    generation: str
    number: int
    env_steps: int
    final: bool
    weights: Array
    pool: Mapping[str, Array] = MappingProxyType({})
    ratings: Mapping[str, float] = MappingProxyType({})

    def packed(self) -> bytes:
        header = self._asdict() | {"pool": list(self.pool), "ratings": dict(self.ratings)}
        del header["weights"]
        return pack(header, {"weights": self.weights, **self.pool})

    @classmethod
    def unpacked(cls, content: bytes) -> "Snapshot":
        header, arrays = unpack(content)
        pool = {name: arrays[name] for name in header.pop("pool")}
        return cls(**header, weights=arrays["weights"], pool=pool)


class Score(NamedTuple):
    """`ratings` are the opponents', if the policy was scored by games against those."""

    generation: str
    number: int
    env_steps: int
    means: dict[str, float]
    is_best: bool
    timers: dict[str, float]
    tasks: dict[str, dict[str, float]] | None = None
    ratings: dict[str, float] | None = None

    @property
    def value(self) -> float:
        """What the best model, early stopping and fitness follow."""
        return self.means["elo" if self.ratings else "return"]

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
