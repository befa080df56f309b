"""Environments that fail on cue. They need only NumPy and Gymnasium."""

import os
import signal
import subprocess
import sys
import time

import gymnasium
import numpy as np


class Faulty(gymnasium.Env):
    """Observes [the last seed it was given, the step of its episode], and pays the action.

    Args:
        fault: "raise", "exit", "segfault" or "hang"; None never fails.
        at: "make", "reset", "close", or the step of its lifetime on which it fails.
        once: A path. The fault happens only if it is missing, and creates it.
        length: The step on which an episode terminates; None for never.
        helper: A path. The environment starts a child process and writes its id there.
    """

    observation_space = gymnasium.spaces.Box(0, 2**32, (2,), np.float64)
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, fault=None, at=3, once=None, length=None, helper=None):
        self._fault, self._at, self._once, self._length = fault, at, once, length
        self._seed = self._age = self._lifetime = 0
        if helper:
            self._helper = subprocess.Popen(["sleep", "300"])
            with open(helper, "w") as file:
                file.write(str(self._helper.pid))
        self._reach("make")

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._reach("reset")
        self._seed, self._age = self._seed if seed is None else seed, 0
        return self._observe(), {}

    def step(self, action):
        self._age += 1
        self._lifetime += 1
        self._reach(self._lifetime)
        return self._observe(), float(action), self._age == self._length, False, {"age": self._age}

    def close(self):
        self._reach("close")

    def _observe(self):
        return np.array([self._seed, self._age], np.float64)

    def _reach(self, moment):
        if self._fault is None or moment != self._at:
            return
        if self._once:
            try:
                open(self._once, "x").close()
            except FileExistsError:
                return
        if self._fault == "raise":
            raise RuntimeError("the gearbox fell out")
        if self._fault == "exit":
            print("out of fuel", file=sys.stderr, flush=True)
            os._exit(7)
        if self._fault == "segfault":
            os.kill(os.getpid(), signal.SIGSEGV)
        hang_for_good()


def hang_for_good():
    while True:
        time.sleep(60)


class Inspector(Faulty):
    """Ends each episode at once, with the values of Python expressions as its info."""

    def __init__(self, questions, given=None):
        super().__init__(length=1)
        scope = {"os": os, "sys": sys, "np": np, "given": given}
        self._answers = {name: float(eval(code, scope)) for name, code in questions.items()}

    def step(self, action):
        return *super().step(action)[:4], self._answers


class SickInTask1(Faulty):
    """Is healthy, except in the collector with --task=1.

    There `fault` is "crash", "unmakeable", "nan" on every 50th step, or "always_nan".
    """

    def __init__(self, fault):
        super().__init__(length=10)
        with open("/proc/self/cmdline") as file:
            self._sickness = fault if "--task=1" in file.read() else None
        if self._sickness == "unmakeable":
            raise RuntimeError("no licence left")

    def step(self, action):
        time.sleep(0.002)
        observation, reward, *rest = super().step(action)
        if self._sickness == "crash":
            raise RuntimeError("the gearbox fell out")
        period = {"nan": 50, "always_nan": 1}.get(self._sickness)
        return observation, np.nan if period and self._lifetime % period == 0 else reward, *rest


class BrokenOnceRunning(gymnasium.Env):
    """With `marker`, passes the checks before launch, and fails once that file exists."""

    observation_space = action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, marker=None):
        self._marker = marker

    def reset(self, *, seed=None, options=None):
        if self._marker and os.path.exists(self._marker):
            raise ValueError("The test track is closed.")
        return 0, {}

    def step(self, action):
        return 0, 0.0, True, False, {}
