"""Reports a run to Weights & Biases, whose own process, wandb-core, talks to the server."""

import contextlib
import glob
import importlib.util
import itertools
import os
import re
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from distributed.config.errors import RollcastError, SettingsError, missing_extra
from distributed.config.settings.shared import Tracking
from distributed.reporting.trackers.tracker import Point, Tracker, import_client
from distributed.storage.atomic_files import read_json_if_any, write_json
from distributed.storage.own_files import exported_files

_LONGEST_TAG = 64
_X_AXIS = "env_steps"
# Scores come late, so the last of them and the last row of training are at different steps.
_LAST_SCORE, _LAST_ROW = "rollcast/last_eval_step", "rollcast/last_train_step"
_OPEN_S = 20.0
_EXIT_CODES = {"finished": 0, "pruned": 0, "failed": 1, "interrupted": 255}
# Only what Rollcast reports is sent: nothing about the machine, the code or the console.
_SETTINGS = {
    "console": "off",
    "silent": True,
    "disable_git": True,
    "save_code": False,
    "label_disable": True,
    "sagemaker_disable": True,
    "x_disable_machine_info": True,
    "x_disable_meta": True,
    "x_disable_stats": True,
    "x_save_requirements": False,
}


def check_wandb(tracking: Tracking) -> None:
    """Raises `SettingsError` if these settings cannot work. Contacts no server."""
    project = tracking.wandb_project
    if not project:
        return
    # A folder named wandb, which the library leaves wherever it is used, has no origin.
    if not getattr(importlib.util.find_spec("wandb"), "origin", None):
        raise missing_extra("Tracking.wandb_project", "wandb")
    if not (project.strip() and re.fullmatch(r"[^/\\#?%:]{1,128}", project)):
        raise SettingsError(
            "Tracking.wandb_project must be a name of at most 128 characters, without any of "
            f"/ \\ # ? % :, not {project!r:.200}. A team's name goes in Tracking.wandb_entity."
        )
    for tag in tracking.wandb_tags:
        if not 1 <= len(tag) <= _LONGEST_TAG:
            raise SettingsError(
                f"Each of Tracking.wandb_tags needs 1 to {_LONGEST_TAG} characters, "
                f"unlike {tag!r:.200}."
            )


def wandb_tracker(
    tracking: Tracking, root_dir: Path, *, key: str, name: str, parameters: Mapping[str, Any]
) -> Tracker:
    import_wandb()  # In the thread, this would compete with training for the interpreter.
    config = {label: _config_value(value) for label, value in parameters.items()}
    return Tracker(
        "wandb",
        "Weights & Biases",
        lambda: WandbRun(tracking, root_dir, key=key, name=name, config=config),
    )


def _config_value(value: Any) -> Any:
    """Numbers stay numbers, so that W&B can sort and plot by them."""
    is_plain = value is None or isinstance(value, int | float)
    return value if is_plain else str(value)


def import_wandb() -> Any:
    # These are left by a program that uses wandb itself, and has started this run.
    for name in ("WANDB_SERVICE", "WANDB_SWEEP_ID"):
        os.environ.pop(name, None)
    # The import already sets up Sentry.
    environ = {"WANDB_ERROR_REPORTING": "false", "WANDB_SILENT": "true"}
    return import_client("wandb", "Tracking.wandb_project", environ)


class WandbRun:
    """Continues the run whose id is `key`, or creates it. Waits up to 20 s for the server."""

    def __init__(
        self, tracking: Tracking, root_dir: Path, *, key: str, name: str, config: Mapping[str, Any]
    ) -> None:
        self._wandb = wandb = import_wandb()
        mode = "offline" if tracking.wandb_offline else os.environ.get("WANDB_MODE") or "online"
        if mode == "online" and not _has_credentials(wandb):  # It would ask on the terminal.
            raise RollcastError("there is no API key. Set WANDB_API_KEY.")
        self._stop_core()  # One that an earlier try has left would refuse this id.
        try:
            self._run = run = wandb.init(
                project=tracking.wandb_project,
                entity=tracking.wandb_entity,
                group=tracking.wandb_group,
                tags=tracking.wandb_tags or None,
                id=key,
                name=name,
                dir=root_dir,
                mode=mode,
                resume="allow",
                reinit="create_new",
                settings=wandb.Settings(init_timeout=_OPEN_S, **_SETTINGS),
            )
        except wandb.Error as error:
            is_late = "timed out" in str(error)  # Its advice names a setting that users lack here.
            cause = f"its server did not take the run in {_OPEN_S:g} s." if is_late else str(error)
            raise RollcastError(cause) from error
        run.config.update(config, allow_val_change=True)
        # W&B's own step can only rise, so the steps are a metric that the others are drawn over.
        for hidden in (_X_AXIS, _LAST_SCORE, _LAST_ROW):
            run.define_metric(hidden, hidden=True)
        run.define_metric("*", step_metric=_X_AXIS)
        # Offline there is no server to say what the run already has.
        self._record = root_dir / "wandb" / f"{key}.json" if run.offline else None
        known = read_json_if_any(self._record) if self._record else run.summary
        self._had = {mark: known.get(mark, -1) for mark in (_LAST_SCORE, _LAST_ROW)}
        self._last = dict(self._had)

    def log(self, points: Sequence[Point]) -> None:
        """Sends the points beyond the steps that the run had, since W&B forgets none."""
        for (step, mark), row in itertools.groupby(points, lambda p: (p.step, _mark_of(p.name))):
            if step > self._had[mark]:
                self._last[mark] = max(step, self._last[mark])
                values = {point.name: point.value for point in row}
                self._run.log(values | {_X_AXIS: step, mark: self._last[mark]})

    def end(self, state: str, artifacts: Sequence[Path]) -> None:
        try:
            for path in filter(Path.exists, artifacts):
                self._attach(path)
        finally:
            self._run.summary["rollcast/state"] = state
            self._run.finish(_EXIT_CODES[state])
            if self._record:  # Not sooner: a kill loses what wandb-core has buffered.
                write_json(self._record, self._last)
            self._stop_core()

    def _stop_core(self) -> None:
        with contextlib.suppress(SystemExit):  # That is how wandb reports a crash of it.
            self._wandb.teardown()

    def _attach(self, path: Path) -> None:
        """Attaches a copy, as an offline run may be synced after a resume replaced the file."""
        files = [path / name for name in exported_files(path)] if path.is_dir() else [path]
        for file in files:
            copy = Path(self._run.dir, file.relative_to(path.parent))
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, copy)
            self._run.save(glob.escape(str(copy)), glob.escape(self._run.dir), policy="end")


def _has_credentials(wandb: Any) -> bool:
    return bool(os.environ.get("WANDB_IDENTITY_TOKEN_FILE") or wandb.api.api_key)


def _mark_of(name: str) -> str:
    return _LAST_SCORE if name.startswith("eval/") else _LAST_ROW
