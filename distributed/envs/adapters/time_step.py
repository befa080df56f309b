"""Gives a TF-Agents `PyEnvironment` or a `dm_env.Environment` the Gymnasium API."""

import contextlib
import enum
import inspect
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from distributed.config.errors import EnvError, SettingsError, option
from distributed.envs.adapters.attributes import set_attributes
from distributed.envs.adapters.env_function import EnvFunction, Wrappers, call_wrapper
from distributed.envs.adapters.kinds import bases_of
from distributed.envs.spec.fields import Array
from distributed.envs.spec.observations import NO_DECISION, number_of

# The step types, which both libraries number alike.
_FIRST, _LAST = 0, 2
# An observed number with a wider range is taken for a count, and is not one-hot encoded.
_MOST_OBSERVED_CHOICES = 1024
# TF-Agents gives an integer spec without bounds those of its type.
_MOST_ACTION_CHOICES = 2**24


class TimeStepAdapter(gymnasium.Env[Any, Any]):
    """Calls `reset()` after every LAST step, so whether the environment resets itself is moot."""

    def __init__(
        self, made: Any, function: EnvFunction, limit: int | None, wrappers: Wrappers
    ) -> None:
        """Takes over `made`, and applies the limit and then its own library's wrappers."""
        self._function, self._limit, self._wrappers = function, limit, wrappers
        self.attributes_to_keep: dict[str, Any] = {}
        try:
            _check_single(function.name, made)
            self.source = self._wrapped(made)
            self.observation_space = observation_space_of(self.source.observation_spec())
            action_spec = self.source.action_spec()
            self.action_space = action_space_of(action_spec)
        except Exception:
            with contextlib.suppress(Exception):  # It must not hide the fault.
                made.close()
            raise
        self._convert_action = action_converter(action_spec)
        self._has_info = hasattr(self.source, "get_info")
        self.render_mode = "rgb_array"
        self.metadata = {"render_modes": ["rgb_array"], "render_fps": _frame_rate(self.source)}
        if callable(getattr(self.source, "action_masks", None)):
            self.action_masks = lambda: self.source.action_masks()

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        if seed is not None:
            self._seed(seed)
        step = _checked("reset", self.source.reset())
        info = {}
        with contextlib.suppress(AttributeError):  # Many have no info before their first step.
            info = self._info()
        if int(step.step_type) == _LAST:
            info[NO_DECISION] = True
        return plain_observation(step.observation), info

    def step(self, action: Any) -> Any:
        step = _checked("step", self.source.step(self._convert_action(action)))
        kind = int(step.step_type)
        info = self._info()
        if kind == _FIRST:
            raise EnvError(
                f"step() of {self._function.name} began a new episode, though the one under way "
                "had no LAST step. End each episode with termination() or truncation(), and "
                "clear any flag that says so in reset()."
            )
        # TF-Agents' Gym wrapper gives Gym's time limit a discount of 0. Only the info tells.
        truncated = kind == _LAST and bool(np.any(step.discount) or info.get("TimeLimit.truncated"))
        observation = plain_observation(step.observation)
        reward = number_of("reward", step.reward)
        return observation, reward, kind == _LAST and not truncated, truncated, info

    def render(self) -> Any:
        if render := getattr(self.source, "render", None):
            takes_mode = "mode" in inspect.signature(render).parameters
            return render(mode="rgb_array") if takes_mode else render()
        physics = getattr(self.source, "physics", None)  # dm_control draws through this.
        return physics.render(camera_id=0 if physics.model.ncam else -1) if physics else None

    def close(self) -> None:
        if hasattr(self.source, "close"):
            self.source.close()

    def _wrapped(self, env: Any) -> Any:
        if self._limit is not None:
            env = _TimeLimit(env, self._limit)
        for wrapper, reference in self._wrappers:
            env = call_wrapper(wrapper, reference, env)
        self._function.replace_normalizers(env)
        return env

    def _seed(self, seed: int) -> None:
        if callable(getattr(self.source, "seed", None)):
            with contextlib.suppress(NotImplementedError):
                self.source.seed(seed)
                return
        # dm_control's suite keeps its generator in the task, and its composer in the environment.
        task = getattr(self.source, "task", None)
        generator = getattr(task, "random", None) or getattr(self.source, "random_state", None)
        if self._function.takes("seed"):
            self.close()
            self.source = self._wrapped(self._function(seed=seed))
            set_attributes(self.source, self.attributes_to_keep)
        elif isinstance(generator, np.random.RandomState):
            generator.seed(seed % 2**32)

    def _info(self) -> dict[str, Any]:
        try:
            info = self.source.get_info() if self._has_info else None
        except NotImplementedError:
            self._has_info = False
            info = None
        return dict(info) if isinstance(info, Mapping) else {}


