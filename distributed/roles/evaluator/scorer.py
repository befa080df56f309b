"""Scores snapshots over seeded episodes, chooses the best, and writes eval_monitor.csv."""

import contextlib
import functools
import logging
import math
import statistics
import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from distributed.collection.exported import GREEDY, LONGEST_EPISODE, BatchPolicy
from distributed.collection.players import Lineup, Match, load_fixed, load_opponent, load_sides
from distributed.config.errors import EnvError
from distributed.config.settings.config import Config
from distributed.coordination.messages import Score, Snapshot
from distributed.envs.batches.batch import EnvBatch
from distributed.envs.spec.fields import Observation
from distributed.experience.episodes import episode_means
from distributed.policy.export.team import RunExporter, TeamExporter
from distributed.process.deadlines import Watchdog
from distributed.reporting.records.counters import Timers
from distributed.reporting.records.monitor import Episode, Monitor
from distributed.reporting.records.task_report import task_means
from distributed.roles.evaluator import episodes as episode_runner
from distributed.roles.evaluator.best_model import BestModel, Standing, facts_of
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


def _joined_means(verdicts: Mapping[str, _Verdict]) -> dict[str, float]:
    """Returns the figures of the tournaments: each side's under its name, and their mean Elo."""
    if "" in verdicts:
        return verdicts[""].reported.means
    by_side = {side: verdict.reported.means for side, verdict in verdicts.items()}
    means = {f"{name}_{side}": x for side, own in by_side.items() for name, x in own.items()}
    return means | {"elo": statistics.fmean(own["elo"] for own in by_side.values())}


