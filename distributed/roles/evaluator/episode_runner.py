"""Plays seeded episodes one at a time, so that a score repeats exactly."""

import dataclasses
import math
import time
from collections.abc import Callable

from distributed.algorithms.exported import BatchPolicy
from distributed.envs.batch import EnvBatch
from distributed.envs.guarded_envs import GuardedEnvs
from distributed.envs.spec import Observation
from distributed.reporting.monitor import Episode
from distributed.roles.collector.seeding import seed_global_generators
from distributed.run.config import Config
from distributed.run.counters import Timers
from distributed.run.errors import NonFiniteError
from distributed.run.settings import Env


def evaluation_env(config: Config) -> Env:
    settings = config.evaluation.env(config.env)
    return dataclasses.replace(settings, workers=min(settings.workers, 1))


@dataclasses.dataclass(frozen=True)
class EpisodeRunner:
    """One environment to play in. An episode is cut after `cap` steps."""

    envs: GuardedEnvs
    batch: EnvBatch
    cap: int
    timers: Timers

    def play(
        self, policy: BatchPolicy, seed: int, goes_on: Callable[[Observation], bool]
    ) -> Episode | None:
        """Returns the episode, or None if `goes_on`, which sees each observation, stopped it."""
        with self.envs.stepping():
            total, length, observation = 0.0, 0, self._begin(policy, seed)
            while length < self.cap:
                if not goes_on(observation):
                    return None
                start = time.perf_counter()
                action = policy.act(observation)
                acted = time.perf_counter()
                self.batch.send(action)
                step = self.batch.receive()
                self.envs.feed()
                self.timers.add(
                    {"inference": acted - start, "stepping": time.perf_counter() - acted}
                )
                if step.lost:
                    total, length, observation = 0.0, 0, self._begin(policy, seed)
                    continue
                total, length, observation = (
                    total + float(step.reward[0]),
                    length + 1,
                    step.observation,
                )
                if not math.isfinite(total):
                    raise NonFiniteError(
                        f"The reward at step {length} of the episode seeded {seed} was not finite."
                    )
                for ending in step.endings:
                    metrics = {n: v for n, v in ending.metrics.items() if math.isfinite(v)}
                    return Episode(total, length, metrics)
        return Episode(total, length, {})

    def _begin(self, policy: BatchPolicy, seed: int) -> Observation:
        policy.seed(seed)
        policy.reset()
        seed_global_generators(seed)
        return self.batch.reset([seed])
