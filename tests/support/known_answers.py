"""Tiny environments whose best return or true value is known."""

import time

import gymnasium
import numpy as np
from gymnasium import spaces

CUES = 3
_SIDE = 36


def _picture(cue):
    """A bright band whose height and colour both give the cue."""
    picture = np.zeros((_SIDE, _SIDE, 3), np.uint8)
    picture[cue * _SIDE // CUES : (cue + 1) * _SIDE // CUES, :, cue] = 255
    return picture


def _image_space(*shape):
    return spaces.Box(0, 255, shape, np.uint8)


# Each kind: its space, and the observation that shows a cue. In the nested kinds no single
# leaf tells all three cues apart, so a network that ignores a leaf cannot reach the best return.
_OBSERVATIONS = {
    "box": (
        lambda: spaces.Box(-1, 1, (CUES,), np.float32),
        lambda cue: np.eye(CUES, dtype=np.float32)[cue],
    ),
    "box_int": (
        lambda: spaces.Box(-5, 5, (CUES,), np.int32),
        lambda cue: 3 * np.eye(CUES, dtype=np.int32)[cue] - 1,
    ),
    "box_matrix": (
        lambda: spaces.Box(-np.inf, np.inf, (2, CUES), np.float64),
        lambda cue: np.eye(CUES)[[cue, cue - 1]],
    ),
    "discrete": (lambda: spaces.Discrete(CUES, start=5), lambda cue: 5 + cue),
    "multi_discrete": (
        lambda: spaces.MultiDiscrete([2, 4], start=[0, -1]),
        lambda cue: np.array([cue == 1, 2 if cue == 2 else -1], np.int64),
    ),
    "multi_binary": (
        lambda: spaces.MultiBinary(2),
        lambda cue: np.array([cue == 1, cue == 2], np.int8),
    ),
    "image_hwc": (lambda: _image_space(_SIDE, _SIDE, 3), _picture),
    "image_chw": (
        lambda: _image_space(3, _SIDE, _SIDE),
        lambda cue: _picture(cue).transpose(2, 0, 1),
    ),
    "dict": (
        lambda: spaces.Dict(
            camera=_image_space(_SIDE, _SIDE, 3),
            body=spaces.Dict(gear=spaces.Discrete(2), speed=spaces.Box(-1, 1, (1,), np.float32)),
        ),
        lambda cue: {
            "camera": _picture(int(cue == 1)),
            "body": {"gear": int(cue == 2), "speed": np.float32([0.5 if cue == 2 else -0.5])},
        },
    ),
    "tuple": (
        lambda: spaces.Tuple((spaces.Discrete(2), spaces.Box(-1, 1, (2,), np.float32))),
        lambda cue: (int(cue == 1), np.float32([cue == 2, cue != 2])),
    ),
}

# Each kind: its space, and the right action for each cue.
_ACTIONS = {
    "discrete": (lambda: spaces.Discrete(4, start=-1), (1, -1, 2)),
    "multi_discrete": (lambda: spaces.MultiDiscrete([2, 3]), ([0, 2], [1, 0], [1, 1])),
    "multi_binary": (lambda: spaces.MultiBinary(2), ([1, 0], [0, 1], [1, 1])),
    "box": (
        lambda: spaces.Box(np.float32([-1, 2]), np.float32([3, 4])),
        ([0.0, 3.5], [2.0, 2.5], [1.0, 3.0]),
    ),
}

OBSERVATIONS = tuple(_OBSERVATIONS)
ACTIONS = tuple(_ACTIONS)


def _require_within(space, action):
    if not space.contains(action):
        raise ValueError(f"The action {action!r} is outside {space}.")


class Cue(gymnasium.Env):
    """Shows a random cue on each step; its right action earns 1, so the best return is `length`.

    A wrong discrete action earns 0, and a Box action 1 less its mean distance as a share of the
    bounds (the middle of the bounds earns 0.83). With `mask`, one wrong choice of one element
    is forbidden at random on each step, which only the mask shows. An illegal action raises.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012

    def __init__(
        self, observation="box", action="discrete", mask=None, length=10, render_mode=None
    ):
        if mask not in (None, "method", "info") or (mask and action == "box"):
            raise ValueError(f"There is no mask {mask!r} for the action {action!r}.")
        make_observation_space, self._show = _OBSERVATIONS[observation]
        make_action_space, self._answers = _ACTIONS[action]
        self.observation_space, self.action_space = make_observation_space(), make_action_space()
        self.render_mode = render_mode
        self._action, self._mask, self._length = action, mask, length
        self._choices = {"discrete": [4], "multi_discrete": [2, 3]}.get(action, [2, 2])
        if mask == "method":
            self.action_masks = lambda: self._legal

    @property
    def right_action(self):
        return np.asarray(self._answers[self._cue], self.action_space.dtype)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._steps = 0
        return self._next_cue()

    def step(self, action):
        _require_within(self.action_space, action)
        if self._mask and not self._legal[self._flags(action)].all():
            raise ValueError(f"The action {action!r} is illegal under the mask {self._legal}.")
        if self._action == "box":
            span = self.action_space.high - self.action_space.low
            reward = 1 - np.mean(np.abs(action - self.right_action) / span)
        else:
            reward = np.array_equal(action, self.right_action)
        self._steps += 1
        observation, info = self._next_cue()
        return observation, float(reward), self._steps >= self._length, False, info

    def render(self):
        return _picture(self._cue) if self.render_mode == "rgb_array" else None

    def _flags(self, action):
        """Where an action's choices are in the flat mask."""
        start = getattr(self.action_space, "start", 0)
        return np.cumsum([0, *self._choices[:-1]]) + np.ravel(action) - start

    def _next_cue(self):
        self._cue = int(self.np_random.integers(CUES))
        if self._mask:
            self._legal = np.ones(sum(self._choices), bool)
            wrong = np.delete(np.arange(self._legal.size), self._flags(self.right_action))
            self._legal[self.np_random.choice(wrong)] = False
        info = {"action_mask": self._legal.astype(np.int8)} if self._mask == "info" else {}
        return self._show(self._cue), info


class Constant(gymnasium.Env):
    """Earns 1 on each step, whatever is done, and always looks the same.

    The true value is 1 / (1 - gamma) when `ending` is "truncated". When it is "terminated" and
    `length` is 1, it is 1.
    """

    def __init__(self, ending="terminated", length=10, action="discrete"):
        if ending not in ("terminated", "truncated"):
            raise ValueError(f"There is no ending {ending!r}.")
        self.observation_space = spaces.Box(-1, 1, (1,), np.float32)
        self.action_space = _ACTIONS[action][0]()
        self._terminates, self._length = ending == "terminated", length

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._steps = 0
        return np.ones(1, np.float32), {}

    def step(self, action):
        _require_within(self.action_space, action)
        self._steps += 1
        ended = self._steps >= self._length
        terminated, truncated = ended and self._terminates, ended and not self._terminates
        return np.ones(1, np.float32), 1.0, terminated, truncated, {}


class Sleepy(Constant):
    """Sleeps for `delay_s` seconds on each step."""

    def __init__(self, delay_s=0.01, ending="terminated", length=10, action="discrete"):
        super().__init__(ending, length, action)
        self._delay_s = delay_s

    def step(self, action):
        time.sleep(self._delay_s)
        return super().step(action)


class Paying(Sleepy):
    """Pays `reward` on every step, and never truly ends."""

    def __init__(self, reward=1.0):
        super().__init__(0.002, "truncated", action="box")
        self._reward = reward

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, float(self._reward), *rest


class Privileged(gymnasium.Env):
    """Lasts one step. Naming the `cue` earns 1, and `secret/bonus` is paid whatever is done."""

    observation_space = spaces.Dict(
        cue=spaces.Discrete(2), secret=spaces.Dict(bonus=spaces.Box(-1, 1, (1,), np.float32))
    )
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        bonus = self.np_random.uniform(-1, 1, 1).astype(np.float32)
        self._seen = {"cue": int(self.np_random.integers(2)), "secret": {"bonus": bonus}}
        return self._seen, {}

    def step(self, action):
        reward = float(action == self._seen["cue"]) + float(self._seen["secret"]["bonus"][0])
        return self._seen, reward, True, False, {}


class TwoBoxes(gymnasium.ActionWrapper):
    """`Cue` with its Box action in two parts."""

    def __init__(self):
        super().__init__(Cue(action="box"))
        self.action_space = spaces.Dict(a=spaces.Box(-1, 3, (1,)), b=spaces.Box(2, 4, (1,)))

    def action(self, action):
        return np.concatenate([action["a"], action["b"]])
