"""Plays seeded episodes, each with its own seed and state, so that a score repeats exactly."""

import copy
import dataclasses
import math
import time
from collections.abc import Callable, Sequence

from distributed.algorithms.exported import BatchPolicy
from distributed.envs.batch import EnvBatch, Step
from distributed.envs.guarded_envs import GuardedEnvs
from distributed.envs.last_reward import for_policy
from distributed.envs.multiplexer import FirstReady
from distributed.envs.spec import EnvSpec, Observation
from distributed.reporting.monitor import Episode, episode_of
from distributed.roles.collector.seeding import seed_global_generators
from distributed.run.config import Config
from distributed.run.counters import Timers
from distributed.run.errors import NonFiniteError
from distributed.run.settings import Env


def evaluation_env(config: Config, workers: int = 1) -> Env:
    settings = config.evaluation.env(config.env)
    return dataclasses.replace(settings, workers=min(settings.workers, workers))


class _SeededEpisode:
    """One episode under way. It starts over if its worker is lost."""

    def __init__(self, policy: BatchPolicy, seed: int, cap: int) -> None:
        self.policy, self.seed, self._cap = policy, seed, cap
        self.start()

    def start(self) -> None:
        self.policy.seed(self.seed)
        self.policy.reset()
        seed_global_generators(self.seed)
        self._total, self._length = 0.0, 0

    def add(self, step: Step) -> Episode | None:
        """Returns the episode once it has ended or is cut."""
        self._total, self._length = self._total + float(step.reward[0]), self._length + 1
        if not math.isfinite(self._total):
            raise NonFiniteError(
                f"The reward at step {self._length} of the episode seeded {self.seed} was not "
                "finite."
            )
        for ending in step.endings:
            return episode_of(ending, self._total, self._length)
        return Episode(self._total, self._length, {}) if self._length >= self._cap else None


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
        batch = for_policy(self.batch, policy.spec)
        with self.envs.stepping():
            under_way = _SeededEpisode(policy, seed, self.cap)
            observation = batch.reset([seed])
            while goes_on(observation):
                start = time.perf_counter()
                action = policy.act(observation)
                acted = time.perf_counter()
                batch.send(action)
                step = batch.receive()
                self.envs.feed()
                self.timers.add(
                    {"inference": acted - start, "stepping": time.perf_counter() - acted}
                )
                observation = step.observation
                if step.lost:
                    under_way.start()
                    observation = batch.reset([seed])
                elif episode := under_way.add(step):
                    return episode
        return None


class SideBySideRunner:
    """Workers of one environment each, which play the episodes that `EpisodeRunner` would."""

    def __init__(
        self, batches: Sequence[EnvBatch], spec: EnvSpec, cap: int, timers: Timers
    ) -> None:
        self._multiplexer = FirstReady([for_policy(batch, spec) for batch in batches])
        self._workers, self._cap, self._timers = len(batches), cap, timers

    def play(self, policy: BatchPolicy, seeds: range, check: Callable[[], None]) -> list[Episode]:
        """Every seed is played to its end, so slow episodes count as much as quick ones."""
        multiplexer, waiting = self._multiplexer, iter(seeds)
        under_way: dict[int, _SeededEpisode] = {}
        played: dict[int, Episode] = {}

        def start(worker: int, seed: int | None) -> None:
            if seed is not None:
                # A copy shares the network, and gets a state and a generator of its own.
                under_way[worker] = _SeededEpisode(copy.copy(policy), seed, self._cap)
                multiplexer.reset(worker, [seed])

        for worker in range(self._workers):
            start(worker, next(waiting, None))
        while len(played) < len(seeds):
            check()
            with self._timers.phase("stepping"):
                ready = multiplexer.ready()
            for worker, result in ready:
                own = under_way[worker]
                if isinstance(result, Step) and result.lost:
                    start(worker, own.seed)
                elif isinstance(result, Step) and (episode := own.add(result)):
                    played[own.seed] = episode
                    start(worker, next(waiting, None))
                else:
                    observation = result.observation if isinstance(result, Step) else result
                    with self._timers.phase("inference"):
                        multiplexer.send(worker, own.policy.act(observation))
        return [played[seed] for seed in seeds]