class _TimeLimit:
    """Keeps the time step API, so that it can lie inside wrappers of either library."""

    def __init__(self, env: Any, limit: int) -> None:
        self._env = env
        self._limit = limit
        self._steps = 0

    def __getattr__(self, name: str) -> Any:
        if name == "_env":
            raise AttributeError(name)
        return getattr(self._env, name)

    def reset(self) -> Any:
        self._steps = 0
        return self._env.reset()

    def step(self, action: Any) -> Any:
        step = _checked("step", self._env.step(action))
        self._steps += 1
        kind = step.step_type
        if self._steps < self._limit or int(kind) in (_FIRST, _LAST):
            return step
        last = type(kind)(_LAST) if isinstance(kind, enum.Enum) else np.full_like(kind, _LAST)
        return step._replace(step_type=last, discount=np.ones_like(step.discount))


def _check_single(name: str, env: Any) -> None:
    if "tf_agents.TFEnvironment" in bases_of(env):
        raise SettingsError(
            f"What {name} returned is a TFEnvironment. Return the PyEnvironment itself, without "
            "TFPyEnvironment around it."
        )
    if getattr(env, "batched", False):
        raise SettingsError(
            f"What {name} returned is a batched PyEnvironment. Return a single one: Rollcast makes "
            f"as many as {option('envs_per_collector')}, and Env.workers puts them in processes."
        )


def _checked(method: str, step: Any) -> Any:
    if not hasattr(step, "step_type"):
        raise EnvError(f"{method}() returned {step!r:.200}. It must return a TimeStep.")
    return step


def _frame_rate(env: Any) -> Any:
    if callable(getattr(env, "control_timestep", None)):
        return 1 / env.control_timestep()
    metadata = getattr(env, "metadata", None)
    known = metadata if isinstance(metadata, Mapping) else {}
    return known.get("render_fps", known.get("video.frames_per_second"))


def observation_space_of(spec: Any) -> Any:
    """Raises `SettingsError`, naming the field, for a spec that has no space."""
    return _space(spec, "observation_spec()", _observation_leaf)


def action_space_of(spec: Any) -> Any:
    """Raises `SettingsError`, naming the field, for a spec that has no space."""
    return _space(spec, "action_spec()", _action_leaf)


def plain_observation(value: Any) -> Any:
    """Returns an observation with dicts for its named tuples, as its space has."""
    if isinstance(value, np.ndarray):
        return value
    if (named := _named_parts(value)) is not None:
        return {key: plain_observation(part) for key, part in named.items()}
    if isinstance(value, tuple | list):
        parts = [plain_observation(part) for part in value]
        return tuple(parts) if isinstance(value, tuple) else parts
    return value


