"""Agents whose spaces differ: one spec that holds them all, and each agent's view of that."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from distributed.envs.spec.fields import (
    ACTING,
    GLOBAL_STATE,
    LAST_REWARD,
    Array,
    EnvSpec,
    Field,
    Observation,
)

_OF_EVERY_KIND = (ACTING, GLOBAL_STATE, LAST_REWARD)


def joined(by_seat: Sequence[EnvSpec]) -> EnvSpec:
    """Returns the spec of a batch whose agents have these.

    If they differ, every row has the fields of every kind, under a prefix, and an action is a flat
    vector that is long enough for any. So what carries a batch's arrays needs to know nothing more.
    """
    kinds = tuple(dict.fromkeys(by_seat))
    if len(kinds) == 1:
        return kinds[0]
    observation = tuple(
        dataclasses.replace(field, name=f"{index}:{field.name}")
        for index, kind in enumerate(kinds)
        for field in kind.inputs
    )
    longest = max(kind.action.size for kind in kinds)
    return EnvSpec(
        observation,
        Field("action", "box", (longest,), "float64", (-math.inf,), (math.inf,)),
        agents=kinds[0].agents,
        global_state=kinds[0].global_state,
        kinds=kinds,
        kind_by_seat=tuple(map(kinds.index, by_seat)),
    )


@dataclasses.dataclass(frozen=True)
class SeatView:
    """Translates between a batch's arrays and those of the agents of one kind.

    Attributes:
        spec: That kind's own.
        prefix: Of its fields in the batch. It is empty if all agents are alike.
    """

    spec: EnvSpec
    prefix: str = ""

    @classmethod
    def of(cls, spec: EnvSpec, seat: int) -> "SeatView":
        if not spec.kinds:
            return cls(spec)
        kind = spec.kind_by_seat[seat]
        return cls(spec.kinds[kind], f"{kind}:")

    def own(self, observation: Observation) -> Observation:
        """Returns its fields of the batch's observation, under their own names."""
        if not self.prefix:
            return observation
        return {own: observation[name] for name, own in self._names.items() if name in observation}

    def in_batch(self, leaves: Observation) -> Observation:
        """Undoes `own`."""
        if not self.prefix:
            return leaves
        return {name: leaves[own] for name, own in self._names.items() if own in leaves}

    def put_actions(self, actions: Array, rows: Any, own: Array) -> None:
        """Writes actions of this kind into these rows of the batch's."""
        if self.prefix:
            actions[rows, : self.spec.action.size] = np.reshape(own, (-1, self.spec.action.size))
        else:
            actions[rows] = own

    def action_in(self, row: Array) -> Array:
        """Returns the action of this kind that a row of the batch's holds."""
        field = self.spec.action
        return row[: field.size].astype(field.dtype).reshape(field.shape) if self.prefix else row

    @functools.cached_property
    def _names(self) -> dict[str, str]:
        own = {self.prefix + field.name: field.name for field in self.spec.inputs}
        return own | {name: name for name in _OF_EVERY_KIND}
