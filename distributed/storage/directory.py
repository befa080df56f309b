"""The run directory: its paths, its markers, and who may write there."""

import os
import time
from pathlib import Path
from typing import Any, Literal, Self

from distributed.config import formats
from distributed.config.credentials import hide_credentials
from distributed.config.errors import SettingsError, option
from distributed.config.user_code import absolute_path
from distributed.storage import atomic_files
from distributed.storage import atomic_folders as drafts
from distributed.storage.atomic_folders import remove_path
from distributed.storage.leases import LEASE_S, LIVE_STATES, LeaseRenewed, is_gone, wait_out_lease
from distributed.storage.own_files import in_the_way, is_run, own_files, remove_own_files

Outcome = Literal["finished", "pruned", "failed"]
OUTCOMES: tuple[Outcome, ...] = ("finished", "pruned", "failed")
_RESERVED_BYTES = 256_000
CLONED_FROM = "demonstrations"
"""A key of run.json, present if `pretrain` wrote the run."""


class RunDirectory:
    def __init__(self, root: str | os.PathLike[str]) -> None:
        if "://" in os.fspath(root):
            raise SettingsError(
                f"{option('root_dir')} must be a path. Mount a bucket, and give its folder."
            )
        self.root = absolute_path(root)
        self.config = self.root / "config.gin"
        self.operative_config = self.root / "operative.gin"
        self.description = self.root / "run.json"
        self.summary = self.root / "summary.json"
        self.pretrain_report = self.root / "pretrain.json"
        self.tasks = self.root / "tasks.json"
        self.ratings = self.root / "ratings.json"
        self.changes = self.root / "changes.json"
        self.lease = self.root / "lease.json"
        self.monitor = self.root / "monitor.csv"
        self.eval_monitor = self.root / "eval_monitor.csv"
        self.checkpoints = self.root / "checkpoints"
        self.best_checkpoints = self.checkpoints / "best"
        self.replay = self.checkpoints / "replay"
        self.policy = self.root / "policy"
        self.best_model = self.root / "best_model"
        self.videos = self.root / "videos"
        self.fitness = self.root / "train_fitness.txt"
        self.logs = self.root / "logs"
        self._reserve = self.root / f".reserve{atomic_files.PARTIAL_SUFFIX}"
        self._draft: RunDirectory | None = None
        self._silent_learner: dict[str, Any] | None = None

    @classmethod
    def named(cls, run_id: str) -> Self:
        """Returns results/<run_id>."""
        if "/" in run_id or not run_id.strip("."):
            raise SettingsError(f"{option('run_id')} names one folder, which {run_id!r} cannot.")
        return cls(f"results/{run_id}")

    def described(self) -> dict[str, Any]:
        """Returns run.json, or raises `SettingsError` if this release cannot open the run."""
        if not self.description.exists():
            raise SettingsError(f"{self.root} holds no Rollcast run: it has no run.json.")
        description = atomic_files.read_json(self.description)
        formats.RUN.version_of(description, self.description)
        return description

    def change_request(self, request_id: str) -> Path:
        """Returns the file in which `rollcast set` leaves a request for the learner."""
        return self.root / f"change-{request_id}.request"

    def change_requests(self) -> list[Path]:
        return sorted(self.root.glob(self.change_request("[0-9a-f]" * 32).name))

    def uid(self) -> str | None:
        """Returns the identity of the run here, if run.json gives one."""
        return atomic_files.read_json_if_any(self.description).get("uid")

    def check_usable(self, *, resume: bool, force: bool, can_resume: bool = True) -> None:
        """Refuses a directory that is used, unwritable, or held by a live learner."""
        self.check_start("run", resume=resume, force=force)
        self.finish_promotion()
        if theirs := self._users_files():
            raise SettingsError(
                f"A run would overwrite {self.root / theirs[0]}, which Rollcast did not write. "
                f"Rename that file, or use another {option('root_dir')}."
            )
        if self.holds_a_run() and not (resume or force):
            going_on = f"{option('resume', True)} to go on with it, " if can_resume else ""
            raise SettingsError(
                f"{self.root} already holds a run. Give {going_on}"
                f"{option('force', True)} to start over, or another {option('root_dir')}."
            )
        if self._has_live_learner() or self._has_live_draft():
            raise SettingsError(
                f"Another learner is training in {self.root}. Stop it, or use another "
                f"{option('root_dir')}."
            )

    def check_start(self, kind: str, *, resume: bool, force: bool) -> None:
        """Refuses a run or a sweep that cannot be written here, or is to be kept and removed."""
        if resume and force:
            raise SettingsError(
                f"{option('resume', True)} keeps the {kind} and {option('force', True)} removes "
                "it. Give only one."
            )
        if nearest := atomic_files.unwritable_part(self.root):
            raise SettingsError(f"Cannot write to {self.root}: {nearest} is no writable folder.")

    def finish_promotion(self) -> None:
        """Completes a `promote_draft` whose process was killed."""
        if drafts.is_promoting(self.root) and not self._has_live_draft():
            drafts.finish_promotion(self.root, self.clear)

    def holds_a_run(self) -> bool:
        return is_run(own_files(self.root))

    def clear(self) -> None:
        """Removes what Rollcast wrote here, and nothing else."""
        remove_own_files(self.root, spared={self.config.name} & set(self._users_files()))

    def draft(self) -> "RunDirectory":
        """Returns where a run that is to replace this one is written at first."""
        return RunDirectory(self.root / drafts.DRAFT)

    def new_draft(self) -> "RunDirectory":
        """Returns `draft`, empty."""
        draft = self.draft()
        remove_path(draft.root)
        draft.root.mkdir(parents=True)
        return draft

    def promote_draft(self) -> None:
        """Replaces the run here with that of `draft`. After a kill, the next start finishes it."""
        drafts.promote_draft(self.root, self.clear)

    def current(self) -> "RunDirectory":
        """Returns `draft` while a learner is training there, and otherwise this directory."""
        draft = self.draft()
        summary = draft.read_summary()
        if summary.get("state") not in LIVE_STATES:
            return self
        learner = summary.get("learner", {})
        is_silent = time.time() - learner.get("heartbeat", 0) > LEASE_S
        return self if is_silent or is_gone(learner) else draft

    def outcome(self) -> Outcome | None:
        return next((name for name in OUTCOMES if (self.root / name).exists()), None)

    def mark(self, outcome: Outcome | None, cause: str = "") -> None:
        """Leaves this marker and no other."""
        for name in OUTCOMES:
            (self.root / name).unlink(missing_ok=True)
        self._reserve.unlink(missing_ok=True)
        if outcome:
            try:
                atomic_files.write_atomically(
                    self.root / outcome, cause and hide_credentials(cause) + "\n"
                )
            except OSError:
                (self.root / outcome).touch()  # An empty file needs no space.

    def reserve_space(self) -> None:
        """Holds enough to record a failure once the disk is full. `mark` releases it."""
        self._reserve.write_bytes(os.urandom(_RESERVED_BYTES))

    def read_summary(self) -> dict[str, Any]:
        """Returns summary.json, or nothing if there is none to read."""
        return atomic_files.read_json_if_any(self.summary)

    def read_lease(self) -> dict[str, Any]:
        """Returns the `learner` that last held the directory and its `state`, or nothing."""
        try:
            lease = atomic_files.read_json(self.lease)
        except SettingsError:
            return self.read_summary()  # Where the first release kept both.
        formats.LEASE.version_of(lease, self.lease)
        return lease

    def write_lease(self, state: str, learner: dict[str, Any]) -> None:
        atomic_files.write_json(
            self.lease, formats.LEASE.stamped({"state": state, "learner": learner})
        )

    def update_summary(self, **changes: Any) -> None:
        """Changes summary.json, if there is one, for a learner that is not there to do so."""
        if summary := self.read_summary():
            atomic_files.write_json(self.summary, summary | changes)

    def _users_files(self) -> list[str]:
        return in_the_way(own_files(self.root), lambda name: (self.root / name).read_bytes())

    def _has_live_draft(self) -> bool:
        self._draft = self._draft or self.draft()  # It remembers a lease that it has waited out.
        return self._draft._has_live_learner()

    def _has_live_learner(self) -> bool:
        """Waits out the lease, unless the learner that held it is known to be gone."""

        def is_held(lease: dict[str, Any]) -> bool:
            is_live = lease.get("state") in LIVE_STATES and not is_gone(lease.get("learner", {}))
            return is_live and lease.get("learner", {}) != self._silent_learner

        try:
            last = wait_out_lease(self.read_lease(), self.read_lease, is_held, LEASE_S)
        except LeaseRenewed:
            return True
        self._silent_learner = last.get("learner", {})
        return False
