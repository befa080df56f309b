"""Weights that the learner hands over to be scored, and the scores that come back."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from distributed.envs.spec.fields import Array
from distributed.transport.items import pack, unpack


class Snapshot(NamedTuple):
    """A policy to be scored.

    Attributes:
        pool: In self-play, the earlier policies by name.
        ratings: Those of the opponents met so far.
        is_competitive: It is scored by games against opponents.
        longest_episode: The steps of the longest recent training episode.
        checkpoint: The files of the whole agent's checkpoint, by what follows their prefix.
    """

    generation: str
    number: int
    env_steps: int
    final: bool
    weights: Array
    pool: Mapping[str, Array] = MappingProxyType({})
    ratings: Mapping[str, float] = MappingProxyType({})
    is_competitive: bool = False
    longest_episode: int = 0
    checkpoint: Mapping[str, bytes] = MappingProxyType({})

    def packed(self) -> bytes:
        header = self._asdict() | {
            "pool": list(self.pool),
            "ratings": dict(self.ratings),
            "checkpoint": list(self.checkpoint),
        }
        del header["weights"]
        files = {name: np.frombuffer(each, np.uint8) for name, each in self.checkpoint.items()}
        return pack(header, {"weights": self.weights, **self.pool, **files})

    @classmethod
    def unpacked(cls, content: bytes) -> "Snapshot":
        header, arrays = unpack(content)
        pool = {name: arrays[name] for name in header.pop("pool")}
        files = {name: arrays[name].tobytes() for name in header.pop("checkpoint")}
        return cls(**header, weights=arrays["weights"], pool=pool, checkpoint=files)


class Score(NamedTuple):
    """What the evaluator has found of a snapshot.

    Attributes:
        means: The figures of the reported episodes, by name.
        selection_value: Like `value`, on the episodes that choose the best model.
        is_improvement: That is above every earlier snapshot's.
        best_value: The reported score of the best model, which may be this one.
        acting: What an export of the snapshot records about how it was scored.
        timers: The evaluator's seconds since its last score, by phase.
        tasks: The means of each task.
        ratings: The opponents' Elo, if the policy was scored by games against those.
    """

    generation: str
    number: int
    env_steps: int
    means: dict[str, float]
    selection_value: float
    is_improvement: bool
    best_value: float
    acting: dict[str, Any]
    timers: dict[str, float]
    tasks: dict[str, dict[str, float]] | None = None
    ratings: dict[str, float] | None = None

    @property
    def value(self) -> float:
        """The reported score: the Elo against opponents, and otherwise the mean return."""
        return self.means["elo" if self.ratings else "return"]

    def packed(self) -> bytes:
        return pack(self._asdict())

    @classmethod
    def unpacked(cls, content: bytes) -> "Score":
        return cls(**unpack(content).header)
