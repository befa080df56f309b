"""Scores snapshots over seeded episodes, chooses the best, and writes eval_monitor.csv."""

import contextlib
import functools
import logging
import math
import statistics
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from distributed.collection.exported import GREEDY, LONGEST_EPISODE, BatchPolicy
from distributed.collection.players import Match, load_opponent
from distributed.config.errors import EnvError
from distributed.config.settings.config import Config
from distributed.coordination.messages import Score, Snapshot
from distributed.envs.batches.batch import EnvBatch
from distributed.envs.spec.fields import Observation
from distributed.experience.episodes import episode_means
from distributed.policy.actor import Actor
from distributed.policy.export.exporter import Exporter
from distributed.process.deadlines import Watchdog
from distributed.reporting.records.counters import Timers
from distributed.reporting.records.monitor import Episode, Monitor
from distributed.reporting.records.task_report import task_means
from distributed.roles.evaluator import episodes as episode_runner
from distributed.roles.evaluator.best_model import BestModel
from distributed.roles.evaluator.episodes import (
    Players,
    episode_scores,
    prefers_sampling,
    selection_seed,
)
from distributed.roles.evaluator.tournament import Results, Tournament, seeds_for_all_seats
from distributed.storage.directory import RunDirectory
from distributed.transport.items import Vector

_CHECKED_OBSERVATIONS = 16
_REHEARSAL_S = 0.2
_log = logging.getLogger(__name__)


class _Verdict(NamedTuple):
    """How a snapshot is to act, what it scores in selection, and its reported episodes."""

    acting: dict[str, Any]
    selection_value: float
    reported: Results


