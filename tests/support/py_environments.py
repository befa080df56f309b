"""TF-Agents environments with known answers."""

import numpy as np
from tf_agents.environments import batched_py_environment, tf_py_environment, wrappers
from tf_agents.environments.py_environment import PyEnvironment
from tf_agents.specs import ArraySpec, BoundedArraySpec
from tf_agents.trajectories import time_step

from tests.support.known_answers import Cue


class Counter(PyEnvironment):
    """Shows and pays its step count. Episodes end after `length` steps, with `discount`."""

    def __init__(self, length=3, discount=0.0, auto_reset=False):
        super().__init__(handle_auto_reset=auto_reset)
        self._length, self._discount = length, discount

    def observation_spec(self):
        return ArraySpec((), np.float32)

    def action_spec(self):
        return BoundedArraySpec((), np.int32, -1, 1)

    def get_info(self):
        return {"count": self._count}

    def _reset(self):
        self._count = 0
        return time_step.restart(np.float32(0))

    def _step(self, action):
        assert self.action_spec().check_array(action)
        self._count += 1
        seen = np.float32(self._count)
        if self._count == self._length:
            return time_step.truncation(seen, self._count, self._discount)
        return time_step.transition(seen, self._count, discount=0.9)


class PyCue(PyEnvironment):
    """`Cue`, whose best return is 10."""

    def __init__(self):
        super().__init__()
        self._cue = Cue(render_mode="rgb_array")

    def observation_spec(self):
        return {"cue": BoundedArraySpec((3,), np.float32, -1, 1)}

    def action_spec(self):
        return BoundedArraySpec((), np.int32, -1, 2)

    def seed(self, seed):
        self._cue.reset(seed=seed)

    def render(self, mode="rgb_array"):
        return self._cue.render()

    def _reset(self):
        return time_step.restart({"cue": self._cue.reset()[0]})

    def _step(self, action):
        cue, reward, ended, *_ = self._cue.step(action)
        return (time_step.termination if ended else time_step.transition)({"cue": cue}, reward)


def limited(duration, **kwargs):
    return wrappers.TimeLimit(Counter(**kwargs), duration)


def batched():
    return batched_py_environment.BatchedPyEnvironment([Counter()], multithreading=False)


def in_graph():
    return tf_py_environment.TFPyEnvironment(Counter())
