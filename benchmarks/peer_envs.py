"""The workloads' environments in the form that Stable-Baselines3 and SBX take."""

import functools
from typing import Any

import cv2
import gymnasium
import numpy as np
from gymnasium.wrappers import FrameStackObservation
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnv

_MARIO = "distributed.envs.mario:make"
_SKIP, _SIZE, _STACK = 4, 84, 4


def make_vec_env(env_id: str, n_envs: int, vector: str) -> VecEnv:
    """Returns environments stepped in a loop ('dummy'), in processes ('subproc') or 'native'ly."""
    if vector == "native":
        return NativeVecEnv(env_id, n_envs)
    makers = [functools.partial(_make_env, env_id)] * n_envs
    return (
        SubprocVecEnv(makers, start_method="fork") if vector == "subproc" else DummyVecEnv(makers)
    )


def _make_env(env_id: str) -> Any:
    if env_id == _MARIO:
        return FrameStackObservation(Mario(), _STACK)
    return gymnasium.make(env_id, disable_env_checker=True)


class Mario(gymnasium.Env):
    """Stage 1-1 of stock gym-super-mario-bros, with frames skipped, greyed and shrunk."""

    def __init__(self) -> None:
        from gym_super_mario_bros import SuperMarioBrosEnv
        from gym_super_mario_bros.actions import SIMPLE_MOVEMENT
        from nes_py.wrappers import JoypadSpace

        cv2.setNumThreads(0)
        self._game = JoypadSpace(SuperMarioBrosEnv(target=(1, 1)), SIMPLE_MOVEMENT)
        self.observation_space = gymnasium.spaces.Box(0, 255, (_SIZE, _SIZE), np.uint8)
        self.action_space = gymnasium.spaces.Discrete(len(SIMPLE_MOVEMENT))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, ...]:
        return self._shrink(self._game.reset()), {}

    def step(self, action: int) -> tuple[Any, ...]:
        total = 0.0
        for _ in range(_SKIP):
            screen, reward, done, _ = self._game.step(int(action))
            total += reward
            if done:
                break
        return self._shrink(screen), total, bool(done), False, {}

    @staticmethod
    def _shrink(screen: Any) -> Any:
        grey = cv2.cvtColor(screen, cv2.COLOR_RGB2GRAY)
        return cv2.resize(grey, (_SIZE, _SIZE), interpolation=cv2.INTER_AREA)


class NativeVecEnv(VecEnv):
    """An environment's own vector form.

    It resets on the step after an ending. That step counts as trained here, in the peer's favour.
    """

    def __init__(self, env_id: str, n_envs: int) -> None:
        self._envs = gymnasium.make_vec(env_id, n_envs, vectorization_mode="vector_entry_point")
        self._infos: list[dict[str, Any]] = [{} for _ in range(n_envs)]
        super().__init__(
            n_envs, self._envs.single_observation_space, self._envs.single_action_space
        )

    def reset(self) -> Any:
        return self._envs.reset(seed=0)[0]

    def step_async(self, actions: Any) -> None:
        self._actions = actions

    def step_wait(self) -> tuple[Any, ...]:
        observations, rewards, terminated, truncated, _ = self._envs.step(self._actions)
        return observations, rewards, terminated | truncated, self._infos

    def close(self) -> None:
        self._envs.close()

    def get_attr(self, attr_name: str, indices: Any = None) -> list[Any]:
        return [getattr(self._envs, attr_name)] * self.num_envs

    def set_attr(self, attr_name: str, value: Any, indices: Any = None) -> None:
        setattr(self._envs, attr_name, value)

    def env_method(self, method_name: str, *args: Any, **kwargs: Any) -> list[Any]:
        raise NotImplementedError("A native vector environment has no single environments.")

    def env_is_wrapped(self, wrapper_class: type, indices: Any = None) -> list[bool]:
        return [False] * self.num_envs