def action_converter(spec: Any) -> Callable[[Any], Any]:
    """Returns a function from an action of the space to one with the spec's structure and types."""
    if (named := _named_parts(spec)) is not None:
        by_key = {key: action_converter(part) for key, part in named.items()}
        build = dict if isinstance(spec, Mapping) else lambda parts: type(spec)(**parts)
        return lambda action: build({key: each(action[key]) for key, each in by_key.items()})
    if isinstance(spec, tuple | list):
        in_order = [action_converter(part) for part in spec]
        return lambda action: type(spec)(each(x) for each, x in zip(in_order, action, strict=True))
    dtype = _dtype(spec)
    # Indexing with () turns an array without axes into a scalar, which can be a dict's key.
    return lambda action: np.asarray(action, dtype)[()]


def _named_parts(value: Any) -> Mapping[Any, Any] | None:
    if isinstance(value, Mapping):
        return value
    return value._asdict() if isinstance(value, tuple) and hasattr(value, "_asdict") else None


def _space(spec: Any, path: str, leaf: Callable[[Any, str], Any]) -> Any:
    if (named := _named_parts(spec)) is not None:
        return spaces.Dict([(k, _space(x, f"{path}[{k!r}]", leaf)) for k, x in named.items()])
    if isinstance(spec, tuple | list):
        return spaces.Tuple([_space(x, f"{path}[{i}]", leaf) for i, x in enumerate(spec)])
    if not (hasattr(spec, "shape") and hasattr(spec, "dtype")):
        raise SettingsError(
            f"{path} is {spec!r:.80}. Make it an array spec, or a dict, tuple or list of those."
        )
    if _dtype(spec).kind not in "biuf":
        raise SettingsError(
            f"{path} has the type {_dtype(spec)}, which Rollcast cannot train on. "
            "Encode it as numbers, or leave it out."
        )
    if any(side is None or side < 0 for side in spec.shape):
        raise SettingsError(f"{path} has the open shape {spec.shape}. Pad it to a fixed one.")
    return leaf(spec, path)


def _observation_leaf(spec: Any, _: str) -> Any:
    low, high = _bounds(spec)
    if low.dtype.kind in "iu" and not low.shape and hasattr(spec, "minimum"):
        count = int(high) - int(low) + 1
        if count <= _MOST_OBSERVED_CHOICES or "dm_env.DiscreteArray" in bases_of(spec):
            return spaces.Discrete(count, start=int(low))
    return spaces.Box(low, high, low.shape, low.dtype.type)


def _action_leaf(spec: Any, path: str) -> Any:
    low, high = _bounds(spec)
    if low.dtype.kind == "f":
        return spaces.Box(low, high, low.shape, low.dtype.type)
    is_bounded = hasattr(spec, "minimum") or low.dtype.kind == "b"
    if not is_bounded or np.any(high.astype(float) - low >= _MOST_ACTION_CHOICES):
        raise SettingsError(
            f"{path} holds integers without bounds, or too many to choose among. Give it a "
            "minimum and a maximum, or a float type."
        )
    start = low.astype(np.int64)
    counts = high.astype(np.int64) - start + 1
    if low.shape:
        return spaces.MultiDiscrete(counts, start=start)
    return spaces.Discrete(int(counts), start=int(start))


def _dtype(spec: Any) -> np.dtype[Any]:
    return np.dtype(getattr(spec.dtype, "as_numpy_dtype", spec.dtype))  # A TensorSpec has its own.


def _bounds(spec: Any) -> tuple[Array, Array]:
    """Returns both bounds, in the spec's shape and type."""
    dtype, shape = _dtype(spec), tuple(spec.shape)
    widest: tuple[Any, Any] = (-np.inf, np.inf) if dtype.kind == "f" else (False, True)
    if dtype.kind in "iu":
        widest = np.iinfo(dtype).min, np.iinfo(dtype).max
    low = np.full(shape, getattr(spec, "minimum", widest[0]), dtype)
    high = np.full(shape, getattr(spec, "maximum", widest[1]), dtype)
    if dtype.kind == "f":  # TF-Agents stores an infinite bound as the largest finite number.
        low[low == np.finfo(dtype).min], high[high == np.finfo(dtype).max] = widest
    return low, high
