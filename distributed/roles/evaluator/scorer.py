"""Scores snapshots, and keeps the best model and its videos. One process at a time does."""

import contextlib
import functools
import logging
import math
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

import numpy as np

from distributed.algorithms.actor import Actor
from distributed.algorithms.export.exporter import Exporter
from distributed.algorithms.exported import ABOUT_FILE, BatchPolicy, load_exported
from distributed.coordination.evaluation_messages import Score, Snapshot, episode_means
from distributed.envs.guarded_envs import GuardedEnvs
from distributed.envs.spec import Observation
from distributed.process.watchdog import Watchdog
from distributed.reporting.monitor import Episode, Monitor
from distributed.reporting.video import DEFAULT_FPS, VideoWriter
from distributed.roles.evaluator.episode_runner import EpisodeRunner, evaluation_env
from distributed.run.config import Config
from distributed.run.counters import Timers
from distributed.run.errors import RollcastError, SettingsError
from distributed.run.storage.atomic_files import read_json
from distributed.run.storage.atomic_folders import whole_folder
from distributed.run.storage.directory import RunDirectory
from distributed.transport.weights import Vector

_CHECKED_OBSERVATIONS = 16
_REHEARSAL_S = 0.2
_log = logging.getLogger(__name__)


def best_return(directory: RunDirectory) -> float | None:
    """Returns the score of the model in best_model/, if there is one."""
    return _about_best(directory).get("eval_return")


def _about_best(directory: RunDirectory) -> dict[str, Any]:
    try:
        return read_json(whole_folder(directory.best_model) / ABOUT_FILE)
    except SettingsError:
        return {}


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
        self._envs = GuardedEnvs(evaluation_env(config), config.user_gin, watchdog)
        self._open = contextlib.ExitStack()
        self.timers = Timers()
        self._best: Snapshot | None = None
        self._can_record = config.evaluation.video
        self._last_video_at = time.monotonic()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: Any) -> None:
        self._open.close()

    def rehearse(self, weights: Vector, live: Actor) -> None:
        """Raises what the final export and score would, quickly and without writing."""
        observations = self.observe(weights, _REHEARSAL_S)
        self.exporter.checked_files(weights, {}, observations, live)
        policy = self.exporter.policy(weights, greedy=self._settings.greedy)
        deadline = time.monotonic() + _REHEARSAL_S
        self._runner.play(
            policy,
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
        settings = self._settings
        policy = self.exporter.policy(snapshot.weights, greedy=settings.greedy)
        seeds = range(settings.seed, settings.seed + settings.episodes)
        played = [self._runner.play(policy, seed, self._goes_on) for seed in seeds]
        episodes = [episode for episode in played if episode]
        means = episode_means(episodes)
        means["return_std"] = float(np.std([episode.reward for episode in episodes]))
        best = best_return(self._directory)
        is_best = best is None or means["return"] > best
        observations = self.observe(snapshot.weights) if is_best else {}
        self._check()
        with self.timers.phase("writing"):
            self._write_episodes(episodes, snapshot.env_steps)
            if is_best:
                self._keep_as_best(snapshot, means["return"], observations)
        if snapshot.final or time.monotonic() - self._last_video_at >= settings.video_interval_s:
            with self.timers.phase("recording"):
                self._record_best()
        return Score(
            snapshot.generation,
            snapshot.number,
            snapshot.env_steps,
            means,
            is_best,
            self.timers.take(),
        )

    @functools.cached_property
    def _runner(self) -> EpisodeRunner:
        (batch,) = self._open.enter_context(self._envs.opened(1, first_index=self._first_index))
        return EpisodeRunner(self._envs, batch, self._settings.episode_cap, self.timers)

    def _goes_on(self, _: Observation) -> bool:
        self._check()
        return True

    def _write_episodes(self, episodes: list[Episode], env_steps: int) -> None:
        """Replaces any earlier score at these steps, as when a stop follows a snapshot at once."""
        config, path = self._config, self._directory.eval_monitor
        monitor = Monitor(path, config.env_name, config.env.info_metrics, env_steps - 1)
        monitor.add(episodes, env_steps)
        monitor.close()

    def _keep_as_best(self, snapshot: Snapshot, score: float, observations: Observation) -> None:
        facts = {"env_steps": snapshot.env_steps, "eval_return": score}
        self.exporter.export(self._directory.best_model, snapshot.weights, facts, observations)
        self._video_path(snapshot.env_steps).unlink(missing_ok=True)  # From before a resume.
        self._best = snapshot

    def _video_path(self, env_steps: int) -> Path:
        return self._directory.videos / f"step-{env_steps:012d}.mp4"

    def _record_best(self) -> None:
        """Films best_model/ if it has no video yet. Another process may have exported it."""
        env_steps, greedy = _about_best(self._directory)["env_steps"], self._settings.greedy
        if not self._can_record or (path := self._video_path(env_steps)).exists():
            return
        try:
            if self._best and self._best.env_steps == env_steps:
                self._record(self.exporter.policy(self._best.weights, greedy=greedy), path)
            else:
                self._record(load_exported(self._directory, "best", greedy=greedy), path)
        except RollcastError as error:
            self._check()  # If this is what raised, the work is over and the video is not at fault.
            self._can_record = False
            _log.warning("No videos are recorded. %s", error)
        self._last_video_at = time.monotonic()

    def _record(self, policy: BatchPolicy, path: Path) -> None:
        settings = self._settings
        with (
            self._envs.opened(1, first_index=self._first_index + 1, render=True) as (batch,),
            VideoWriter(path, batch.render_fps or DEFAULT_FPS) as video,
        ):
            # Without a GPU, MuJoCo takes minutes to draw one episode.
            deadline = time.monotonic() + settings.video_budget_s

            def film(observation: Observation) -> bool:
                if (picture := batch.render()) is None:
                    raise SettingsError(
                        "The environment cannot render rgb_array; Evaluation.video = False "
                        "silences this."
                    )
                video.add(picture)
                return self._goes_on(observation) and time.monotonic() < deadline

            runner = EpisodeRunner(
                self._envs, batch, min(settings.video_frames, settings.episode_cap), Timers()
            )
            runner.play(policy, settings.seed, film)
