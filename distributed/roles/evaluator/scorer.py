"""Scores a snapshot over seeded episodes, and writes eval_monitor.csv."""

import contextlib
import functools
import math
import time
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from distributed.algorithms.actor import Actor
from distributed.algorithms.export.exporter import Exporter
from distributed.algorithms.exported import BatchPolicy
from distributed.algorithms.self_play.opponents import Match, load_opponent
from distributed.coordination.evaluation_messages import Score, Snapshot, episode_means
from distributed.envs.guarded_envs import GuardedEnvs
from distributed.envs.spec import Observation
from distributed.process.watchdog import Watchdog
from distributed.reporting.monitor import Episode, Monitor
from distributed.reporting.task_report import task_means
from distributed.roles.evaluator.best_model import BestModel
from distributed.roles.evaluator.episode_runner import (
    EpisodeRunner,
    SideBySideRunner,
    evaluation_env,
)
from distributed.roles.evaluator.seeded_episodes import Players
from distributed.roles.evaluator.tournament import Results, Tournament
from distributed.run.config import Config
from distributed.run.counters import Timers
from distributed.run.storage.directory import RunDirectory
from distributed.transport.weights import Vector

_CHECKED_OBSERVATIONS = 16
_REHEARSAL_S = 0.2


class Scorer(contextlib.AbstractContextManager["Scorer"]):
    """`check` is called at every step and before each write, and ends the work by raising."""

    def __init__(
        self,
        config: Config,
        exporter: Exporter,
        directory: RunDirectory,
        watchdog: Watchdog,
        check: Callable[[], None],
        first_index: int,
    ) -> None:
        self._config, self.exporter = config, exporter
        self._settings, self._directory = config.evaluation, directory
        self._check, self._first_index = check, first_index
        self._workers = config.scoring_workers
        self._envs = GuardedEnvs(evaluation_env(config, self._workers), config.user_gin, watchdog)
        self._open = contextlib.ExitStack()
        self.timers = Timers()
        self._tournament = Tournament(config, exporter, self._play)
        self._best = BestModel(
            config.evaluation, exporter, directory, self._envs, check, first_index + 1
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: Any) -> None:
        self._open.close()

    def rehearse(self, weights: Vector, live: Actor) -> None:
        """Raises what the final export and score would, quickly and without writing."""
        if self._workers > 1 and not self._settings.freq:  # No evaluator has opened its workers.
            _ = self._side_by_side
        observations = self.observe(weights, _REHEARSAL_S)
        self.exporter.checked_files(weights, {}, observations, live)
        policy = self.exporter.policy(weights, greedy=self._settings.greedy)
        deadline = time.monotonic() + _REHEARSAL_S
        self._runner.play(
            Match(policy, self._opponent) if self._opponent else policy,
            self._settings.seed,
            lambda observation: self._goes_on(observation) and time.monotonic() < deadline,
        )

    def observe(self, weights: Vector, most_s: float = math.inf) -> Observation:
        """Returns a batch of real observations, from the start of the first episodes."""
        policy, runner = self.exporter.policy(weights, greedy=False), self._runner
        deadline = time.monotonic() + most_s
        seen: list[Observation] = []

        def keep(observation: Observation) -> bool:
            seen.append({name: leaf.copy() for name, leaf in observation.items()})
            is_late = len(seen) > 1 and time.monotonic() > deadline
            return len(seen) < _CHECKED_OBSERVATIONS and not is_late

        while runner.play(policy, self._settings.seed + len(seen), keep):
            pass
        return {name: np.concatenate([each[name] for each in seen]) for name in seen[0]}

    def score(self, snapshot: Snapshot) -> Score:
        episodes, means, ratings = self._results(snapshot)
        means = episode_means(episodes) | means
        means["return_std"] = float(np.std([episode.reward for episode in episodes]))
        named = snapshot.generation, snapshot.number, snapshot.env_steps
        score = Score(*named, means, False, {}, task_means(episodes), ratings)
        is_best = self._best.is_beaten_by(score.value)
        observations = self.observe(snapshot.weights) if is_best else {}
        self._check()
        with self.timers.phase("writing"):
            self._write_episodes(episodes, snapshot.env_steps)
            if is_best:
                self._best.replace(snapshot, score.value, observations)
        if snapshot.final or self._best.is_video_due:
            with self.timers.phase("recording"):
                self._best.record_video()
        return score._replace(is_best=is_best, timers=self.timers.take())

    def _results(self, snapshot: Snapshot) -> Results:
        if self._config.self_play.is_competitive:
            seats = len(self._runner.batch.spec.agents)
            return self._tournament.results(snapshot, seats, self._opponent)
        settings = self._settings
        policy = self.exporter.policy(snapshot.weights, greedy=settings.greedy)
        return Results(
            self._play(policy, range(settings.seed, settings.seed + settings.episodes)), {}
        )

    def _play(self, players: Players, seeds: range) -> list[Episode]:
        if self._workers > 1:
            return self._side_by_side.play(players, seeds, self._check)
        played = [self._runner.play(players, seed, self._goes_on) for seed in seeds]
        return [episode for episode in played if episode]

    @functools.cached_property
    def _opponent(self) -> BatchPolicy | None:
        if (name := self._config.self_play.opponent) is None:
            return None
        spec, guard = self.exporter.actor.env_spec, self._envs.opponents_move
        return load_opponent(name, spec, greedy=self._settings.greedy, guard=guard)

    @functools.cached_property
    def _runner(self) -> EpisodeRunner:
        (batch,) = self._open.enter_context(self._envs.opened(1, first_index=self._first_index))
        return EpisodeRunner(self._envs, batch, self._settings.episode_cap, self.timers)

    @functools.cached_property
    def _side_by_side(self) -> SideBySideRunner:
        """The worker after the first is the video's."""
        others = self._envs.opened(self._workers - 1, first_index=self._first_index + 2)
        batches = [self._runner.batch, *self._open.enter_context(others)]
        specs = [self.exporter.actor.env_spec, *([self._opponent.spec] if self._opponent else [])]
        spec = max(specs, key=lambda each: each.last_reward)
        return SideBySideRunner(batches, spec, self._settings.episode_cap, self.timers)

    def _goes_on(self, _: Observation) -> bool:
        self._check()
        return True

    def _write_episodes(self, episodes: list[Episode], env_steps: int) -> None:
        """Replaces any earlier score at these steps, as when a stop follows a snapshot at once."""
        config, path = self._config, self._directory.eval_monitor
        monitor = Monitor(path, config.env_name, config.env.info_metrics, env_steps - 1)
        monitor.add(episodes, env_steps)
        monitor.close()
