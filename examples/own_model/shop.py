"""The environment of ranking.py. In a file of its own, it keeps TensorFlow out of collectors."""

import gymnasium
import numpy as np
from gymnasium import spaces

ITEMS, CANDIDATES, ROUNDS = 20, 5, 10


class Shop(gymnasium.Env):
    """Offers some items in each round. Choosing the cheapest of those with an even id earns 1."""

    observation_space = spaces.Dict(
        item=spaces.Box(0, ITEMS - 1, (CANDIDATES,), np.int32),
        cost=spaces.Box(0, np.inf, (CANDIDATES,), np.float32),
    )
    action_space = spaces.Discrete(CANDIDATES)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[dict, dict]:
        super().reset(seed=seed)
        self.round = 0
        return self.offer(), {}

    def step(self, action: int) -> tuple[dict, float, bool, bool, dict]:
        reward = float(action == self.best)
        self.round += 1
        return self.offer(), reward, self.round == ROUNDS, False, {}

    def offer(self) -> dict:
        item = self.np_random.integers(ITEMS, size=CANDIDATES, dtype=np.int32)
        item[self.np_random.integers(CANDIDATES)] &= ~1  # At least one is even.
        cost = self.np_random.lognormal(0, 5, CANDIDATES).astype(np.float32)
        self.best = np.where(item % 2, np.inf, cost).argmin()
        return {"item": item, "cost": cost}
