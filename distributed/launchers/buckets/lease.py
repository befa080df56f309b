"""Keeps a second job out of a run's folder in a bucket, through a lease that is stored there."""

import contextlib
import functools
import io
import json
import logging
import threading
import uuid
from collections.abc import Callable, Iterator
from typing import Any

from distributed.config.errors import SettingsError, option
from distributed.launchers.buckets.stores import StorageRefusal, Store, retried_at_start
from distributed.process.threads import start_thread
from distributed.storage.leases import LIVE_STATES, LeaseRenewed, wait_out_lease

LEASE_FILE = "job.json"
# A job that writes through a bucket's mount renews only its learner's lease, in one of these.
_LEARNER_FILES = ("lease.json", "summary.json")
_RENEW_S = 15.0
_EXPIRY_S = 45.0
_log = logging.getLogger(__name__)


class BucketLease:
    """A job's lease on a folder in a bucket. `place` names that in messages."""

    def __init__(self, store: Store, place: str) -> None:
        self._store, self._place = store, place
        self._holder = uuid.uuid4().hex
        self._beat = 0
        self._is_lost = False

    @contextlib.contextmanager
    def held(self, on_lost: Callable[[], None]) -> Iterator[None]:
        """Renews on a thread of its own, which calls `on_lost` if another job takes over.

        Raises:
            SettingsError: Before the block: another job is live, or the store cannot be written.
        """
        self._wait_for_expiry()
        # Replacing an object needs the right to delete one, so that is tried too.
        retried_at_start(lambda: self._store.remove(LEASE_FILE), self._place)
        retried_at_start(lambda: self._write("running"), self._place)
        ended = threading.Event()
        thread = start_thread("bucket-lease", self._renew, ended, on_lost)
        try:
            yield
        finally:
            ended.set()
            thread.join()  # Each of its requests has a deadline.
            with contextlib.suppress(OSError):  # Then the next job waits for it to expire.
                self.confirm()
                self._write("ended")

    def confirm(self) -> None:
        """Raises `OSError` unless the lease is known to be this job's still."""
        if self._is_lost or self._read(LEASE_FILE).get("holder", self._holder) != self._holder:
            self._is_lost = True
            raise StorageRefusal("another job has taken over the run")

    def _wait_for_expiry(self) -> None:
        read = functools.partial(retried_at_start, self._last_lease, self._place)
        first = read()
        if first.get("state") in LIVE_STATES:
            _log.warning("Waiting up to %g s for the last job's lease on the run.", _EXPIRY_S)
        try:
            wait_out_lease(first, read, lambda lease: lease.get("state") in LIVE_STATES, _EXPIRY_S)
        except LeaseRenewed:
            raise SettingsError(
                f"Another job is training in {self._place}. Cancel it, or use another "
                f"{option('run_id')}."
            ) from None

    def _last_lease(self) -> dict[str, Any]:
        return next(filter(None, map(self._read, (LEASE_FILE, *_LEARNER_FILES))), {})

    def _renew(self, ended: threading.Event, on_lost: Callable[[], None]) -> None:
        while not ended.wait(_RENEW_S):
            with contextlib.suppress(OSError):  # The next copy reports an outage.
                self.confirm()
                self._write("running")
            if self._is_lost:
                _log.error("Another job has taken over %s, so this one stops.", self._place)
                on_lost()
                return

    def _read(self, name: str) -> dict[str, Any]:
        try:
            lease = json.loads(self._store.read_if_there(name) or b"{}")
        except ValueError:
            return {}
        return lease if isinstance(lease, dict) else {}

    def _write(self, state: str) -> None:
        self._beat += 1
        content = json.dumps({"state": state, "holder": self._holder, "beat": self._beat}).encode()
        self._store.write(LEASE_FILE, io.BytesIO(content), len(content))
