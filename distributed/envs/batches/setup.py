"""What a batch is told about the episodes that it starts from then on."""

import ast
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

from distributed.config.values import from_gin, gin_text
from distributed.envs.adapters.attributes import set_attributes

LEVEL = "curriculum_level"
"""A metric of each training episode under a curriculum."""


class Hindsight(NamedTuple):
    """How an episode is scored for goals that it has reached.

    Attributes:
        strategy: A step's other goals are from its 'future', or the episode's 'final' one.
        goals: How many each step gets.
        n_steps: The steps from each one on that are scored for its goals.
        checks: Raise if `compute_reward` disagrees with `step`.
    """

    strategy: str
    goals: int
    n_steps: int
    checks: bool = False


class EpisodeSetup(NamedTuple):
    """How episodes start, and what they report.

    Attributes:
        attributes: Are set on an environment before its next reset.
        level: The curriculum's, from 1, or 0 without one.
        hindsight: With it, each `Ending` has a `Relabeling`.
    """

    attributes: Mapping[str, Any] = MappingProxyType({})
    level: int = 0
    hindsight: Hindsight | None = None

    def encoded(self) -> bytes:
        hindsight = self.hindsight and tuple(self.hindsight)
        return gin_text([self.attributes, self.level, hindsight]).encode()

    @classmethod
    def decoded(cls, content: bytes) -> "EpisodeSetup":
        attributes, level, hindsight = from_gin(ast.literal_eval(content.decode()))
        return cls(attributes, level, hindsight and Hindsight(*hindsight))


NO_SETUP = EpisodeSetup()


class Setups:
    """Brings each of a batch's environments up to the `newest` setup when it is next reset."""

    def __init__(self, size: int) -> None:
        self.newest = NO_SETUP
        self._applied = [NO_SETUP] * size

    def before_reset(self, row: int, env: Any) -> None:
        if self._applied[row] is not self.newest:
            set_attributes(env, self.newest.attributes)
            self._applied[row] = self.newest

    def add_level(self, row: int, metrics: dict[str, float]) -> None:
        """Adds the level on which this environment's episode began, if there is a curriculum."""
        if level := self._applied[row].level:
            metrics[LEVEL] = level
