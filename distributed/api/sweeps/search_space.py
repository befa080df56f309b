"""Reads `--search` and `--seeds`, and turns one trial's values into a run's settings."""

import collections
import dataclasses
import json
import math
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from distributed.config.credentials import secrets_in
from distributed.config.errors import SettingsError, did_you_mean, option
from distributed.config.gin.loading import Sources
from distributed.config.gin.shorthands import ALGORITHM_SECTION, SHORTHANDS, dict_of
from distributed.config.settings.registry import built_in_settings
from distributed.config.settings.shared import Run
from distributed.config.values import gin_text, storable

_SHAPE = ("collectors", "n_envs")
_GIN_NAME = re.compile(r"([A-Za-z_]\w*[/.])*[A-Za-z_]\w*")
_EXAMPLE = (
    '{"PPO.gamma": [0.98, 0.99], "PPO.learning_rate": {"low": 1e-5, "high": 1e-3, "log": true}}'
)
_RANGE_KEYS = ("low", "high", "log", "step")
_OTHER_SPELLINGS = {"min": "low", "max": "high"}
_MOST_SEEDS = 1_000
# The sampler computes in float64, and squares distances.
_LARGEST_WHOLE = 10**15
_LARGEST_FLOAT = 1e100


class Range(NamedTuple):
    """Both ends are included. It holds whole numbers if `low` is an int."""

    low: float
    high: float
    log: bool = False
    step: float | None = None

    def as_type(self, kind: type) -> "Range":
        return Range(kind(self.low), kind(self.high), self.log, self.step and kind(self.step))


SearchSpace = dict[str, list[Any] | Range]


def read_search(given: Any) -> SearchSpace:
    """Takes JSON, or the same as Python values. None searches nothing."""
    if isinstance(given, str):
        try:
            given = json.loads(given, object_pairs_hook=_without_repeats)
        except (json.JSONDecodeError, RecursionError) as error:
            raise SettingsError(
                f"{option('search')} is no JSON ({error}). Write it like '{_EXAMPLE}'."
            ) from None
    if not isinstance(given, Mapping | None):
        raise SettingsError(
            f"{option('search')} must be an object, such as {_EXAMPLE}, not {given!r:.200}."
        )
    space: SearchSpace = {}
    for name, values in (given or {}).items():
        try:
            _check_name(name)
            if same := [other for other in space if _flag_for(other) == _flag_for(name)]:
                raise SettingsError(f"{same[0]!r} is the same setting.")
            space[name] = _range(values) if isinstance(values, Mapping) else _choices(name, values)
        except SettingsError as error:
            raise SettingsError(f"In {option('search')}, {name!r}: {error}") from None
    return space


def search_as_json(space: SearchSpace) -> dict[str, Any]:
    return {name: x._asdict() if isinstance(x, Range) else x for name, x in space.items()}


def read_seeds(given: Any) -> list[int]:
    """Takes text such as 0,1,2, or numbers."""
    try:
        words = given.split(",") if isinstance(given, str) else list(given)
        seeds = [Run.checked("seed", int(w) if isinstance(w, str) else storable(w)) for w in words]
    except (TypeError, ValueError):
        seeds = []
    if not 1 <= len(seeds) <= _MOST_SEEDS or len(set(seeds)) < len(seeds):
        raise SettingsError(
            f"{option('seeds')} must list different whole numbers from 0, such as 0,1,2, not "
            f"{given!r:.200}."
        )
    return seeds


def with_settings(sources: Sources, settings: Mapping[str, Any]) -> Sources:
    """Returns the sources with a trial's values, which win over files, bindings and flags."""
    bindings = list(sources.gin_bindings)
    shorthands = dict(sources.shorthands)
    shape = {}
    for name, value in settings.items():
        flag, _, key = _flag_for(name).partition(".")
        # Flags win over bindings, and --n_envs derives the two numbers unless flags give them.
        is_shaped = flag in ("collectors", "envs_per_collector") and sources.n_envs is not None
        is_given = shorthands.get(flag) is not None or (flag == "collectors" and sources.collectors)
        if name != _flag_for(name) and not (is_given or is_shaped):
            bindings.append(f"{name} = {gin_text(value)}")
        elif flag in _SHAPE:
            shape[flag] = value
        elif flag not in SHORTHANDS:
            bindings.append(f"{name} = {gin_text(value)}")
        elif SHORTHANDS[flag].kind == "dict" and name != "Env.kwargs":
            searched = {key: value} if key else dict_of(value, name)
            shorthands[flag] = {**dict_of(shorthands.get(flag) or {}, f"--{flag}"), **searched}
        elif name != flag and not is_shaped:
            bindings.append(f"{name} = {gin_text(value)}")
            del shorthands[flag]
        elif value is None:
            raise SettingsError(f"{name} takes no null. Name its gin binding instead.")
        else:
            shorthands[flag] = value
    return dataclasses.replace(sources, gin_bindings=bindings, shorthands=shorthands, **shape)


