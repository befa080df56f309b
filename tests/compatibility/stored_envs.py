"""The environments of the stored runs. Each release keeps a copy of this file beside its runs."""

import gymnasium
import numpy as np
import pettingzoo
from gymnasium import spaces


class Signs(gymnasium.Env):
    """Shows two numbers, and pays for naming the larger."""

    observation_space = spaces.Box(-1, 1, (2,), np.float32)
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._steps = 0
        return self._next(), {}

    def step(self, action):
        self._steps += 1
        reward = self._reward(action)
        return self._next(), reward, self._steps == 8, False, {}

    def _reward(self, action):
        return float(action == self._seen.argmax())

    def _next(self):
        self._seen = self.np_random.uniform(-1, 1, 2).astype(np.float32)
        return self._seen


class Composite(Signs):
    action_space = spaces.Dict(name=spaces.Discrete(2), size=spaces.Box(-1, 1, (1,), np.float32))

    def _reward(self, action):
        return super()._reward(action["name"]) - abs(float(action["size"][0] - self._seen.max()))


class Duel(pettingzoo.ParallelEnv):
    """Each of two players plays Signs, and gains what the other loses."""

    metadata = {"render_modes": []}  # noqa: RUF012

    def __init__(self):
        self.possible_agents = ["left", "right"]
        self._boards = {agent: Signs() for agent in self.possible_agents}

    def observation_space(self, agent):
        return Signs.observation_space

    def action_space(self, agent):
        return Signs.action_space

    def reset(self, seed=None, options=None):
        self.agents = self.possible_agents[:]
        seen = {}
        for seat, (agent, board) in enumerate(self._boards.items()):
            seen[agent], _ = board.reset(seed=None if seed is None else 2 * seed + seat)
        return seen, {agent: {} for agent in self.agents}

    def step(self, actions):
        steps = {agent: board.step(actions[agent]) for agent, board in self._boards.items()}
        seen, points, *rest = ({a: step[i] for a, step in steps.items()} for i in range(5))
        lead = points["left"] - points["right"]
        if steps["left"][2]:
            self.agents = []
        return seen, {"left": lead, "right": -lead}, *rest
