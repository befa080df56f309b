"""Gives a vector environment of one row the API of a single environment."""

from typing import Any

import gymnasium
from gymnasium.vector.utils import concatenate, create_empty_array

from distributed.envs.adapters import vector_function
from distributed.envs.adapters.env_function import EnvFunction, Wrappers
from distributed.envs.adapters.rendering import can_pool_render


def one_row(made: Any, function: EnvFunction, limit: int | None, wrappers: Wrappers) -> "OneRow":
    """Takes over `made`, the function's first result, which may have its default size."""
    vectors = vector_function.VectorFunction(function, made, limit, wrappers)
    if getattr(made, "num_envs", 1) == 1 and not vectors.applies_limit:
        return OneRow(vectors, vectors.prepared(made, 1))
    made.close()
    return OneRow(vectors, vectors.make(1))


class OneRow(gymnasium.Env[Any, Any]):
    """Serves evaluation, `play` and the wrappers of single environments."""

    def __init__(self, function: vector_function.VectorFunction, vector: Any) -> None:
        self.vector_function = function
        self.attributes_to_keep = function.attributes_to_keep
        self.vector = vector
        self.observation_space = vector.single_observation_space
        self.action_space = vector.single_action_space
        self.metadata = dict(vector.metadata)
        self.render_mode = vector.render_mode
        self._mode = vector_function.autoreset_mode(vector)
        self._actions: Any = None
        self._has_ended = False
        self._next_start: Any = None
        if hasattr(vector.unwrapped, "action_masks"):
            self.action_masks = lambda: self.vector.unwrapped.action_masks()[0]
        elif _rows_have(vector.unwrapped, "action_masks"):
            self.action_masks = lambda: self.vector.unwrapped.call("action_masks")[0]

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        has_ended, self._has_ended = self._has_ended, False
        was_to_reset = has_ended and self._mode == vector_function.NEXT_STEP
        if seed is not None:
            self.vector, (seen, info) = self.vector_function.seeded_reset(
                self.vector, seed, was_to_reset
            )
        elif was_to_reset:
            seen, *_, info = self.vector.step(self._actions)
        elif has_ended and self._mode == vector_function.SAME_STEP:
            return self._next_start
        else:
            seen, info = self.vector.reset()
        return vector_function.row_of(seen, 0), vector_function.info_of_row(info, 0)

    def step(self, action: Any) -> Any:
        space = self.action_space
        self._actions = concatenate(space, [action], create_empty_array(space, 1))
        seen, reward, terminated, truncated, infos = self.vector.step(self._actions)
        observation, info = vector_function.row_of(seen, 0), vector_function.info_of_row(infos, 0)
        self._has_ended = bool(terminated[0] or truncated[0])
        if self._has_ended and self._mode == vector_function.SAME_STEP:
            last = info.pop("final_obs")
            last_info = info.pop("final_info", None)
            self._next_start = observation, info
            observation, info = last, last_info if isinstance(last_info, dict) else info
        return observation, reward[0], bool(terminated[0]), bool(truncated[0]), info

    def render(self) -> Any:
        if self.vector_function.is_pool and not can_pool_render(self.vector.unwrapped):
            return None
        pictures = self.vector.render()
        return None if pictures is None else pictures[0]

    def close(self) -> None:
        self.vector.close()


def _rows_have(vector: Any, name: str) -> bool:
    """Asks without raising, since an error ends an AsyncVectorEnv's process."""
    own = gymnasium.vector.SyncVectorEnv, gymnasium.vector.AsyncVectorEnv
    return isinstance(vector, own) and bool(vector.call("has_wrapper_attr", name)[0])
