"""Turns a run's steps into its progress, which a resume with another budget does not move."""

import dataclasses
from typing import Self

import numpy as np

# Beyond this much progress, a rate that is annealed to zero is too small to go on with.
_RUN_OUT = 0.9
_REWARMING_SHARE = 0.1
_FURTHEST_BACK = 0.5


@dataclasses.dataclass(frozen=True)
class Budgets:
    """Every budget that a run has had.

    Attributes:
        history: Pairs of the step at which a budget was set and its `total_timesteps`, in order.
    """

    history: tuple[tuple[int, int], ...]

    @classmethod
    def of(cls, total_timesteps: int) -> Self:
        return cls(((0, total_timesteps),))

    @property
    def total_timesteps(self) -> int:
        return self.history[-1][1]

    def resumed(self, env_steps: int, total_timesteps: int) -> "Budgets":
        """Returns the budgets of a run that goes on from `env_steps` with this total."""
        if total_timesteps == self.total_timesteps or total_timesteps <= env_steps:
            return self
        earlier = [budget for budget in self.history if budget[0] < env_steps]
        return Budgets((*earlier, (env_steps, total_timesteps)))

    def progress(self, env_steps: float) -> float:
        """Returns a share that only rises, and reaches 1 at the end of the present budget."""
        return self._share_at(env_steps, rewarms=False)

    def annealing(self, env_steps: int, new_steps: int = 0) -> float:
        """Returns the progress of the values without which nothing is learnt, such as a rate.

        It is `progress`, unless steps were added when that had run out. Over their first tenth it
        then goes back to where the new budget would have had it, but no further than half-way.

        Args:
            env_steps: The steps that have been trained on.
            new_steps: Those of the update that is due.
        """
        # At the middle of the update, or the first one that is added would have a rate of zero.
        rewarmed = self._share_at(env_steps + new_steps / 2, rewarms=True)
        return min(self.progress(env_steps), rewarmed)

    def _share_at(self, env_steps: float, *, rewarms: bool) -> float:
        if len(self.history) == 1:
            return min(1.0, env_steps / self.total_timesteps)
        points: dict[float, float] = {0: 0.0}
        for start, total in self.history:
            share = _interpolated(points, start)
            points = {step: each for step, each in points.items() if step < start}
            points[start] = share
            if rewarms and share > _RUN_OUT:
                peak = start + _REWARMING_SHARE * (total - start)
                points[peak] = min(share, max(_FURTHEST_BACK, start / total))
            points[total] = 1.0
        return _interpolated(points, env_steps)


def _interpolated(points: dict[float, float], env_steps: float) -> float:
    return float(np.interp(env_steps, list(points), list(points.values())))
