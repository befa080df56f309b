"""The players that `SelfPlay.opponent` and `Agents.fixed` can name, and how they are seated."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from distributed.collection.exported import BatchPolicy, ExportedPolicy, load_exported, load_from
from distributed.config.errors import Interrupted, SettingsError, option
from distributed.config.settings.config import Config
from distributed.config.settings.shared import RANDOM
from distributed.config.user_code import absolute_path, import_object, own_traceback
from distributed.envs.spec.actions import checked_action, legal_choices, random_action
from distributed.envs.spec.fields import ACTION_MASK, PLAIN_OBSERVATION, Array, EnvSpec, Observation
from distributed.envs.spec.seats import SeatView
from distributed.storage.directory import RunDirectory

Guard = Callable[[], AbstractContextManager[None]]


class Match(NamedTuple):
    """A game in which `policy` takes one seat, and `opponent` all the others."""

    policy: BatchPolicy
    opponent: BatchPolicy


class Lineup(NamedTuple):
    """A game of several policies.

    Attributes:
        seats: Those of each, by its name.
        players: Likewise.
        reported: The ones whose returns are the game's.
    """

    seats: Mapping[str, Sequence[int]]
    players: Mapping[str, BatchPolicy]
    reported: Sequence[str]

    @classmethod
    def of(cls, seats: Mapping[str, Sequence[int]], players: Mapping[str, BatchPolicy]) -> "Lineup":
        return cls(seats, players, list(players))

    def joined_by(self, others: Mapping[str, BatchPolicy]) -> "Lineup":
        """Returns the game in which these take their seats, and are not reported."""
        reported = [name for name in self.reported if name not in others]
        return Lineup(self.seats, {**self.players, **others}, reported)

    def against(self, side: str, opponents: "Lineup") -> "Lineup":
        """Returns the game of one side against the other sides of `opponents`."""
        return self.joined_by({name: x for name, x in opponents.players.items() if name != side})


def load_sides(
    name: str,
    spec: EnvSpec,
    seats: Mapping[str, Sequence[int]],
    *,
    greedy: bool | None,
    guard: Guard = nullcontext,
) -> dict[str, BatchPolicy]:
    """Returns what `name` stands for as the player of each of these sides."""
    return {
        side: load_opponent(
            name,
            SeatView.of(spec, first).spec,
            greedy=greedy,
            guard=guard,
            agent=spec.agents[first],
        )
        for side, (first, *_) in seats.items()
    }


def load_fixed(
    config: Config,
    spec: EnvSpec,
    seats: Mapping[str, Sequence[int]],
    guard: Guard = nullcontext,
    exports: Mapping[str, bytes] | None = None,
) -> dict[str, BatchPolicy]:
    """Returns the players of `Agents.fixed`. `exports` has ONNX files that need not be read."""
    players: dict[str, BatchPolicy] = {}
    for side, name in config.agents.fixed.items():
        if exports and side in exports:
            players[side] = ExportedPolicy(exports[side], Path(name))
            continue
        try:
            players |= load_sides(name, spec, {side: seats[side]}, greedy=None, guard=guard)
        except SettingsError as error:
            raise SettingsError(f"In Agents.fixed, for the policy {side}: {error}") from None
    return players


def load_opponent(
    name: str,
    spec: EnvSpec,
    *,
    greedy: bool | None,
    guard: Guard = nullcontext,
    agent: str | None = None,
) -> BatchPolicy:
    """Returns the player that `name` stands for. `guard` gives a function's moves a deadline.

    From a run with several policies, it takes that of `agent`.

    Raises:
        SettingsError: There is no such player, or it was trained for other spaces.
    """
    if name == RANDOM:
        return RandomPlayer(spec)
    path = absolute_path(name)
    if path.is_file():
        policy = ExportedPolicy(path.read_bytes(), path)
    elif name and path.is_dir():
        policy = _load_folder(path, greedy, agent)
    elif ":" in name and "/" not in name:
        if not callable(function := import_object(name)):
            raise SettingsError(f"The opponent {name} is no function.")
        return FunctionPlayer(name, function, spec, guard)
    else:
        raise SettingsError(
            f"There is no opponent {name!r}. Give {option('opponent')} 'random', "
            "'module:function', a run directory, an export's folder or an .onnx file."
        )
    if found := policy.misfits(spec, "the opponent"):
        raise SettingsError(f"The opponent {name} does not fit: {'; '.join(found)}.")
    return policy


def _load_folder(path: Path, greedy: bool | None, agent: str | None) -> ExportedPolicy:
    found = load_from(path, greedy, None) or load_exported(RunDirectory(path), None, greedy=greedy)
    if isinstance(found, ExportedPolicy):
        return found
    if agent is None:
        raise SettingsError(
            f"{path} has several policies. Name the folder of one: {', '.join(found.policies)}."
        )
    return found.policy_of(agent)


class RandomPlayer:
    """Takes each legal action equally often."""

    def __init__(self, spec: EnvSpec) -> None:
        self.spec = spec
        self.seed(None)

    def act(self, batch: Observation) -> Array:
        rows = range(len(next(iter(batch.values()))))
        masks = [legal_choices(self.spec, batch, row) for row in rows]
        return np.stack([random_action(self.spec.action, mask, self._random) for mask in masks])

    def seed(self, seed: int | None) -> None:
        self._random = np.random.default_rng(seed)

    def reset(self) -> None:
        pass


class FunctionPlayer:
    """Calls `function(observation, action_mask)`, for which the global generators are seeded."""

    def __init__(
        self, name: str, function: Callable[..., Any], spec: EnvSpec, guard: Guard
    ) -> None:
        self.spec, self.name, self._function, self._guard = spec, name, function, guard

    def act(self, batch: Observation) -> Array:
        rows = range(len(next(iter(batch.values()))))
        return np.stack([self._move({n: x[row].copy() for n, x in batch.items()}) for row in rows])

    def seed(self, seed: int | None) -> None:
        pass

    def reset(self) -> None:
        pass

    def _move(self, leaves: Observation) -> Array:
        own: Any = {field.name: leaves[field.name] for field in self.spec.own_observation}
        observation = own[PLAIN_OBSERVATION] if list(own) == [PLAIN_OBSERVATION] else own
        mask = leaves[ACTION_MASK] if self.spec.masked else None
        try:
            with self._guard():
                action = self._function(observation, None if mask is None else mask.copy())
        except Interrupted:
            raise
        except Exception as error:
            raise SettingsError(
                f"The opponent {self.name} must take (observation, action_mask) and return an "
                f"action, but it raised:\n{own_traceback(error)}"
            ) from error
        try:
            return checked_action(self.spec.action, action, mask)
        except ValueError as error:
            raise SettingsError(
                f"The opponent {self.name} returned {action!r:.80}: {error}"
            ) from None
