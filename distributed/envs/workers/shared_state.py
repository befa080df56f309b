"""Finds out whether two instances of an environment in one process disturb each other.

One instance plays the same seed and actions alone, and then in turn with another. This runs in a
worker of its own, which may crash or hang without harm, so it needs only NumPy.
"""

import contextlib
import hashlib
import random
import signal
import time
from collections.abc import Iterator

import numpy as np

from distributed.config.errors import RollcastError
from distributed.config.settings.shared import Env
from distributed.envs.batches.batch import EnvBatch
from distributed.envs.batches.factory import open_local
from distributed.envs.spec.actions import legal_actions
from distributed.envs.spec.fields import Observation

_STEPS = 32
_MOST_STEPS_WITHOUT_REWARD = 256
_PLAY_S = 0.5
_CONFIRM_S = 5.0
# Whether the other instance plays too. With no period, neither chance nor an environment that
# counts through its problems is likely to follow it.
_CONFIRMATIONS = [letter == "y" for letter in "nyynnnynyyynnyny"]
_FEWEST_CONFIRMATIONS = 3

Trace = list[tuple[bytes, ...]]
"""For each step, digests of its fields, its reward and its flags."""


def shares_state(first: EnvBatch, settings: Env) -> bool:
    """Tells whether a second instance changes what `first`, a batch of one, gives.

    It is false for an environment that cannot be made twice, or that fails when it plays alone.
    """
    try:
        with contextlib.closing(open_local(settings, 1)) as second:
            return _is_disturbed(first, second, settings.step_timeout_s)
    except RollcastError:
        return False
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def _is_disturbed(first: EnvBatch, second: EnvBatch, timeout_s: float) -> bool:
    alone = _first_trace(_Player(first, 0, timeout_s))

    def trace(with_second: bool) -> Trace:
        player = _Player(first, 0, timeout_s)
        other = _Player(second, 1, timeout_s) if with_second else None
        steps: Trace = []
        with contextlib.suppress(RollcastError):  # Being disturbed may make it fail.
            while len(steps) < len(alone):
                if other:
                    other.step()
                steps.append(player.step())
        return steps

    together = trace(with_second=True)
    # A part that is random by itself, such as a noisy field, differs in any case.
    suspects = [
        part for part in range(len(alone[0])) if _column(together, part) != _column(alone, part)
    ]
    deadline = time.monotonic() + _CONFIRM_S
    for done, with_second in enumerate(_CONFIRMATIONS):
        if not suspects or (done >= _FEWEST_CONFIRMATIONS and time.monotonic() > deadline):
            break
        # One more reset moves a list of problems on, which might else come round to its start.
        _Player(first, 0, timeout_s)
        again = trace(with_second)
        suspects = [
            part
            for part in suspects
            if (_column(again, part) != _column(alone, part)) == with_second
        ]
    return bool(suspects)


def _first_trace(player: "_Player") -> Trace:
    """Plays a few steps, or more while no reward has shown the hidden state."""
    deadline = time.monotonic() + _PLAY_S
    steps = [player.step()]
    while len(steps) < (_STEPS if player.was_rewarded else _MOST_STEPS_WITHOUT_REWARD):
        if time.monotonic() > deadline:
            break
        steps.append(player.step())
    return steps


def _column(trace: Trace, part: int) -> list[bytes]:
    return [step[part] for step in trace]


class _Player:
    """Takes seeded random actions in one instance, which it resets when it is made.

    The instance has Python's and NumPy's global generators to itself: sharing those is harmless.
    """

    def __init__(self, batch: EnvBatch, seed: int, timeout_s: float) -> None:
        self.was_rewarded = False
        self._batch = batch
        self._timeout_s = timeout_s
        self._generator = np.random.default_rng(seed)
        self._python_state = random.Random(seed).getstate()
        self._numpy_state = np.random.RandomState(seed).get_state()
        with self._turn():
            self._observation: Observation = batch.reset([seed])

    def step(self) -> tuple[bytes, ...]:
        actions = legal_actions(self._batch.spec, self._observation, self._generator)
        with self._turn():
            self._batch.send(actions)
            step = self._batch.receive()
        self._observation = step.observation
        self.was_rewarded |= bool(step.reward.any())
        parts = (*step.observation.values(), step.reward, step.terminated, step.truncated)
        return tuple(hashlib.sha256(part.tobytes()).digest() for part in parts)

    @contextlib.contextmanager
    def _turn(self) -> Iterator[None]:
        """Ends the process if the call hangs, even in native code."""
        signal.setitimer(signal.ITIMER_REAL, self._timeout_s)
        random.setstate(self._python_state)
        np.random.set_state(self._numpy_state)
        yield
        self._python_state = random.getstate()
        self._numpy_state = np.random.get_state()
