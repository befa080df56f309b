"""Turns columns into steps that fit the spaces, or refuses them with the field and the row."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from distributed.config.errors import SettingsError, did_you_mean
from distributed.envs.spec.fields import (
    ACTION_MASK,
    LAST_REWARD,
    PLAIN_OBSERVATION,
    Array,
    EnvSpec,
    Field,
    Observation,
)
from distributed.experience.demonstrations import columns

_NUMBERS_PER_PART = 2**21
# A bound that went through float32, or through a decimal file, is still that bound.
_BOUND_TOLERANCE = 1e-5
# Exploration noise stays nearer than this, in widths of the space. Other units may not.
_MOST_WIDTHS_OUTSIDE = 10
_REWARD = Field(columns.REWARD, "box", (), "float32", (-math.inf,), (math.inf,))
_EPISODE_START = Field(columns.EPISODE_START, "multi_binary", (), "bool", (0,), (1,))
_OTHER_KEYS = {
    ACTION_MASK: f"{PLAIN_OBSERVATION}/{ACTION_MASK}",
    PLAIN_OBSERVATION: f"{PLAIN_OBSERVATION}/{PLAIN_OBSERVATION}",
}


class Steps(NamedTuple):
    """Rows: the policy's inputs by name, flat actions, and whether each starts an episode."""

    observation: Observation
    action: Array
    first: Array


