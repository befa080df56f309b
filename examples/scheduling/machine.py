"""One machine works through jobs that have due dates, weights and set-up times between them."""

import gymnasium
import numpy as np

MOST_JOBS = 24
FAMILIES = 4
PROCESSING, SET_UP, SLACK, WEIGHT = range(4)
"""The first columns of a job's row."""
_LONGEST_PROCESSING, _LONGEST_SET_UP, _HEAVIEST = 20, 20, 10


class Machine(gymnasium.Env):
    """An action picks the next job. The return is minus the weighted tardiness per job.

    A job's set-up time depends on its family, and on that of the job before it.

    Attributes:
        n_jobs: How many the next episode has. The curriculum sets it.
    """

    def __init__(self, n_jobs: int = MOST_JOBS) -> None:
        self.n_jobs = n_jobs
        jobs = gymnasium.spaces.Box(-np.inf, np.inf, (MOST_JOBS, 9), np.float32)
        self.observation_space = gymnasium.spaces.Dict({"jobs": jobs})
        self.action_space = gymnasium.spaces.Discrete(MOST_JOBS)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[dict, dict]:
        super().reset(seed=seed)
        random = self.np_random
        count = self.n_jobs
        self.processing = random.integers(1, _LONGEST_PROCESSING + 1, count)
        self.weight = random.integers(1, _HEAVIEST + 1, count)
        self.family = random.integers(FAMILIES, size=count)
        self.set_ups = random.integers(5, _LONGEST_SET_UP + 1, (FAMILIES, FAMILIES))
        np.fill_diagonal(self.set_ups, 0)
        makespan = self.processing.sum() + 0.3 * count * self.set_ups.mean()
        self.due = makespan * random.uniform(0.2, 1.0, count)
        self.is_waiting = np.ones(count, bool)
        self.last_family = random.integers(FAMILIES)
        self.time = self.tardiness = 0.0
        return self._observation(), {}

    def step(self, action: int) -> tuple[dict, float, bool, bool, dict]:
        if action >= len(self.is_waiting) or not self.is_waiting[action]:
            raise ValueError(f"Job {action} is not waiting.")
        start = self.time
        self.time += self.set_ups[self.last_family, self.family[action]] + self.processing[action]
        # Every waiting job pays for its lateness as that grows, which shows each choice's cost.
        growth = np.maximum(self.time - np.maximum(self.due, start), 0)
        cost = float(self.weight @ (growth * self.is_waiting)) / len(self.due)
        self.tardiness += cost
        self.is_waiting[action] = False
        self.last_family = self.family[action]
        is_done = not self.is_waiting.any()
        return self._observation(), -cost, is_done, False, {"tardiness": self.tardiness}

    def _observation(self) -> dict[str, np.ndarray]:
        """Gives each waiting job a row. The others' rows are zeros, which says they are absent."""
        set_up = self.set_ups[self.last_family, self.family]
        slack = self.due - self.time - self.processing
        in_family = np.bincount(self.family, self.is_waiting, FAMILIES)[self.family]
        features = [self.processing, set_up, slack, self.weight, set_up == 0]
        features += [np.maximum(slack, 0), np.log(self.weight / self.processing), in_family]
        features += [np.log(self.weight / (self.processing + set_up))]
        jobs = np.zeros(self.observation_space["jobs"].shape, np.float32)
        jobs[: len(slack)] = np.transpose(features) * self.is_waiting[:, None]
        return {"jobs": jobs}