class Scorer(contextlib.AbstractContextManager["Scorer"]):
    """Scores policies. `check` runs at every step and write, and ends the work by raising.

    Several policies that are rivals are each a side, which is scored and chosen on its own.
    Otherwise the one side "" stands for all that is trained.
    """

    def __init__(
        self,
        config: Config,
        exporter: RunExporter,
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
        self._tournaments = {
            side: Tournament(config, exporter, self._play, side)
            for side in ("", *config.agents.trained)
        }
        self._best = BestModel(
            config.evaluation,
            exporter,
            self._players,
            directory,
            self._envs,
            check,
            first_index + 1,
        )

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        self._open.close()
        if isinstance(error, EnvError):
            error.args = (f"In the evaluation environment: {error}",)

    def rehearse(self, weights: Vector, live: Any) -> None:
        """Raises what the final export and score would, quickly and without writing."""
        if self._workers > 1 and not self._settings.freq:  # No evaluator has opened its workers.
            _ = self._side_by_side
        observations = self.observe(weights, _REHEARSAL_S)
        self.exporter.checked_files(weights, {}, observations, live)
        players = self._players(weights, self._settings.greedy is not False)
        if isinstance(players, Lineup) and self._opponent:
            players = players.against(players.reported[0], self._opponent)
        elif self._opponent:
            players = Match(players, self._opponent)
        deadline = time.monotonic() + _REHEARSAL_S
        self._runner.play(
            players,
            self._settings.seed,
            lambda observation: self._goes_on(observation) and time.monotonic() < deadline,
        )

    def observe(self, weights: Vector, most_s: float = math.inf) -> Observation:
        """Returns a batch of real observations, from the start of the first episodes."""
        policy = self._players(weights, False)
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
        sides = self._sides(snapshot)
        if inherited := self._best.inherited(snapshot):
            steps = {side: self._best.recorded_steps(side) for side in sides}
            self._make_best(inherited, {s: self._judge(inherited, s) for s in sides}, steps)
        is_alone = snapshot.final and not self._best.standings
        verdicts = {side: self._judge(snapshot, side, is_ranked=not is_alone) for side in sides}
        ratings: dict[str, float] = {}
        for side, verdict in verdicts.items():
            if verdict.reported.ratings:
                self._tournaments[side].remember(snapshot, verdict.reported.ratings)
                ratings |= verdict.reported.ratings
        episodes = [each for verdict in verdicts.values() for each in verdict.reported.episodes]
        self._warn_of_cuts(episodes)

        to_beat = {side: self._best.selection_value(side) for side in sides}
        is_improvement = any(verdicts[side].selection_value > to_beat[side] for side in sides)
        # The latest wins a tie.
        if better := {s: x for s, x in verdicts.items() if x.selection_value >= to_beat[s]}:
            self._make_best(snapshot, better, dict.fromkeys(better, snapshot.env_steps))
        self._check()
        with self.timers.phase("writing"):
            self._write_episodes(episodes, snapshot.env_steps)
        if snapshot.final or self._best.is_video_due:
            with self.timers.phase("recording"):
                self._best.record_video()
        means = episode_means(episodes) | _joined_means(verdicts)
        means["return_std"] = float(np.std([episode.reward for episode in episodes]))
        return Score(
            snapshot.generation,
            snapshot.number,
            snapshot.env_steps,
            means,
            statistics.fmean(self._value(each.reported) for each in verdicts.values()),
            statistics.fmean(each.selection_value for each in verdicts.values()),
            is_improvement,
            self._best.value,
            facts_of({side: each.acting for side, each in verdicts.items()}),
            self.timers.take(),
            task_means(episodes),
            ratings or None,
            self._by_policy(verdicts, means),
        )

    def way_of_acting(self, weights: Vector) -> dict[str, Any]:
        """Returns what an export of these weights records about how they are to act."""
        if self._config.env.spaces_only:
            return {GREEDY: self._settings.greedy is not False}
        snapshot = Snapshot("", 0, 0, False, weights)
        snapshot = snapshot._replace(is_competitive=self._config.self_play.is_competitive)
        selected = {s: self._select(snapshot, s, is_ranked=False) for s in self._sides(snapshot)}
        return facts_of({side: {GREEDY: greedy} for side, (greedy, _) in selected.items()})

    def _sides(self, snapshot: Snapshot) -> list[str]:
        agents = self._config.agents
        return agents.trained if agents.are_several and snapshot.is_competitive else [""]

    def _by_policy(
        self, verdicts: Mapping[str, _Verdict], means: Mapping[str, float]
    ) -> dict[str, dict[str, float]] | None:
        if "" in verdicts:
            returns = {name: means.get(f"return_{name}") for name in self._config.agents.trained}
            return {n: {"last_eval_return": x} for n, x in returns.items() if x is not None} or None
        return {
            side: {
                "last_eval_return": self._value(verdict.reported),
                "best_eval_return": self._best.standings[side].facts["eval_return"],
            }
            for side, verdict in verdicts.items()
        }

    def _judge(self, snapshot: Snapshot, side: str, *, is_ranked: bool = True) -> _Verdict:
        greedy, selection_value = self._select(snapshot, side, is_ranked=is_ranked)
        acting: dict[str, Any] = {GREEDY: greedy}
        if self._cap > episode_runner.episode_cap(self._config, self._batch.spec, 0):
            acting[LONGEST_EPISODE] = self._longest_episode
        reported = self._results(snapshot, side, greedy, self._settings.seed)
        return _Verdict(acting, selection_value, reported)

    def _select(self, snapshot: Snapshot, side: str, *, is_ranked: bool) -> tuple[bool, float]:
        """Returns whether to act greedily, and the score of that on the selection episodes.

        If the way of acting is given, a snapshot that is not ranked plays none, and scores -inf.
        """
        seed = selection_seed(self._settings)
        greedy = self._settings.greedy if self.exporter.can_sample else True
        if greedy is not None and not is_ranked:
            return greedy, -math.inf
        if greedy is not None:
            return greedy, self._value(self._results(snapshot, side, greedy, seed))
        likeliest = self._results(snapshot, side, True, seed)
        sampled = self._results(snapshot, side, False, seed)
        scores = (episode_scores(each.episodes, self._settings) for each in (likeliest, sampled))
        if prefers_sampling(*scores):
            return False, self._value(sampled)
        return True, self._value(likeliest)

    def _value(self, results: Results) -> float:
        """Returns the mean of `Evaluation.metric`, or else the Elo or the mean return."""
        if results.ratings and not self._settings.metric:
            return results.means["elo"]
        return statistics.fmean(episode_scores(results.episodes, self._settings))

    def _results(self, snapshot: Snapshot, side: str, greedy: bool, seed: int) -> Results:
        players = self._players(snapshot.weights, greedy)
        episodes = self._settings.episodes
        if not snapshot.is_competitive:
            return Results(self._play(players, range(seed, seed + episodes)), {})
        seeds = seeds_for_all_seats(seed, episodes, 1 if side else len(self._batch.spec.agents))
        return self._tournaments[side].results(snapshot, players, seeds, self._opponent)

    def _players(self, weights: Vector, greedy: bool) -> Any:
        """Returns the policy with these weights, or several with the fixed ones beside them."""
        players = self.exporter.policy(weights, greedy=greedy)
        return players.joined_by(self._fixed) if isinstance(players, Lineup) else players

    def _make_best(
        self, snapshot: Snapshot, verdicts: Mapping[str, _Verdict], steps: Mapping[str, int]
    ) -> None:
        """Gives best_model/ these sides of the snapshot, and keeps its others."""
        standings = self._best.standings.copy()
        if isinstance(self.exporter, TeamExporter) and standings.keys() - verdicts.keys():
            merged = self.exporter.merged(self._best.weights, snapshot.weights, verdicts)
            snapshot = snapshot._replace(weights=merged)
        for side, verdict in verdicts.items():
            own = {"env_steps": steps[side], "eval_return": self._value(verdict.reported)}
            standings[side] = Standing(verdict.selection_value, own | verdict.acting)
        facts = facts_of({side: each.facts for side, each in standings.items()})
        if snapshot.checkpoint or not self._best.is_recorded_as(facts):
            observations = self.observe(snapshot.weights)
            self._check()
            with self.timers.phase("writing"):
                self._best.replace(snapshot, facts, observations)
        self._best.adopt(snapshot, standings)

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
    def _opponent(self) -> Any:
        """What `SelfPlay.opponent` names, for the one policy or for every side."""
        if (name := self._config.self_play.opponent) is None:
            return None
        exporter = self.exporter
        greedy = self._settings.greedy
        guard = self._envs.opponents_move
        if not isinstance(exporter, TeamExporter):
            return load_opponent(name, exporter.spec, greedy=greedy, guard=guard)
        seats = {side: exporter.seats[side] for side in self._config.agents.trained}
        sides = load_sides(name, exporter.spec, seats, greedy=greedy, guard=guard)
        return Lineup.of(exporter.seats, sides)

    @functools.cached_property
    def _fixed(self) -> dict[str, BatchPolicy]:
        seats = self.exporter.seats if isinstance(self.exporter, TeamExporter) else {}
        return load_fixed(self._config, self.exporter.spec, seats, self._envs.opponents_move)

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
        rivals = filter(None, [self._opponent, *self._fixed.values()])
        specs = [self.exporter.spec, *map(episode_runner.widest_spec, rivals)]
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
