"""Slows an environment down, so that a long run leaves the machine usable."""

import os
import time
from typing import Any

import gymnasium

_STEPS_PER_NAP = 16


class Paced(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Sleeps for `delay_s` per step on average, until there is a file at `until`."""

    def __init__(self, env: gymnasium.Env[Any, Any], delay_s: float, until: str) -> None:
        super().__init__(env)
        self._delay_s, self._until, self._steps = delay_s, until, 0

    def step(self, action: Any) -> Any:
        self._steps += 1
        if self._steps % _STEPS_PER_NAP == 0 and not os.path.exists(self._until):
            time.sleep(self._delay_s * _STEPS_PER_NAP)
        return self.env.step(action)


def paced(delay_s: float, until: str = "") -> list[str]:
    """Returns the gin bindings that pace training, and leave evaluation alone."""
    wrapper = ("benchmarks.pacing:Paced", {"delay_s": delay_s, "until": until})
    return [f"Env.wrappers = [{wrapper!r}]", "Evaluation.wrappers = []"]