def _flag_for(name: str) -> str:
    """Returns the flag, or the key of a flag, that sets the same as this binding; else the name."""
    section, _, field = name.rpartition(".")
    if section == "Policy":
        return f"policy_kwargs.{field}"
    if section in (settings.__name__ for settings in built_in_settings().values()):
        section = ALGORITHM_SECTION
    flags = {(each.section, each.field): flag for flag, each in SHORTHANDS.items()}
    return (flags | {("Collection", "collectors"): "collectors"}).get((section, field), name)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    for name, count in collections.Counter(name for name, _ in pairs).items():
        if count > 1:
            raise SettingsError(f"{option('search')} has {name!r} twice.")
    return dict(pairs)


def _check_name(name: Any) -> None:
    if name in ("seed", "Run.seed"):
        raise SettingsError(f"give the seeds as {option('seeds')}, so that they are pooled.")
    is_key = isinstance(name, str) and name.startswith(("env_kwargs.", "policy_kwargs."))
    if not (is_key or (isinstance(name, str) and _GIN_NAME.fullmatch(name))):
        raise SettingsError("that is no binding's name, such as PPO.gamma.")


def _choices(name: str, values: Any) -> list[Any]:
    listed = storable(list(values) if isinstance(values, range) else values)
    if not (isinstance(listed, list | tuple) and listed):
        raise SettingsError(
            f'give a list of values, or a range like {{"low": 0, "high": 1}}, not {values!r:.200}.'
        )
    try:
        texts = [json.dumps(value, allow_nan=False, sort_keys=True) for value in listed]
    except (TypeError, ValueError):
        raise SettingsError("every value must be finite, and one that JSON can hold.") from None
    for text, count in collections.Counter(texts).items():
        if count > 1:
            raise SettingsError(f"{text} is listed twice.")
    if secrets_in(listed, name):
        raise SettingsError("a value holds a password or token, which trials.csv would show.")
    return list(json.loads(json.dumps(listed)))


def _range(given: Mapping[Any, Any]) -> Range:
    fields = {_OTHER_SPELLINGS.get(key, key): storable(value) for key, value in given.items()}
    if len(fields) < len(given):
        raise SettingsError("give low and high, or min and max.")
    if (key := next((str(key) for key in fields if key not in _RANGE_KEYS), None)) is not None:
        raise SettingsError(
            f"a range has low, high, log and step, and no {key!r}.{did_you_mean(key, _RANGE_KEYS)} "
            "To search over dicts, put them in a list."
        )
    low, high, log, step = (fields.get(key) for key in _RANGE_KEYS)
    numbers: list[Any] = [low, high, *([] if step is None else [step])]
    if not all(type(x) in (int, float) and abs(x) < math.inf for x in numbers):
        raise SettingsError("a range needs finite numbers as low and high, and as any step.")
    if any(abs(x) > (_LARGEST_WHOLE if type(x) is int else _LARGEST_FLOAT) for x in numbers):
        raise SettingsError(
            f"a range takes whole numbers up to {_LARGEST_WHOLE:.0e}, and others up to "
            f"{_LARGEST_FLOAT:.0e}."
        )
    if not isinstance(log, bool | None):
        raise SettingsError(f"log must be true or false, not {log!r}.")
    found = Range(numbers[0], numbers[1], bool(log), step)
    if found.low >= found.high:
        raise SettingsError(f"low must be below high, and {low} is not below {high}.")
    if log and (found.low <= 0 or step is not None):
        raise SettingsError("a log range must be above 0, and takes no step.")
    if step is not None:
        steps = (found.high - found.low) / step if step > 0 else 0
        if steps > _LARGEST_WHOLE:
            raise SettingsError(f"steps of {step} are too many to count. Leave the step out.")
        if steps < 0.5 or not math.isclose(steps, round(steps)):
            raise SettingsError(f"steps of {step} do not lead from {low} to {high}.")
    return found.as_type(int if all(type(x) is int for x in numbers) else float)
