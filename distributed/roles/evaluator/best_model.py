"""Chooses the best model, exports it to best_model/, and records its videos."""

import logging
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from distributed.algorithms.export.exporter import Exporter
from distributed.algorithms.exported import ABOUT_FILE, BatchPolicy, load_exported
from distributed.coordination.evaluation_messages import Snapshot
from distributed.envs.guarded_envs import GuardedEnvs
from distributed.envs.spec import Observation
from distributed.reporting.video import DEFAULT_FPS, VideoWriter
from distributed.roles.evaluator.episode_runner import EpisodeRunner
from distributed.run.counters import Timers
from distributed.run.errors import RollcastError, SettingsError
from distributed.run.settings import Evaluation
from distributed.run.storage.atomic_files import read_json
from distributed.run.storage.atomic_folders import whole_folder
from distributed.run.storage.directory import RunDirectory

_log = logging.getLogger(__name__)


def best_return(directory: RunDirectory) -> float | None:
    """Returns the score of the model in best_model/, if there is one."""
    return _about_best(directory).get("eval_return")


def _about_best(directory: RunDirectory) -> dict[str, Any]:
    try:
        return read_json(whole_folder(directory.best_model) / ABOUT_FILE)
    except SettingsError:
        return {}


class BestModel:
    """One process at a time uses it. `check` is called at every step, and ends work by raising."""

    def __init__(
        self,
        settings: Evaluation,
        exporter: Exporter,
        directory: RunDirectory,
        envs: GuardedEnvs,
        check: Callable[[], None],
        env_index: int,
    ) -> None:
        self._settings, self._exporter, self._directory = settings, exporter, directory
        self._envs, self._check, self._env_index = envs, check, env_index
        self._best: Snapshot | None = None
        self._can_record = settings.video
        self._last_video_at = time.monotonic()

    def is_beaten_by(self, score: float) -> bool:
        best = best_return(self._directory)
        return best is None or score > best

    @property
    def is_video_due(self) -> bool:
        return time.monotonic() - self._last_video_at >= self._settings.video_interval_s

    def replace(self, snapshot: Snapshot, score: float, observations: Observation) -> None:
        facts = {"env_steps": snapshot.env_steps, "eval_return": score}
        self._exporter.export(self._directory.best_model, snapshot.weights, facts, observations)
        self._video_path(snapshot.env_steps).unlink(missing_ok=True)  # From before a resume.
        self._best = snapshot

    def record_video(self) -> None:
        """Records best_model/ if it has no video yet. Another process may have exported it."""
        env_steps, greedy = _about_best(self._directory)["env_steps"], self._settings.greedy
        if not self._can_record or (path := self._video_path(env_steps)).exists():
            return
        try:
            if self._best and self._best.env_steps == env_steps:
                self._record(self._exporter.policy(self._best.weights, greedy=greedy), path)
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
            self._envs.opened(1, first_index=self._env_index, render=True) as (batch,),
            VideoWriter(path, batch.render_fps or DEFAULT_FPS) as video,
        ):
            # Without a GPU, MuJoCo takes minutes to draw one episode.
            deadline = time.monotonic() + settings.video_budget_s

            def add_frame(_: Observation) -> bool:
                if (picture := batch.render()) is None:
                    raise SettingsError(
                        "The environment cannot render rgb_array; Evaluation.video = False "
                        "silences this."
                    )
                video.add(picture)
                self._check()
                return time.monotonic() < deadline

            runner = EpisodeRunner(
                self._envs, batch, min(settings.video_frames, settings.episode_cap), Timers()
            )
            runner.play(policy, settings.seed, add_frame)

    def _video_path(self, env_steps: int) -> Path:
        return self._directory.videos / f"step-{env_steps:012d}.mp4"
