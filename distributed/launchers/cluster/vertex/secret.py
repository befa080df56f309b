"""Shares the secret of a job's certificates through its bucket, since its arguments are public."""

import contextlib
import io
import secrets
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from distributed.config.errors import DeadlineError
from distributed.launchers.buckets.stores import BucketPath, open_store, retried_at_start
from distributed.transport import tls

_NAME = "tls.secret"
_POLL_S = 1.0


@contextlib.contextmanager
def tls_dir_from_bucket(root: BucketPath, wait_s: float | None = None) -> Iterator[str]:
    """Yields a `--tls_dir` with the run's secret, which outlasts restarts.

    The replica that has the run's lease makes the secret. Others wait `wait_s` for that.
    """
    place = f"--root_dir={root.url}"
    store = retried_at_start(lambda: open_store(root.url, "--root_dir"), place)
    deadline = time.monotonic() + (wait_s or 0)
    new = secrets.token_bytes(tls.SECRET_BYTES)
    while not (secret := retried_at_start(lambda: store.read_if_there(_NAME), place)):
        if wait_s is None:
            retried_at_start(lambda: store.write(_NAME, io.BytesIO(new), len(new)), place)
        elif time.monotonic() < deadline:
            time.sleep(_POLL_S)
        else:
            raise DeadlineError(
                f"The primary replica has not written {root.url}/{_NAME} in {wait_s:g} s. See "
                "its log, or raise --primary_timeout."
            )
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, tls.SECRET).write_bytes(secret)
        yield folder
