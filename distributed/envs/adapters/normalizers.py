"""Switches off wrappers such as `NormalizeObservation`, whose job the algorithm then does.

Their running statistics belong to one instance, so evaluation and exports would lack them. They
stay in place, since the user's function may have buried them under other wrappers. Workers run this
under other interpreters, so it needs only NumPy.
"""

import copy
import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from distributed.config.errors import EnvError, SettingsError
from distributed.envs.adapters.kinds import bases_of, is_vector
from distributed.envs.spec.fields import OBSERVATIONS, REWARDS, Array

# What Gymnasium, the old Gym and their many copies call the statistics.
_STATISTICS = {OBSERVATIONS: ("obs_rms", "ob_rms"), REWARDS: ("return_rms", "ret_rms")}
# Where a wrapper, one of our adapters or a vector environment keeps what it wraps.
_INNER = ("env", "_env", "_gym_env", "source", "vector", "envs")
# The method that a wrapper of single values overrides, by its base class.
_TRANSFORMS = {
    OBSERVATIONS: {"ObservationWrapper": "observation", "VectorObservationWrapper": "observations"},
    REWARDS: {"RewardWrapper": "reward", "VectorRewardWrapper": "rewards"},
}
_PLACE_IN_STEP = {OBSERVATIONS: 0, REWARDS: 1}
_PROBES = (-2e6, -1e6, -0.25, 0.25, 1e6, 2e6)
_REPLACED = "_rollcast_replaced_normalizers"


def normalized_signals(env: Any) -> tuple[str, ...]:
    """Returns which of "observations" and "rewards" a wrapper at any depth is made to normalise."""
    return _visit(env, set(), lambda *_: None)


def replace_normalizers(env: Any) -> None:
    """Makes every normalising wrapper, and any clipping outside it, pass values on unchanged.

    From then on, a step raises `EnvError` if another wrapper outside it changes those values,
    since that one was written for normalised ones. It is safe to repeat.

    Raises:
        SettingsError: The wrapper is in a process of an `AsyncVectorEnv`.
    """
    _visit(env, set(), _replace_in_layer)


def _visit(
    layer: Any, visited: set[int], action: Callable[[Any, tuple[str, ...]], None]
) -> tuple[str, ...]:
    """Calls `action` with each layer, innermost first, and what is normalised in or inside it."""
    visited.add(id(layer))
    found = {signal for signal in _STATISTICS if _statistics_of(layer, signal) is not None}
    for inner in _inner_layers(layer):
        if id(inner) not in visited:
            found.update(_visit(inner, visited, action))
    signals = tuple(sorted(found))
    action(layer, signals)
    return signals


def _replace_in_layer(layer: Any, signals: tuple[str, ...]) -> None:
    _refuse_in_subprocesses(layer)
    if not signals or _REPLACED in _attributes(layer):
        return
    setattr(layer, _REPLACED, True)
    for signal in signals:
        statistics = _statistics_of(layer, signal)
        if statistics is not None:
            _fix_at_identity(layer, statistics)
        if "env" in _attributes(layer):
            _pass_through(layer, signal, is_normalizer=statistics is not None)


def _attributes(layer: Any) -> Mapping[str, Any]:
    """Returns the layer's own, since some wrappers forward every other name."""
    attributes: Mapping[str, Any] = getattr(layer, "__dict__", {})
    return attributes


def _inner_layers(layer: Any) -> list[Any]:
    for name in _INNER:
        inner = _attributes(layer).get(name)
        layers = inner if isinstance(inner, list | tuple) else [inner]
        if layers and all(hasattr(type(each), "step") for each in layers):
            return list(layers)
    return []


def _statistics_of(layer: Any, signal: str) -> Any:
    """Returns a wrapper's running statistics, if it is named for normalising."""
    if not any("normali" in base.__name__.lower() for base in type(layer).__mro__):
        return None
    attributes = _attributes(layer)
    return next((attributes[name] for name in _STATISTICS[signal] if name in attributes), None)


def _refuse_in_subprocesses(env: Any) -> None:
    if "gymnasium.AsyncVectorEnv" not in bases_of(env):
        return
    if any(any(env.call("has_wrapper_attr", names[0])) for names in _STATISTICS.values()):
        env.close()
        raise SettingsError(
            "The environments of an AsyncVectorEnv have NormalizeObservation or NormalizeReward, "
            "which would make scores and exports wrong, and cannot be switched off from here. "
            "Remove them and set the algorithm's normalize_observations and normalize_rewards, "
            "or return a SyncVectorEnv and set Env.workers."
        )


