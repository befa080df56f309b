"""An environment and a wrapper written for the old Gym, and registered only there."""

import gym
import numpy as np


class Walk(gym.Env):
    """Shows its seed and its step count. Action 1 ends the episode."""

    metadata = {"render.modes": ["rgb_array"]}  # noqa: RUF012
    observation_space = gym.spaces.Tuple(
        (gym.spaces.Discrete(100), gym.spaces.Dict({"steps": gym.spaces.Box(0, 99, (1,))}))
    )
    action_space = gym.spaces.Discrete(2)
    _seed = 0

    def seed(self, seed=None):
        self._seed = seed

    def reset(self):
        self._steps = 0
        return self._seed, {"steps": [0]}

    def step(self, action):
        self._steps += 1
        return (self._seed, {"steps": [self._steps]}), 1, action == 1, {}

    def render(self, mode="human"):
        return np.full((4, 4, 3), 7, np.uint8) if mode == "rgb_array" else None


class Twice(gym.Wrapper):
    def step(self, action):
        observation, reward, done, info = self.env.step(action)
        if done:
            return observation, reward, done, info
        observation, second, done, info = self.env.step(action)
        return observation, reward + second, done, info


gym.register("Walk-v0", entry_point=Walk, max_episode_steps=4)
