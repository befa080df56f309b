"""Environments and a model of any size, whose own steps cost next to nothing."""

from collections.abc import Sequence
from typing import Any, ClassVar

import gymnasium
import numpy as np
import pettingzoo
from gymnasium import spaces

_OBSERVATIONS = 64
_SPRITE = 8


class Cycling(gymnasium.Env):
    """Shows observations that were drawn ahead, in turn, and rewards even actions.

    Args:
        size: The numbers of an observation.
        keys: They are split among so many fields of a Dict.
        image: The shape of an image with one moving sprite, in place of numbers.
        actions: The choices.
        masked: Every step has an action mask.
        length: The steps of an episode.
    """

    def __init__(
        self,
        size: int = 12,
        keys: int = 0,
        image: Sequence[int] = (),
        actions: int = 5,
        masked: bool = False,
        length: int = 100,
    ) -> None:
        self.action_space = spaces.Discrete(actions)
        self.observation_space = spaces.Box(-1, 1, (size // max(keys, 1),))
        if keys:
            names = (f"field_{index}" for index in range(keys))
            self.observation_space = spaces.Dict(dict.fromkeys(names, self.observation_space))
        self.observation_space.seed(0)
        self._shown = [self.observation_space.sample() for _ in range(_OBSERVATIONS)]
        random = np.random.default_rng(0)
        if image:
            self.observation_space = spaces.Box(0, 255, image, np.uint8)
            self._shown = list(np.zeros((_OBSERVATIONS, *image), np.uint8))
            for picture in self._shown:
                top, left = random.integers(image[0] - _SPRITE, size=2)
                picture[top : top + _SPRITE, left : left + _SPRITE] = 255
        masks = random.random((_OBSERVATIONS, actions)) < 0.5
        masks[:, 0] = True
        self._infos = [{"action_mask": mask} if masked else {} for mask in masks]
        self._length = length

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, ...]:
        self._steps = 0
        return self._shown[0], self._infos[0]

    def step(self, action: int) -> tuple[Any, ...]:
        self._steps += 1
        turn = self._steps % _OBSERVATIONS
        has_ended = self._steps >= self._length
        return self._shown[turn], float(action % 2 == 0), has_ended, False, self._infos[turn]


class Crowd(pettingzoo.ParallelEnv):
    """So many agents, each in a `Cycling` of its own."""

    metadata: ClassVar = {"name": "crowd"}

    def __init__(self, agents: int) -> None:
        self._envs = {f"agent_{index}": Cycling() for index in range(agents)}
        self.possible_agents = list(self._envs)

    def observation_space(self, agent: str) -> spaces.Space:
        return self._envs[agent].observation_space

    def action_space(self, agent: str) -> spaces.Space:
        return self._envs[agent].action_space

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[Any, ...]:
        self.agents = list(self.possible_agents)
        return self._by_agent([env.reset() for env in self._envs.values()])

    def step(self, actions: dict[str, int]) -> tuple[Any, ...]:
        results = self._by_agent([env.step(actions[name]) for name, env in self._envs.items()])
        if any(results[2].values()):
            self.agents = []
        return results

    def _by_agent(self, results: list[tuple[Any, ...]]) -> tuple[Any, ...]:
        columns = zip(*results, strict=True)
        return tuple(dict(zip(self._envs, column, strict=True)) for column in columns)


def keras_model(spec: Any, width: int) -> Any:
    """Returns a `Policy.model` with the layers of `Policy.net_arch = [width, width]`."""
    import tensorflow as tf

    def head(outputs: int) -> Any:
        hidden = [tf.keras.layers.Dense(width, "tanh") for _ in range(2)]
        return tf.keras.Sequential([*hidden, tf.keras.layers.Dense(outputs)])

    (field,) = spec.observation
    seen = tf.keras.Input(field.shape)
    outputs = {"logits": head(spec.action.choices[0])(seen), "value": head(1)(seen)[:, 0]}
    return tf.keras.Model({field.name: seen}, outputs)
