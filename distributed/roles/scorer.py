"""Scores snapshots, and keeps the best model and its videos. One process at a time does."""

import contextlib
import functools
import logging
import time
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from distributed.algorithms.builder import Builder
from distributed.algorithms.export import Exporter
from distributed.algorithms.exported import ABOUT_FILE
from distributed.envs.spec import Observation
from distributed.reporting.monitor import Monitor
from distributed.reporting.video import VideoWriter
from distributed.roles.episodes import Stage, evaluation_env
from distributed.roles.guarded_envs import GuardedEnvs
from distributed.roles.snapshots import Score, Snapshot, episode_means
from distributed.roles.watchdog import Watchdog
from distributed.run.counters import Timers
from distributed.run.directory import RunDirectory
from distributed.run.errors import RollcastError, SettingsError
from distributed.run.files import read_json

_CHECKED_OBSERVATIONS = 16
_log = logging.getLogger(__name__)


def best_return(directory: RunDirectory) -> float | None:
    """Returns the score of the model in best_model/, if there is one."""
    try:
        return float(read_json(directory.best_model / ABOUT_FILE)["eval_return"])
    except (SettingsError, KeyError):
        return None


class Scorer(contextlib.AbstractContextManager["Scorer"]):
    """`check` is called at every step and before each write, and ends the work by raising."""

    def __init__(
        self,
        builder: Builder,
        directory: RunDirectory,
        watchdog: Watchdog,
        check: Callable[[], None],
        first_index: int,
    ) -> None:
        config = self._config = builder.config
        self.exporter = Exporter(builder)
        self._settings, self._directory = config.evaluation, directory
        self._check, self._first_index = check, first_index
        self._envs = GuardedEnvs(evaluation_env(config), config.user_gin, watchdog)
        self._open = contextlib.ExitStack()
        self.timers = Timers()
        self._unrecorded: Snapshot | None = None
        self._can_record = config.evaluation.video
        self._last_video_at = time.monotonic()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: Any) -> None:
        self._open.close()

    def observe(self, snapshot: Snapshot) -> Observation:
        """Returns a batch of real observations, from the start of the first episodes."""
        policy = self.exporter.policy(snapshot.weights, greedy=False)
        seen: list[Observation] = []

        def keep(observation: Observation) -> bool:
            seen.append({name: leaf.copy() for name, leaf in observation.items()})
            return len(seen) < _CHECKED_OBSERVATIONS

        while self._stage.play(policy, self._settings.seed + len(seen), keep):
            pass
        return {name: np.concatenate([each[name] for each in seen]) for name in seen[0]}

    def score(self, snapshot: Snapshot) -> Score:
        settings, config, directory = self._settings, self._config, self._directory
        policy = self.exporter.policy(snapshot.weights, greedy=settings.greedy)
        seeds = range(settings.seed, settings.seed + settings.episodes)
        played = [self._stage.play(policy, seed, self._goes_on) for seed in seeds]
        episodes = [episode for episode in played if episode]
        means = episode_means(episodes)
        best = best_return(directory)
        is_best = best is None or means["return"] > best
        observations = self.observe(snapshot) if is_best else {}
        self._check()
        with self.timers.phase("writing"):
            monitor = Monitor(directory.eval_monitor, config.env_name, config.env.info_metrics)
            monitor.add(episodes, snapshot.env_steps)
            monitor.close()
            if is_best:
                facts = {"env_steps": snapshot.env_steps, "eval_return": means["return"]}
                self.exporter.export(directory.best_model, snapshot.weights, facts, observations)
                self._unrecorded = snapshot
        if snapshot.final or time.monotonic() - self._last_video_at >= settings.video_interval_s:
            with self.timers.phase("recording"):
                self._record_best()
        means["return_std"] = float(np.std([episode.reward for episode in episodes]))
        return Score(
            snapshot.generation,
            snapshot.number,
            snapshot.env_steps,
            means,
            is_best,
            self.timers.take(),
        )

    @functools.cached_property
    def _stage(self) -> Stage:
        (batch,) = self._open.enter_context(self._envs.opened(1, first_index=self._first_index))
        return Stage(self._envs, batch, self._settings.episode_cap, self.timers)

    def _goes_on(self, _: Observation) -> bool:
        self._check()
        return True

    def _record_best(self) -> None:
        snapshot, self._unrecorded = self._unrecorded, None
        if snapshot and self._can_record:
            try:
                self._record(snapshot)
            except RollcastError as error:
                self._can_record = False
                _log.warning("No videos are recorded. %s", error)
            self._last_video_at = time.monotonic()

    def _record(self, snapshot: Snapshot) -> None:
        settings = self._settings
        policy = self.exporter.policy(snapshot.weights, greedy=settings.greedy)
        with (
            self._envs.opened(1, first_index=self._first_index + 1, render=True) as (batch,),
            VideoWriter(self._directory.videos / f"step-{snapshot.env_steps:012d}.mp4") as video,
        ):

            def film(observation: Observation) -> bool:
                if (picture := batch.render()) is None:
                    raise SettingsError(
                        "The environment cannot render rgb_array; Evaluation.video = False "
                        "silences this."
                    )
                video.add(picture)
                return self._goes_on(observation)

            stage = Stage(
                self._envs, batch, min(settings.video_frames, settings.episode_cap), Timers()
            )
            stage.play(policy, settings.seed, film)
