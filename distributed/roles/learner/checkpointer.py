"""When the learner saves a checkpoint, and how it can even in the middle of a long update."""

import contextlib
import logging
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path

import tensorflow as tf

from distributed.algorithms.datasets import Dataset, Delivery
from distributed.algorithms.team import Team
from distributed.config.settings.shared import Run
from distributed.coordination.lease import DirectoryLease
from distributed.process.launcher_link import launcher
from distributed.reporting.records.counters import Every
from distributed.roles.learner.claim import DraftLease, is_draft
from distributed.roles.learner.metrics import RunMetrics
from distributed.roles.learner.opponent_pool import OpponentPool
from distributed.storage.checkpoints import prune_checkpoints, save_checkpoint, write_files

_LONG_UPDATE_S = 2.0
_log = logging.getLogger(__name__)


class Checkpointer:
    """Saves checkpoints when they are due, and when the run ends.

    The variables are unfit to save during an update, so a long one starts with a backup.
    """

    def __init__(
        self,
        settings: Run,
        disk_lease: DirectoryLease,
        team: Team,
        dataset: Dataset,
        metrics: RunMetrics,
        pool: OpponentPool,
    ) -> None:
        self._settings, self._disk_lease = settings, disk_lease
        self._team, self._dataset, self._metrics, self._pool = team, dataset, metrics, pool
        counters = self._counters = metrics.counters
        self._due = Every(settings.save_freq, counters.env_steps)
        self._saved_at = time.monotonic()
        self._saved_version = counters.version
        self._lock = threading.RLock()
        self._in_update: Delivery | None = None
        self._update_began = self._update_s = 0.0
        self._backup: dict[str, bytes] = {}
        self._last_saved: Path | None = None

    @property
    def waiting_steps(self) -> int:
        """The steps that have been received, and do not count as anything else yet."""
        delivery = self._in_update or Delivery()
        messages = (*delivery.trained, *delivery.stale)
        return self._dataset.waiting_steps + sum(message.steps for message in messages)

    def before_update(self, delivery: Delivery) -> None:
        is_needed = self._update_s > _LONG_UPDATE_S and self._has_progress()
        backup = self.copy_variables() if is_needed else {}
        with self._lock:
            self._in_update = delivery
            self._backup = backup
            self._update_began = time.monotonic()

    @contextlib.contextmanager
    def after_update(self) -> Iterator[None]:
        """Ends a finite update, and keeps saves out while the block records its metrics."""
        with self._lock:
            self._in_update = None
            self._update_s = time.monotonic() - self._update_began
            yield

    def abandon_update(self) -> bool:
        """Whether an update is running. If so it never counts, and this thread alone may save."""
        self._lock.acquire()
        if self._in_update is None:
            self._lock.release()
            return False
        return True

    def save_if_due(self) -> None:
        overdue = time.monotonic() - self._saved_at > self._settings.save_interval_s
        if self._due.due(self._counters.env_steps) or overdue:
            self.save()
            self.replace_old_run()

    def replace_old_run(self) -> None:
        """Saves a run that was given `--force`, and puts it in the old one's place.

        No save on the way out of a failure or a signal does so.
        """
        if isinstance(self._disk_lease, DraftLease) and is_draft(self._disk_lease):
            with self._lock:
                self.save_progress()
                self._disk_lease.promote()
                if self._last_saved:
                    self._announce(self._folder / self._last_saved.name)

    def save_progress(self) -> None:
        """Saves the last complete update, unless it is saved already or has been overwritten."""
        if self._has_progress() and (self._in_update is None or self._backup):
            self.save()

    def save(self) -> None:
        counters = self._counters
        with self._lock:
            self._disk_lease.confirm()
            self._metrics.flush()
            counters.task_starts = self._disk_lease.lease.state.task_starts
            state = self._metrics.state(self.waiting_steps) | {"dataset": self._dataset.save()}
            saved = save_checkpoint(self._folder, counters.env_steps, self._write, state)
            self._dataset.commit()
            self._disk_lease.confirm()  # After a freeze, pruning would harm a successor.
            prune_checkpoints(self._folder, saved, self._settings.keep_checkpoints)
            self._saved_at = time.monotonic()
            self._saved_version = counters.version
            self._last_saved = saved
        if not is_draft(self._disk_lease):
            self._announce(saved)

    @property
    def _folder(self) -> Path:
        return self._disk_lease.directory.checkpoints

    def _announce(self, saved: Path) -> None:
        _log.info("Saved %s.", saved)
        launcher().tell("checkpoint", env_steps=self._counters.env_steps, path=str(saved))

    def _has_progress(self) -> bool:
        return self._saved_version != self._counters.version

    def copy_variables(self) -> dict[str, bytes]:
        """Returns the files of a checkpoint, by what follows their prefix."""
        try:
            with tempfile.TemporaryDirectory(prefix="rollcast-") as folder:
                self._team.save(f"{folder}/_")
                return {path.name[1:]: path.read_bytes() for path in Path(folder).iterdir()}
        except (OSError, tf.errors.OpError) as error:
            _log.warning("The variables cannot be copied through the temporary folder: %s", error)
            return {}

    def _write(self, prefix: str) -> None:
        if self._in_update:
            write_files(self._backup, prefix)
        else:
            self._team.save(prefix)
        self._pool.save(prefix)
