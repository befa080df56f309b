"""The agents that one learner trains: one for each of the run's policies."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from distributed.algorithms.agent import Agent, read_checkpoint, write_checkpoint
from distributed.algorithms.builder import Builder
from distributed.transport.items import Vector

Setter = Callable[[Any], None]


class Team:
    """Saves and changes agents together.

    Args:
        agents: By the policy's name.
        is_named: The run has several policies, so their names are in checkpoints and metrics.
    """

    def __init__(self, agents: Mapping[str, Agent], is_named: bool = False) -> None:
        self.agents = agents
        self._is_named = is_named

    @classmethod
    def made_by(cls, builders: Mapping[str, Builder]) -> "Team":
        agents = {name: each.make_agent(each.make_actor()) for name, each in builders.items()}
        return cls(agents, any(each.config.agents.are_several for each in builders.values()))

    @property
    def first(self) -> Agent:
        return next(iter(self.agents.values()))

    @property
    def actors(self) -> Any:
        """The actors that are trained, as the run's exporter takes them."""
        by_name = {name: agent.actor for name, agent in self.agents.items()}
        return by_name if self._is_named else self.first.actor

    def scoped(self, policy: str, name: str) -> str:
        """Returns the name of one policy's metric or setting."""
        return f"{policy}/{name}" if self._is_named else name

    def vectors(self) -> dict[str, Vector]:
        return {name: agent.actor.flat_weights().numpy() for name, agent in self.agents.items()}

    def start_up_notes(self, progress: float) -> list[str]:
        return [
            f"{name}: {note}" if self._is_named else note
            for name, agent in self.agents.items()
            for note in agent.start_up_notes(progress)
        ]

    def setters(self, section: str) -> dict[str, Setter]:
        """Returns `Agent.setters`. A name without a policy's scope changes every policy's."""
        by_name: dict[str, list[Setter]] = {}
        for policy, agent in self.agents.items():
            for name, setter in agent.setters(section).items():
                for each in dict.fromkeys([name, self.scoped(policy, name)]):
                    by_name.setdefault(each, []).append(setter)
        return {name: functools.partial(_call_all, each) for name, each in by_name.items()}

    def save(self, prefix: str) -> None:
        if not self._is_named:
            self.first.save(prefix)
            return
        write_checkpoint(self._parts(everything=True) | self._optional_parts(), prefix)

    def restore(self, prefix: str, *, everything: bool) -> None:
        if not self._is_named:
            self.first.restore(prefix, everything=everything)
            return
        optional = self._optional_parts() if everything else {}
        read_checkpoint(self._parts(everything=everything), optional, prefix)

    def _parts(self, *, everything: bool) -> dict[str, Any]:
        agents = self.agents.items()
        return {"policies": {name: x.saved_parts(everything=everything) for name, x in agents}}

    def _optional_parts(self) -> dict[str, Any]:
        return {"optional": {name: agent.optional_state for name, agent in self.agents.items()}}


def joined_weights(vectors: Mapping[str, Vector]) -> Vector:
    """Returns all policies' weights as one vector, which is how snapshots and pools hold them."""
    return np.concatenate(list(vectors.values()))


def _call_all(setters: list[Setter], value: Any) -> None:
    for setter in setters:
        setter(value)
