"""dm_env environments with known answers. Importing this loads no TensorFlow."""

import collections

import dm_env
import numpy as np
from dm_env import specs

from tests.support.known_answers import Cue

Seen = collections.namedtuple("Seen", ["cue", "action_mask"])


class Counter(dm_env.Environment):
    """Shows and pays its step count. Episodes end after `length` steps, with `discount`."""

    def __init__(self, length=3, discount=0.0, seed=None):
        self._length, self._discount, self.made_with = length, discount, seed
        self.actions, self.is_closed, self._count = [], False, length

    def observation_spec(self):
        return specs.Array((), np.float32)

    def action_spec(self):
        return specs.BoundedArray((), np.int32, -1, 1)

    def reset(self):
        self._count = 0
        return dm_env.restart(np.float32(0))

    def step(self, action):
        if self._count == self._length:
            return self.reset()
        self.actions.append(self.action_spec().validate(action))
        self._count += 1
        seen, reward = np.float32(self._count), float(self._count)
        if self._count == self._length:
            return dm_env.TimeStep(dm_env.StepType.LAST, reward, self._discount, seen)
        return dm_env.transition(reward, seen)

    def close(self):
        self.is_closed = True


class WithSpecs(Counter):
    def __init__(self, observation=None, action=None):
        super().__init__()
        if observation is not None:
            self.observation_spec = lambda: observation
        if action is not None:
            self.action_spec = lambda: action


class NeverLast(Counter):
    def step(self, action):
        return self.reset()


class DmCue(dm_env.Environment):
    """The masked `Cue`, cut short after ten steps. Its best return is 10."""

    def __init__(self, seed):
        self._cue = Cue(mask="method")
        self._cue.reset(seed=seed)

    def observation_spec(self):
        return Seen(specs.BoundedArray((3,), np.float32, -1, 1), specs.Array((4,), bool))

    def action_spec(self):
        return specs.BoundedArray((), np.int32, -1, 2)

    def reset(self):
        return dm_env.restart(Seen(self._cue.reset()[0], self._cue.action_masks()))

    def step(self, action):
        cue, reward, ended, *_ = self._cue.step(action)
        make = dm_env.truncation if ended else dm_env.transition
        return make(reward, Seen(cue, self._cue.action_masks()))