class Scorer(contextlib.AbstractContextManager["Scorer"]):
    """Scores policies. `check` runs at every step and write, and ends the work by raising."""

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
        self._settings = config.evaluation
        self._directory = directory
        self._check, self._first_index = check, first_index
        self._workers = config.scoring_workers
        self._envs = episode_runner.evaluation_envs(
            config, watchdog, self._workers, "the evaluation environment"
        )
        self._open = contextlib.ExitStack()
        self.timers = Timers()
        self._longest_episode = 0
        self._has_warned_of_cuts = False
        self._tournament = Tournament(config, exporter, self._play)
        self._best = BestModel(
            config.evaluation, exporter, directory, self._envs, check, first_index + 1
        )

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        self._open.close()
        if isinstance(error, EnvError):
            error.args = (f"In the evaluation environment: {error}",)

    def rehearse(self, weights: Vector, live: Actor) -> None:
        """Raises what the final export and score would, quickly and without writing."""
        if self._workers > 1 and not self._settings.freq:  # No evaluator has opened its workers.
            _ = self._side_by_side
        observations = self.observe(weights, _REHEARSAL_S)
        self.exporter.checked_files(weights, {}, observations, live)
        policy = self.exporter.policy(weights, greedy=self._settings.greedy is not False)
        deadline = time.monotonic() + _REHEARSAL_S
        self._runner.play(
            Match(policy, self._opponent) if self._opponent else policy,
            self._settings.seed,
            lambda observation: self._goes_on(observation) and time.monotonic() < deadline,
        )

    def observe(self, weights: Vector, most_s: float = math.inf) -> Observation:
        """Returns a batch of real observations, from the start of the first episodes."""
        policy = self.exporter.policy(weights, greedy=False)
        runner = self._runner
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
        """Scores the snapshot, and makes it the best model unless an earlier one is better."""
        self._longest_episode = snapshot.longest_episode
        if inherited := self._best.inherited(snapshot):
            self._make_best(inherited, self._judge(inherited))
        is_alone = snapshot.final and self._best.selection_value == -math.inf
        verdict = self._judge(snapshot, is_ranked=not is_alone)
        episodes, means, ratings = verdict.reported
        if ratings:
            self._tournament.remember(snapshot, ratings)
        self._warn_of_cuts(episodes)

        is_improvement = verdict.selection_value > self._best.selection_value
        if verdict.selection_value >= self._best.selection_value:  # The latest wins a tie.
            self._make_best(snapshot, verdict)
        self._check()
        with self.timers.phase("writing"):
            self._write_episodes(episodes, snapshot.env_steps)
        if snapshot.final or self._best.is_video_due:
            with self.timers.phase("recording"):
                self._best.record_video()
        spread = float(np.std([episode.reward for episode in episodes]))
        return Score(
            snapshot.generation,
            snapshot.number,
            snapshot.env_steps,
            episode_means(episodes) | means | {"return_std": spread},
            self._value(verdict.reported),
            verdict.selection_value,
            is_improvement,
            self._best.value,
            verdict.acting,
            self.timers.take(),
            task_means(episodes),
            ratings,
        )

    def way_of_acting(self, weights: Vector) -> dict[str, Any]:
        """Returns what an export of these weights records about how they are to act."""
        if self._config.env.spaces_only:
            return {GREEDY: self._settings.greedy is not False}
        snapshot = Snapshot("", 0, 0, False, weights)
        snapshot = snapshot._replace(is_competitive=self._config.self_play.is_competitive)
        greedy, _ = self._select(snapshot, is_ranked=False)
        return {GREEDY: greedy}

    def _judge(self, snapshot: Snapshot, *, is_ranked: bool = True) -> _Verdict:
        greedy, selection_value = self._select(snapshot, is_ranked=is_ranked)
        acting: dict[str, Any] = {GREEDY: greedy}
        if self._cap > episode_runner.episode_cap(self._config, self._batch.spec, 0):
            acting[LONGEST_EPISODE] = self._longest_episode
        reported = self._results(snapshot, greedy, self._settings.seed)
        return _Verdict(acting, selection_value, reported)

    def _select(self, snapshot: Snapshot, *, is_ranked: bool) -> tuple[bool, float]:
        """Returns whether to act greedily, and the score of that on the selection episodes.

        If the way of acting is given, a snapshot that is not ranked plays none, and scores -inf.
        """
        seed = selection_seed(self._settings)
        greedy = self._settings.greedy if self.exporter.actor.noise.size else True
        if greedy is not None and not is_ranked:
            return greedy, -math.inf
        if greedy is not None:
            return greedy, self._value(self._results(snapshot, greedy, seed))
        likeliest = self._results(snapshot, True, seed)
        sampled = self._results(snapshot, False, seed)
        scores = (episode_scores(each.episodes, self._settings) for each in (likeliest, sampled))
        if prefers_sampling(*scores):
            return False, self._value(sampled)
        return True, self._value(likeliest)

    def _value(self, results: Results) -> float:
        """Returns the mean of `Evaluation.metric`, or else the Elo or the mean return."""
        if results.ratings and not self._settings.metric:
            return results.means["elo"]
        return statistics.fmean(episode_scores(results.episodes, self._settings))

    def _results(self, snapshot: Snapshot, greedy: bool, seed: int) -> Results:
        policy = self.exporter.policy(snapshot.weights, greedy=greedy)
        episodes = self._settings.episodes
        if not snapshot.is_competitive:
            return Results(self._play(policy, range(seed, seed + episodes)), {})
        seeds = seeds_for_all_seats(seed, episodes, len(self._batch.spec.agents))
        return self._tournament.results(snapshot, policy, seeds, self._opponent)

    def _make_best(self, snapshot: Snapshot, verdict: _Verdict) -> None:
        value = self._value(verdict.reported)
        facts = {"env_steps": snapshot.env_steps, "eval_return": value, **verdict.acting}
        if snapshot.checkpoint or not self._best.is_recorded_as(facts):
            observations = self.observe(snapshot.weights)
            self._check()
            with self.timers.phase("writing"):
                self._best.replace(snapshot, facts, observations)
        self._best.adopt(snapshot, verdict.selection_value, value)

    def _warn_of_cuts(self, episodes: list[Episode]) -> None:
        limit = episode_runner.time_limit(self._config, self._batch.spec)
        is_cut = any(episode.length == self._cap != limit for episode in episodes)
        if is_cut and not (self._settings.episode_cap or self._has_warned_of_cuts):
            self._has_warned_of_cuts = True
            _log.warning(
                "An evaluation episode had not ended after %s steps, and counts with its return "
                "so far. Give --max_episode_steps to say how long an episode may last.",
                f"{self._cap:,}",
            )

    def _play(self, players: Players, seeds: range) -> list[Episode]:
        if self._workers > 1:
            return self._side_by_side.play(players, seeds, self._cap, self._check)
        played = [self._runner.play(players, seed, self._goes_on) for seed in seeds]
        return [episode for episode in played if episode]

    @functools.cached_property
    def _opponent(self) -> BatchPolicy | None:
        if (name := self._config.self_play.opponent) is None:
            return None
        spec = self.exporter.actor.env_spec
        guard = self._envs.opponents_move
        return load_opponent(name, spec, greedy=self._settings.greedy, guard=guard)

    @functools.cached_property
    def _batch(self) -> EnvBatch:
        (batch,) = self._open.enter_context(self._envs.opened(1, first_index=self._first_index))
        return batch

    @property
    def _cap(self) -> int:
        return episode_runner.episode_cap(self._config, self._batch.spec, self._longest_episode)

    @property
    def _runner(self) -> episode_runner.EpisodeRunner:
        return episode_runner.EpisodeRunner(self._envs, self._batch, self._cap, self.timers)

    @functools.cached_property
    def _side_by_side(self) -> episode_runner.SideBySideRunner:
        """The worker after the first is the video's."""
        others = self._envs.opened(self._workers - 1, first_index=self._first_index + 2)
        batches = [self._batch, *self._open.enter_context(others)]
        specs = [self.exporter.actor.env_spec, *([self._opponent.spec] if self._opponent else [])]
        spec = max(specs, key=lambda each: each.last_reward)
        return episode_runner.SideBySideRunner(batches, spec, self.timers)

    def _goes_on(self, _: Observation) -> bool:
        self._check()
        return True

    def _write_episodes(self, episodes: list[Episode], env_steps: int) -> None:
        """Replaces any earlier score at these steps, as when a stop follows a snapshot at once."""
        config = self._config
        path = self._directory.eval_monitor
        monitor = Monitor(path, config.env_name, config.env.info_metrics, env_steps - 1)
        monitor.add(episodes, env_steps)
        monitor.close()