def _fix_at_identity(layer: Any, statistics: Any) -> None:
    statistics.mean = np.zeros_like(statistics.mean)
    statistics.var = np.ones_like(statistics.var)
    statistics.update = lambda *_: None
    if "epsilon" in _attributes(layer):
        layer.epsilon = 0.0


def _pass_through(layer: Any, signal: str, is_normalizer: bool) -> None:
    """Removes the layer's transform if that only normalises or clips, and else watches it."""
    bases = {base.__name__ for base in type(layer).__mro__}
    method = next((name for base, name in _TRANSFORMS[signal].items() if base in bases), None)
    bounds = _clipping_bounds(layer, method, signal) if method else None
    if method and bounds and (is_normalizer or bounds != (_PROBES[0], _PROBES[-1])):
        setattr(layer, method, lambda values: values)
        if signal == OBSERVATIONS and not is_vector(layer):
            layer.observation_space = layer.env.observation_space
    else:
        _require_unchanged(layer, signal)


def _clipping_bounds(layer: Any, method: str, signal: str) -> tuple[float, float] | None:
    """Returns the least and greatest result, if the transform does no more than clip."""
    try:
        if signal == OBSERVATIONS:
            shape = layer.env.observation_space.shape
        else:
            shape = (layer.num_envs,) if is_vector(layer) else ()
        results = np.array([getattr(layer, method)(np.full(shape, x)[()]) for x in _PROBES], float)
        low = results.min()
        high = results.max()
        expected = np.array([np.full(shape, np.clip(x, low, high)) for x in _PROBES])
    except Exception:  # It takes or gives something else than numbers, so it is no clip.
        return None
    is_clip = results.shape == expected.shape and np.allclose(results, expected)
    return (float(low), float(high)) if is_clip and low < 0 < high else None


def _require_unchanged(layer: Any, signal: str) -> None:
    """Compares, at each step, what the layer gives with what it was given."""
    place = _PLACE_IN_STEP[signal]
    is_unchanged = _is_rearranged if signal == OBSERVATIONS else _is_sum
    inner_step: Callable[..., Any] = layer.env.step
    own_step: Callable[..., Any] = layer.step
    given: list[Any] = []

    @functools.wraps(inner_step)
    def recorded_step(*args: Any, **kwargs: Any) -> Any:
        result = inner_step(*args, **kwargs)
        given.append(copy.copy(result[place]))  # The layer may change it in place.
        return result

    @functools.wraps(own_step)
    def checked_step(*args: Any, **kwargs: Any) -> Any:
        given.clear()
        result = own_step(*args, **kwargs)
        if given and not is_unchanged(result[place], given):
            raise EnvError(
                f"The wrapper {type(layer).__name__} changes {signal} that have been normalised. "
                "Rollcast normalises inside the algorithm, for scores and exports to be right, "
                "and cannot apply that change afterwards. Put the wrapper before the "
                "normalising one, or remove one of the two."
            )
        return result

    layer.env.step = recorded_step
    layer.step = checked_step


def _is_sum(reward: Any, given: list[Any]) -> bool:
    """Whether a reward is the sum of those given, as when a wrapper repeats actions."""
    total = sum(given)
    if np.all(reward == total):
        return True
    return bool(np.allclose(reward, total, rtol=1e-4, equal_nan=True))


def _is_rearranged(observation: Any, given: list[Any]) -> bool:
    """Whether it only stacks, flattens, extends or selects the numbers that were given."""
    after = np.concatenate([*_numbers_in(observation)])
    before = np.concatenate([*_numbers_in(given[-1])])
    if np.array_equal(after, before) or not np.isfinite(before).all():  # A NaN is reported later.
        return True
    return bool(np.isin(before, after).all() or np.isin(after[after != 0], before).all())


def _numbers_in(value: Any) -> Iterator[Array]:
    if isinstance(value, Mapping | tuple):
        for part in value.values() if isinstance(value, Mapping) else value:
            yield from _numbers_in(part)
    elif not isinstance(value, str):
        yield np.asarray(value, np.float32).ravel()
