"""Keeps the best model: its export in best_model/, its checkpoint and its videos."""

import functools
import logging
import math
import statistics
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from distributed.collection.exported import ABOUT_FILE, FACTS_BY_POLICY, GREEDY, LONGEST_EPISODE
from distributed.config.errors import RollcastError, SettingsError
from distributed.config.settings.shared import Evaluation
from distributed.coordination.messages import Snapshot
from distributed.envs.opening import GuardedEnvs
from distributed.envs.spec.fields import Observation
from distributed.policy.export.team import RunExporter
from distributed.reporting.plots.video import DEFAULT_FPS, VideoWriter
from distributed.reporting.records.counters import Timers
from distributed.roles.evaluator.episodes import EpisodeRunner, Players
from distributed.storage.atomic_files import read_json_if_any
from distributed.storage.atomic_folders import remove_path, whole_folder
from distributed.storage.checkpoints import save_checkpoint, write_files
from distributed.storage.directory import RunDirectory
from distributed.transport.items import Vector

_log = logging.getLogger(__name__)


def best_return(directory: RunDirectory) -> float | None:
    """Returns the score of the model in best_model/, if there is one."""
    return _about_best(directory).get("eval_return")


def _about_best(directory: RunDirectory) -> dict[str, Any]:
    return read_json_if_any(whole_folder(directory.best_model) / ABOUT_FILE)


class Standing(NamedTuple):
    """The best policy's score on the episodes that choose it, and what its export records."""

    selection_value: float
    facts: dict[str, Any]


def facts_of(by_side: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
    """Returns what an export records, given that of each side, or of all as one under ""."""
    if "" in by_side:
        return dict(by_side[""])
    together: dict[str, Any] = {
        "env_steps": max,
        "eval_return": statistics.fmean,
        GREEDY: all,
        LONGEST_EPISODE: max,
    }
    first = next(iter(by_side.values()))
    facts = {
        key: join([each[key] for each in by_side.values()])
        for key, join in together.items()
        if key in first
    }
    return facts | {FACTS_BY_POLICY: dict(by_side)}


class BestModel:
    """Keeps best_model/, for one process at a time. `check` ends its work by raising.

    `players` makes what plays with some weights, greedily or not.

    Attributes:
        standings: Of each side that is chosen on its own, or of all policies together under "".
    """

    def __init__(
        self,
        settings: Evaluation,
        exporter: RunExporter,
        players: Callable[[Vector, bool], Players],
        directory: RunDirectory,
        envs: GuardedEnvs,
        check: Callable[[], None],
        env_index: int,
    ) -> None:
        self._settings, self._exporter, self._directory = settings, exporter, directory
        self._envs, self._check, self._env_index = envs, check, env_index
        self._players = players
        self.standings: dict[str, Standing] = {}
        self._best: Snapshot | None = None
        self._can_record = settings.video
        self._last_video_at = time.monotonic()

    @property
    def weights(self) -> Vector:
        assert self._best is not None
        return self._best.weights

    @property
    def value(self) -> float:
        """Its reported score."""
        return statistics.fmean(each.facts["eval_return"] for each in self.standings.values())

    def selection_value(self, side: str) -> float:
        return self.standings[side].selection_value if side in self.standings else -math.inf

    def recorded_steps(self, side: str) -> int:
        """Returns the step from which best_model/ has this side."""
        about = _about_best(self._directory)
        return int(about.get(FACTS_BY_POLICY, {}).get(side, about)["env_steps"])

    @property
    def is_video_due(self) -> bool:
        return time.monotonic() - self._last_video_at >= self._settings.video_interval_s

    def inherited(self, current: Snapshot) -> Snapshot | None:
        """Returns the model in best_model/, with the opponents of `current`, to be scored again.

        That is any that another process chose, or that was chosen before the learner's last start:
        the settings, the environment's code or the opponents may have changed since.
        """
        env_steps = _about_best(self._directory).get("env_steps")
        best = self._best
        if best and (best.generation, best.env_steps) == (current.generation, env_steps):
            return None
        self._best = None
        self.standings = {}
        if env_steps is None:
            return None
        try:
            weights = self._exporter.weights_of(whole_folder(self._directory.best_model))
        except SettingsError as error:
            _log.warning("best_model/ is replaced. %s", error)
            return None
        return current._replace(env_steps=env_steps, weights=weights, checkpoint={})

    def is_recorded_as(self, facts: Mapping[str, Any]) -> bool:
        """Whether best_model/policy.json has these facts already."""
        return facts.items() <= _about_best(self._directory).items()

    def replace(
        self, snapshot: Snapshot, facts: Mapping[str, Any], observations: Observation
    ) -> None:
        """Exports the snapshot. Its checkpoint is saved first, so that none is ever without."""
        parent = self._directory.best_checkpoints
        saved = None
        if snapshot.checkpoint:
            write = functools.partial(write_files, snapshot.checkpoint)
            saved = save_checkpoint(parent, snapshot.env_steps, write, {})
        self._exporter.export(self._directory.best_model, snapshot.weights, facts, observations)
        self._video_path(snapshot.env_steps).unlink(missing_ok=True)  # From before a resume.
        if saved:
            for folder in set(parent.glob("step-*")) - {saved}:
                remove_path(folder)

    def adopt(self, snapshot: Snapshot, standings: dict[str, Standing]) -> None:
        """Notes that best_model/ holds this snapshot."""
        self._best = snapshot._replace(checkpoint={})
        self.standings = standings

    def record_video(self) -> None:
        """Records best_model/ if it has no video yet."""
        assert self._best is not None
        path = self._video_path(self._best.env_steps)
        if not self._can_record or path.exists():
            return
        greedy = _about_best(self._directory).get(GREEDY, True)
        try:
            self._record(self._players(self._best.weights, greedy), path)
        except RollcastError as error:
            self._check()  # If this is what raised, the work is over and the video is not at fault.
            self._can_record = False
            _log.warning("No videos are recorded. %s", error)
        self._last_video_at = time.monotonic()

    def _record(self, policy: Players, path: Path) -> None:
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

            cap = min(settings.video_frames, settings.episode_cap or settings.video_frames)
            runner = EpisodeRunner(self._envs, batch, cap, Timers())
            runner.play(policy, settings.seed, add_frame)

    def _video_path(self, env_steps: int) -> Path:
        return self._directory.videos / f"step-{env_steps:012d}.mp4"
