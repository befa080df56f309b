"""Small tasks that need hindsight, curiosity, a curriculum, sets or a metric of their own."""

import time

import gymnasium
import numpy as np
from gymnasium import spaces


class Bits(gymnasium.Env):
    """Flips one bit a step, and pays -1 until they equal the goal.

    Args:
        ends: "stated" has `compute_terminated`, "silently" ends at the goal without it, and
            "never" goes on.
        crash: The chance that a step ends the episode, whatever the goal, and costs 5 more.
        scale: Multiplies the rewards of `step` alone.
    """

    def __init__(self, bits=10, ends="stated", crash=0.0, scale=1.0, box=False):
        side = spaces.Box(0, 1, (bits,), np.float32)
        self.observation_space = spaces.Dict(achieved_goal=side, desired_goal=side)
        self.action_space = spaces.Box(-1, 1, (bits,)) if box else spaces.Discrete(bits)
        self._bits, self._ends, self._crash, self._scale = bits, ends, crash, scale
        if ends == "stated":
            self.compute_terminated = lambda achieved, desired, _: (achieved == desired).all()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._state, self._goal = self.np_random.integers(2, size=(2, self._bits)).astype("f")
        self._steps = 0
        return self._seen(), {}

    def compute_reward(self, achieved, desired, info):
        return (achieved == desired).all(-1) - 1.0

    def step(self, action):
        bit = np.argmax(action) if np.ndim(action) else action
        self._state[bit] = 1 - self._state[bit]
        self._steps += 1
        reward = self.compute_reward(self._state, self._goal, {})
        has_crashed = reward < 0 and self.np_random.random() < self._crash
        terminated = has_crashed or (reward == 0 and self._ends != "never")
        paid = self._scale * reward - 5 * has_crashed
        return (
            self._seen(),
            paid,
            terminated,
            self._steps >= self._bits,
            {"is_success": reward == 0},
        )

    def _seen(self):
        return {"achieved_goal": self._state, "desired_goal": self._goal}  # One buffer throughout.


class CostlyBits(Bits):
    """Its reward takes one step at a time, and reads that step's info."""

    def compute_reward(self, achieved, desired, info):
        return float(np.array_equal(achieved, desired)) - 1 - info.get("effort", 0)

    def step(self, action):
        seen, reward, terminated, truncated, info = super().step(action)
        effort = int(action) / 8
        return seen, reward - effort, terminated, truncated, info | {"effort": effort}


class Lock(gymnasium.Env):
    """Pays 1 for so many right keys in a row. A wrong one goes back to the start."""

    def __init__(self, keys=8, image=False):
        self._right = np.random.default_rng(1).integers(4, size=keys)
        self._image = image
        picture = spaces.Box(0, 255, (36, 36), np.uint8)
        self.observation_space = picture if image else spaces.Discrete(keys + 1)
        self.action_space = spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._place = self._steps = 0
        return self._seen(), {}

    def step(self, action):
        self._place = self._place + 1 if action == self._right[self._place] else 0
        self._steps += 1
        is_open = self._place == len(self._right)
        return self._seen(), float(is_open), is_open, self._steps == 2 * len(self._right), {}

    def _seen(self):
        if not self._image:
            return self._place
        cells = np.eye(16, dtype=np.uint8)[self._place].reshape(4, 4)
        return np.kron(cells, np.full((9, 9), 255, np.uint8))


class Exit(gymnasium.Env):
    """Action 1 ends the episode, and pays 1. Action 0 shows something new, and pays nothing."""

    observation_space = spaces.Box(-1, 1, (16,), np.float32)
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._steps = 0
        return self._seen(), {}

    def step(self, action):
        self._steps += 1
        return self._seen(), float(action), bool(action), self._steps == 50, {}

    def _seen(self):
        return self.np_random.uniform(-1, 1, 16).astype(np.float32)


class Largest(gymnasium.Env):
    """Lasts one step. It pays 1 for the item that is furthest from the others' mean.

    The items lie in random rows, and choosing an empty row raises.
    """

    def __init__(self, rows=12, most=5, masked=False):
        self.most, self._masked = most, masked
        items = spaces.Box(-np.inf, np.inf, (rows, 2), np.float32)
        self.observation_space = spaces.Dict(items=items, column=spaces.Discrete(2))
        self.action_space = spaces.Discrete(rows)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        random = self.np_random
        self._items = np.zeros(self.observation_space["items"].shape, np.float32)
        used = random.choice(len(self._items), random.integers(3, self.most + 1), replace=False)
        self._column = int(random.integers(2))
        self._items[used] = 100 + random.normal(0, 0.1, (len(used), 2)) + random.normal(0, 1, 2)
        self._odd = used[0]
        self._items[self._odd, self._column] += random.choice([-2, 2])
        self._items[used[1], 1 - self._column] += random.choice([-2, 2])
        return self._seen()

    def step(self, action):
        assert self._items[action].any(), f"Row {action} is empty."
        seen, info = self._seen()
        return seen, float(action == self._odd), True, False, info

    def _seen(self):
        info = {"action_mask": self._items.any(1)} if self._masked else {}
        return {"items": self._items, "column": self._column}, info


class Sized(gymnasium.Env):
    """Lasts `size` steps, as that stands at its reset, and pays `pay` in the last."""

    observation_space = spaces.Box(0, 1, (1,), np.float32)
    action_space = spaces.Discrete(2)

    def __init__(self, size=2, delay_s=0.0):
        self.size, self.delay_s, self.pay = size, delay_s, 1.0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._left = self._size = int(self.size)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        assert self.size == self._size, "The size has changed within an episode."
        time.sleep(self.delay_s)
        self._left -= 1
        is_over = self._left == 0
        return np.zeros(1, np.float32), self.pay * is_over, is_over, False, {"size": self._size}


def growing(progress):
    return {"size": 2 + int(10 * progress)}


class Tempting(gymnasium.Env):
    """Lasts one step. Action 0 succeeds and earns 2, and action 1 fails and earns 5."""

    observation_space = spaces.Box(0, 1, (1,), np.float32)
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return np.zeros(1, np.float32), {}

    def step(self, action):
        return np.zeros(1, np.float32), 2.0 + 3 * action, True, False, {"is_success": action == 0}
