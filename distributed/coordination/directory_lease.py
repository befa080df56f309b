"""Keeps the learner's lease on the run directory, and summary.json, on disk."""

import logging
import threading
from collections.abc import Callable
from typing import Any

from distributed.coordination.lease import Lease
from distributed.storage.atomic_files import write_json
from distributed.storage.directory import RunDirectory

_log = logging.getLogger(__name__)


def generation_in(directory: RunDirectory) -> str:
    """Returns the generation that last held the directory, or "" if none has."""
    return str(directory.read_lease().get("learner", {}).get("generation", ""))


class DirectoryLease:
    """Every method waits for the disk, so the heartbeat to the servers calls none."""

    def __init__(self, lease: Lease, directory: RunDirectory) -> None:
        self.lease, self.directory = lease, directory
        self._lock = threading.Lock()
        self._cannot_write = False

    def acquire(self) -> None:
        """Lets an earlier learner, should it wake now, see that it has lost the directory."""
        learner = self.lease.state.described_learner()
        self.directory.write_lease("starting", learner)
        self.directory.update_summary(state="starting", learner=learner, roles=[])

    def confirm(self) -> None:
        """Raises `Superseded` if another learner has the directory. Call it before each write."""
        self.lease.observe(generation_in(self.directory))
        self.lease.check()

    def renew(self, summary: Callable[[], dict[str, Any]]) -> None:
        """Writes both files. A full disk is only a warning here."""
        with self._lock:
            self.confirm()
            state = self.lease.state
            try:
                self.directory.write_lease(state.state, state.described_learner())
                write_json(self.directory.summary, summary())
            except OSError as error:
                if not self._cannot_write:
                    _log.warning("Cannot write lease.json and summary.json: %s", error)
                self._cannot_write = True
            else:
                self._cannot_write = False
