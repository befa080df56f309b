"""Gives an environment that was written for the old Gym the Gymnasium API."""

import importlib
import inspect
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any

from distributed.envs.spec.spaces import space_kind

# A worker's interpreter may have only the old Gym.
gymnasium: Any = importlib.import_module("gymnasium") if find_spec("gymnasium") else None
_Base: Any = gymnasium.Env if gymnasium else object


def adapted(env: Any, limit: int | None) -> Any:
    """Returns `env` with a time limit, and with an adapter if it lacks the Gymnasium API."""
    if gymnasium is None:
        return _Adapter(env, limit)
    if not (
        _derives_from_gymnasium(env) and {"seed", "options"} <= _parameters(env.unwrapped.reset)
    ):
        env = _Adapter(env)
    return env if limit is None else gymnasium.wrappers.TimeLimit(env, limit)


def is_old_wrapper(wrapper: Any) -> bool:
    """Tells whether a wrapper must be given an environment that is not adapted."""
    bases = getattr(wrapper, "__mro__", ())
    return gymnasium is None or any(base.__module__ == "gym.core" for base in bases)


class _Adapter(_Base):
    """Goes by what each call takes and returns, since Gym changed its API piece by piece."""

    def __init__(self, env: Any, limit: int | None = None) -> None:
        self.env = env
        self._limit = limit
        self._steps = 0
        self.spec = env.spec if _derives_from_gymnasium(env) else None
        self.observation_space = converted_space(getattr(env, "observation_space", None))
        self.action_space = converted_space(getattr(env, "action_space", None))
        metadata = dict(getattr(env, "metadata", None) or {})
        self.metadata = {
            "render_modes": metadata.get("render.modes", []),
            "render_fps": metadata.get("video.frames_per_second", 30),
            **metadata,
        }
        self._render_takes_mode = "mode" in _parameters(getattr(self.unwrapped, "render", None))
        self.render_mode = (
            "rgb_array" if self._render_takes_mode else getattr(env, "render_mode", None)
        )

    def __getattr__(self, name: str) -> Any:
        if name == "env" or name.startswith("_"):
            raise AttributeError(name)
        return getattr(self.env, name)

    @property
    def unwrapped(self) -> Any:
        return getattr(self.env, "unwrapped", self.env)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        if gymnasium is not None:
            super().reset(seed=seed)
        self._steps = 0
        kwargs = {} if options is None else {"options": options}
        if seed is not None:
            kwargs |= self._seed(seed)
        result = self.env.reset(**kwargs)
        return result if self._has_info(result) else (result, {})

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        self._steps += 1
        match result:
            case observation, reward, done, info:
                info = info or {}
                truncated = bool(done and info.get("TimeLimit.truncated"))
                terminated = bool(done) and not truncated
            case observation, reward, terminated, truncated, info:
                pass
            case _:
                return result  # The batch explains what is wrong with it.
        return observation, reward, terminated, truncated or self._steps == self._limit, info

    def render(self) -> Any:
        return self.env.render(mode="rgb_array") if self._render_takes_mode else self.env.render()

    def close(self) -> None:
        if hasattr(self.env, "close"):
            self.env.close()

    def _seed(self, seed: int) -> dict[str, int]:
        """Calls `seed()` unless `reset` surely uses a seed, and returns what `reset` can take."""
        resets = [layer.reset for layer in layers_of(self.env)]
        passed_down = all(_takes(reset, "seed") for reset in resets)
        if "seed" not in _parameters(resets[-1]) or not passed_down:
            getattr(self.env, "seed", lambda _: None)(seed)
        return {"seed": seed} if passed_down else {}

    def _has_info(self, result: Any) -> bool:
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
            return False
        # A bare observation of Tuple(anything, Dict) looks like a pair with an info.
        space: Any = self.observation_space
        if space_kind(space) != "Tuple" or len(space.spaces) != 2:
            return True
        second = space.spaces[1]
        return space_kind(second) != "Dict" or set(second.spaces) != set(result[1])


def layers_of(env: Any) -> list[Any]:
    """Returns an environment's wrappers, outermost first, and then the environment itself."""
    layers = [env]
    while env is not getattr(env, "unwrapped", env) and hasattr(env, "env"):
        env = env.env
        layers.append(env)
    return layers


def time_limit_of(env: Any) -> int | None:
    """Returns the shortest limit among the environment's `TimeLimit` wrappers, new or old."""
    limits = (getattr(layer, "__dict__", {}).get("_max_episode_steps") for layer in layers_of(env))
    return min((int(limit) for limit in limits if limit), default=None)


def _derives_from_gymnasium(env: Any) -> bool:
    return gymnasium is not None and isinstance(env, gymnasium.Env)


def _parameters(function: Any) -> set[str]:
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return set()
    return {"**" if each.kind is each.VAR_KEYWORD else each.name for each in parameters}


def _takes(function: Callable[..., Any], keyword: str) -> bool:
    return bool({keyword, "**"} & _parameters(function))


def converted_space(space: Any) -> Any:
    """Returns Gymnasium's form of a space, which its wrappers insist on."""
    if gymnasium is None or isinstance(space, gymnasium.Space):
        return space
    spaces = gymnasium.spaces
    match space_kind(space):
        case "Box":
            return spaces.Box(space.low, space.high, space.shape, space.dtype)
        case "Discrete":
            return spaces.Discrete(space.n, start=getattr(space, "start", 0))
        case "MultiDiscrete":
            return spaces.MultiDiscrete(space.nvec, space.dtype)
        case "MultiBinary":
            return spaces.MultiBinary(space.n)
        case "Tuple":
            return spaces.Tuple([converted_space(part) for part in space.spaces])
        case "Dict":
            return spaces.Dict([(key, converted_space(part)) for key, part in space.spaces.items()])
    return space
