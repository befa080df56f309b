"""Slows an environment down, so that a long run leaves the machine usable."""

import time
from typing import Any

import gymnasium

_STEPS_PER_NAP = 16


class Paced(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Sleeps for `delay_s` per step on average."""

    def __init__(self, env: gymnasium.Env[Any, Any], delay_s: float) -> None:
        super().__init__(env)
        self._delay_s, self._steps = delay_s, 0

    def step(self, action: Any) -> Any:
        self._steps += 1
        if self._steps % _STEPS_PER_NAP == 0:
            time.sleep(self._delay_s * _STEPS_PER_NAP)
        return self.env.step(action)


def paced(delay_s: float) -> list[str]:
    """Returns the gin bindings that pace training, and leave evaluation alone."""
    wrapper = ("benchmarks.pacing:Paced", {"delay_s": delay_s})
    return [f"Env.wrappers = [{wrapper!r}]", "Evaluation.wrappers = []"]