class StepChecker:
    """Checks demonstrations against the spaces. A policy with memory `needs_episodes`.

    Attributes:
        warnings: About what is accepted but may be a mistake, each once.
    """

    def __init__(self, spec: EnvSpec, needs_episodes: bool) -> None:
        self.warnings: dict[str, str] = {}
        self._spec = spec
        self._observed = columns.observation_keys(spec)
        self._acted = columns.action_keys(spec.action)
        self._required = dict.fromkeys(self._observed, "the observation space")
        self._required |= dict.fromkeys(self._acted, "the action space")
        self._required |= {columns.EPISODE_START: "Policy.memory"} if needs_episodes else {}
        self._required |= {columns.REWARD: "Policy.memory_inputs"} if spec.last_reward else {}
        self._fields = self._observed | self._acted
        self._fields |= {columns.REWARD: _REWARD, columns.EPISODE_START: _EPISODE_START}
        if spec.action.has_choices:
            flags = (sum(spec.action.choices),)
            self._fields[ACTION_MASK] = Field(ACTION_MASK, "box", flags, "bool", (0,), (1,))

    def steps_of(
        self, table: columns.ColumnTable, check_rows: Callable[[int], None]
    ) -> Iterator[Steps]:
        """Yields the table a part at a time. Raises `SettingsError` at its first fault.

        `check_rows` is given their number before any is read.
        """
        keys = self._keys_in(table)
        total = self._rows_in(table, keys)
        check_rows(total)
        size = max(1, _NUMBERS_PER_PART // sum(self._fields[key].size for key in keys))
        reward_before = np.zeros(1, np.float32)
        for start in range(0, total, size):
            count = min(size, total - start)
            places = {key: _Place(table.name, given, start) for key, given in keys.items()}
            values = {
                key: self._checked(key, table.columns[given].read(count), places[key])
                for key, given in keys.items()
            }
            first = values.get(columns.EPISODE_START, np.zeros(count, bool))
            first[0] |= start == 0
            observation = {field.name: values[key] for key, field in self._observed.items()}
            action = np.hstack([values[key].reshape(count, -1) for key in self._acted])
            if ACTION_MASK in values:
                self._check_legal(action, values[ACTION_MASK], places)
            if self._spec.masked:
                everything = np.ones((count, *self._fields[ACTION_MASK].shape), bool)
                observation[ACTION_MASK] = values.get(ACTION_MASK, everything)
            if self._spec.last_reward:
                rewards = np.concatenate([reward_before, values[columns.REWARD]])
                observation[LAST_REWARD] = rewards[:-1] * ~first
                reward_before = rewards[-1:]
            yield Steps(observation, action, first)

    def _keys_in(self, table: columns.ColumnTable) -> dict[str, str]:
        """Returns, for each of our keys that the table has, its own."""
        keys = {
            key: given
            for key in self._fields
            for given in (_OTHER_KEYS.get(key), key)
            if given and given in table.columns
        }
        unused = [key for key in table.columns if key not in keys.values()]
        if (key := next((key for key in self._required if key not in keys), None)) is not None:
            raise SettingsError(
                f"{table.name} has no {key!r}, which {self._required[key]} "
                f"needs. It has: {', '.join(table.columns) or 'nothing'}."
            )
        for key in unused:
            if key.partition("/")[0] == columns.ACTION:
                raise SettingsError(
                    f"{table.name} has {key!r}, and the action space only {', '.join(self._acted)}."
                )
            hint = did_you_mean(key, self._fields.keys() - keys.keys())
            self.warnings[key] = f"The demonstrations' {key!r} is not used.{hint}"
        if self._spec.masked and ACTION_MASK not in keys:
            self.warnings[ACTION_MASK] = (
                f"The environment masks actions, and the demonstrations have no {ACTION_MASK!r}, "
                "so every action counts as legal in them."
            )
        return keys

    def _rows_in(self, table: columns.ColumnTable, keys: dict[str, str]) -> int:
        """Checks all that can be known without reading."""
        lengths = {}
        for key, given in keys.items():
            (shape, dtype, _) = table.columns[given]
            field = self._fields[key]
            place = _Place(table.name, given, 0)
            if dtype.hasobject:
                raise place.fault(
                    0,
                    "is a Python object, and reading it would need unpickling. Save an array of "
                    "numbers, and each part of a Dict or Tuple under a key of its own",
                )
            if dtype.kind not in "biuf":
                raise place.fault(0, f"has the type {dtype}, and must be numbers")
            if not shape:
                raise place.fault(0, "is missing: the field is one number, not one for each step")
            if _without_ones(shape[1:]) != _without_ones(field.shape):
                raise place.fault(0, f"has the shape {shape[1:]}, and must have {field.shape}")
            lengths[given] = shape[0]
        shortest, longest = (pick(lengths, key=lengths.__getitem__) for pick in (min, max))
        if lengths[shortest] != lengths[longest]:
            raise _Place(table.name, shortest, 0).fault(
                lengths[shortest],
                f"is missing: {longest!r} has {lengths[longest]:,} rows. Give each field one row "
                "for each step",
            )
        return lengths[longest]

    def _checked(self, key: str, given: Array, place: "_Place") -> Array:
        """Returns the rows in their field's shape and type."""
        field = self._fields[key]
        given = given.reshape(len(given), -1)
        if given.dtype.kind == "f":
            with np.errstate(over="ignore"):  # A network computes in float32.
                place.refuse(~np.isfinite(given.astype(np.float32)), given, "which is not finite")
        if field.kind == "box" and key in self._acted:
            given = self._clipped(key, given, place)
        elif field.kind != "box":
            low, high = field.bounds
            if len(outside := np.argwhere(_outside(field, given))):
                row, element = outside[0]
                raise place.fault(
                    row,
                    f"holds {given[row, element]}, and its space runs from {low[element]:g} to "
                    f"{high[element]:g}",
                )
        elif (
            key in self._observed and _outside(field, np.stack([given.min(0), given.max(0)])).any()
        ):
            self.warnings[key] = (  # No fault, as such bounds are often only nominal.
                f"The demonstrations' {key!r} goes beyond the bounds of its space. Check that "
                "they were recorded with this environment's wrappers."
            )
        is_whole = field.numpy_type.kind != "f" and key != ACTION_MASK
        with np.errstate(invalid="ignore", over="ignore"):
            cast = given.astype(field.dtype)
        if cast.dtype != given.dtype:
            changed = cast != given if is_whole else ~np.isfinite(cast)
            place.refuse(changed, given, f"which its space's {field.dtype} cannot hold")
        return cast.reshape(-1, *field.shape)

    def _clipped(self, key: str, actions: Array, place: "_Place") -> Array:
        """Clips actions that were saved before the environment did so."""
        field = self._fields[key]
        low, high = field.bounds
        clipped = np.clip(actions, low, high)
        with np.errstate(over="ignore"):
            is_far = np.abs(actions - clipped) > _MOST_WIDTHS_OUTSIDE * (high - low)
        if is_far.any():
            row, element = np.argwhere(is_far)[0]
            raise place.fault(
                row,
                f"holds {actions[row, element]}, and its space runs from {low[element]:g} to "
                f"{high[element]:g}. Give actions in the environment's own units",
            )
        if _outside(field, actions).any():
            self.warnings[key] = (
                f"The demonstrations' {key!r} is clipped to the bounds of its space."
            )
        return np.asarray(clipped)

    def _check_legal(self, action: Array, mask: Array, places: dict[str, "_Place"]) -> None:
        field = self._spec.action
        counts = np.array(field.choices)
        chosen = action[:, : len(counts)].astype(int) - field.bounds[0][: len(counts)].astype(int)
        legal = np.take_along_axis(mask, chosen + np.cumsum(counts) - counts, axis=1)
        for row, element in np.argwhere(~legal)[:1]:
            key = [key for key, part in self._acted.items() for _ in range(part.size)][element]
            raise places[key].fault(
                row, f"holds {int(action[row, element])}, which that row's {ACTION_MASK} forbids"
            )


class _Place(NamedTuple):
    """Where a part of a column is. Rows count from 0."""

    table: str
    key: str
    start: int

    def fault(self, row: int, what: str) -> SettingsError:
        return SettingsError(f"{self.table}: {self.key!r}, row {self.start + row}, {what}.")

    def refuse(self, wrong: Array, values: Array, why: str) -> None:
        if wrong.any():
            row, element = np.argwhere(wrong)[0]
            value = values[row, element]
            raise self.fault(row, f"holds {'NaN' if np.isnan(value) else value}, {why}")


def _outside(field: Field, values: Array) -> Array:
    low, high = bounds = np.array(field.bounds, np.float64)
    below, above = (
        _BOUND_TOLERANCE * np.maximum(1, np.abs(bounds)) if field.kind == "box" else (0, 0)
    )
    return np.asarray((values + below < low) | (values - above > high))


def _without_ones(shape: tuple[int, ...]) -> list[int]:
    """Drops the axes of length 1, as other libraries save a Discrete action as a column."""
    return [side for side in shape if side != 1]
