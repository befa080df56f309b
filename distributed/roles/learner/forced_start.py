"""Lets a learner that was given `--force` leave the old run alone until it has saved a new one."""

import os
from pathlib import Path

from distributed.coordination.lease import DirectoryLease, Lease, generation_in
from distributed.process.launcher_link import launcher
from distributed.storage.directory import RunDirectory


class DraftLease(DirectoryLease):
    """A lease whose `directory` is the draft inside `target`, until `promote` makes it `target`.

    Attributes:
        records: Leads to `directory` before and after, for writers that hold on to their paths.
    """

    def __init__(self, lease: Lease, target: RunDirectory) -> None:
        super().__init__(lease, target.draft())
        self.target = target
        self._descriptor = os.open(self.directory.root, os.O_RDONLY | os.O_DIRECTORY)
        self.records = RunDirectory(Path("/proc/self/fd", str(self._descriptor)))

    def confirm(self) -> None:
        self.lease.observe(generation_in(self.target))
        super().confirm()

    def promote(self) -> None:
        """Replaces the old run. Nothing else of this process may write meanwhile."""
        with self._lock:
            self.confirm()
            self.target.promote_draft()
            self.directory = self.target
            opened = os.open(self.target.root, os.O_RDONLY | os.O_DIRECTORY)
            os.dup2(opened, self._descriptor, inheritable=False)
            os.close(opened)
        launcher().tell("claimed")


def is_draft(on_disk: DirectoryLease) -> bool:
    """Whether the run directory still holds the run that this one is to replace."""
    return isinstance(on_disk, DraftLease) and on_disk.directory is not on_disk.target


def old_run_note(draft: RunDirectory) -> str:
    """Says what is where, after a forced run has ended without replacing the old one."""
    return f"The earlier run is kept as it was. What this one has written is in {draft.root}."
