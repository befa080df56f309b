"""Plays seeded episodes, in one environment or side by side."""

import dataclasses
import time
from collections.abc import Callable, Sequence

from distributed.config.settings.config import Config
from distributed.config.settings.shared import Env
from distributed.envs.batches.batch import EnvBatch, Step
from distributed.envs.batches.multiplexer import FirstReady
from distributed.envs.batches.wrappers import for_policy
from distributed.envs.opening import GuardedEnvs
from distributed.envs.spec.fields import EnvSpec, Observation
from distributed.reporting.records.counters import Timers
from distributed.reporting.records.monitor import Episode
from distributed.roles.evaluator.seeded_episodes import (
    Players,
    SeededEpisode,
    seeded_episode,
    widest_spec,
)

_USUAL_CAP = 27_000
_LONGEST_TIME_LIMIT = 1_000_000


def time_limit(config: Config, spec: EnvSpec) -> int:
    """Returns the evaluation environment's own limit, or 0 if it has none that is known."""
    limit = config.evaluation.env(config.env).max_episode_steps or spec.time_limit or 0
    stands_for_none = limit > max(_LONGEST_TIME_LIMIT, config.run.total_timesteps)
    return 0 if stands_for_none else limit


def episode_cap(config: Config, spec: EnvSpec, longest_episode: int) -> int:
    """Returns the steps after which an evaluation episode is cut.

    By default only an episode that seems endless is: one that outlasts the environment's time
    limit, and twice `longest_episode`, which is the longest recent one of training.
    """
    by_default = max(_USUAL_CAP, time_limit(config, spec), 2 * longest_episode)
    return config.evaluation.episode_cap or by_default


def evaluation_env(config: Config, workers: int = 1) -> Env:
    settings = config.evaluation.env(config.env)
    return dataclasses.replace(settings, workers=min(settings.workers, workers))


@dataclasses.dataclass(frozen=True)
class EpisodeRunner:
    """One environment to play in. An episode is cut after `cap` steps."""

    envs: GuardedEnvs
    batch: EnvBatch
    cap: int
    timers: Timers

    def play(
        self, players: Players, seed: int, goes_on: Callable[[Observation], bool]
    ) -> Episode | None:
        """Returns the episode, or None if `goes_on`, which sees each observation, stopped it."""
        batch = for_policy(self.batch, widest_spec(players))
        with self.envs.stepping():
            under_way = seeded_episode(players, batch.spec, seed, self.cap)
            observation = batch.reset([seed])
            while goes_on(under_way.seen(observation)):
                start = time.perf_counter()
                action = under_way.act(observation)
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
                    if step.games:  # For the picture of the last move.
                        goes_on(under_way.seen(observation))
                    return episode
        return None


class SideBySideRunner:
    """Workers of one environment each, which play the episodes that `EpisodeRunner` would."""

    def __init__(self, batches: Sequence[EnvBatch], spec: EnvSpec, timers: Timers) -> None:
        self._multiplexer = FirstReady([for_policy(batch, spec) for batch in batches])
        self._spec = batches[0].spec
        self._workers = len(batches)
        self._timers = timers

    def play(
        self, players: Players, seeds: range, cap: int, check: Callable[[], None]
    ) -> list[Episode]:
        """Every seed is played to its end, so slow episodes count as much as quick ones."""
        multiplexer, waiting = self._multiplexer, iter(seeds)
        under_way: dict[int, SeededEpisode] = {}
        played: dict[int, Episode] = {}

        def start(worker: int, seed: int | None) -> None:
            if seed is not None:
                under_way[worker] = seeded_episode(players, self._spec, seed, cap)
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
                        multiplexer.send(worker, own.act(observation))
        return [played[seed] for seed in seeds]
