"""What the processes of a Slurm job do: meet in the run directory, and go on after its limit."""

import contextlib
import logging
import os
import secrets
import signal
import socket
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path

from distributed.config import formats
from distributed.config.errors import Interrupted, RollcastError, RunOver
from distributed.launchers.cluster.pool import Primary
from distributed.launchers.local.children import as_flags
from distributed.process.shutdown import Signalled
from distributed.storage.atomic_files import read_json_if_any, write_atomically, write_json
from distributed.storage.atomic_folders import remove_path
from distributed.storage.directory import RunDirectory
from distributed.transport import tls
from distributed.transport.addresses import Address

TIME_SIGNAL = signal.SIGUSR1
_SCONTROL_S = 30.0
_log = logging.getLogger(__name__)


class Meeting:
    """A folder in the run directory that only its owner can read.

    While a learner trains, it says where the servers are, and holds the secret of their TLS.
    """

    def __init__(self, directory: RunDirectory) -> None:
        self._directory = directory
        self._folder = directory.root / ".slurm"
        self._notice = self._folder / "primary.json"
        self._secret = secrets.token_bytes(tls.SECRET_BYTES)
        self._is_ours = False

    def write_secret(self, folder: str | Path) -> str:
        """Makes `folder` a `--tls_dir` with the secret of this start."""
        write_atomically(Path(folder, tls.SECRET), self._secret)
        return str(folder)

    def open(self, ports: Sequence[int], shards: int, tls_dir: str | None, *, tls: bool) -> None:
        """Invites collectors. With `tls` and no `tls_dir` of the user's, they get the secret."""
        self._is_ours = True
        self._folder.mkdir(mode=0o700, exist_ok=True)
        if tls and not tls_dir:
            tls_dir = self.write_secret(self._folder)
        notice = {"host": socket.gethostname(), "ports": ports, "shards": shards}
        write_json(self._notice, formats.SLURM_NOTICE.stamped(notice | {"tls_dir": tls_dir}))

    def close(self) -> None:
        if self._is_ours:
            remove_path(self._folder)

    def primary(self) -> Primary | None:
        if not (notice := read_json_if_any(self._notice)):
            return None
        formats.SLURM_NOTICE.version_of(notice, self._notice)
        servers = [Address(notice["host"], port, "--root_dir") for port in notice["ports"]]
        flags = as_flags(gin_files=self._directory.config, tls_dir=notice["tls_dir"])
        return Primary(servers, notice["shards"], flags)

    def primary_until_over(self) -> Primary | None:
        """As `primary`, for a job that nothing else ends when the run does."""
        if not (primary := self.primary()) and self._directory.outcome():
            raise RunOver
        return primary


@contextlib.contextmanager
def requeued_at_time_limit(directory: RunDirectory) -> Iterator[None]:
    """Stops the run when Slurm warns of the job's time limit, and then requeues the job."""
    is_out_of_time = False

    def stop(*_: object) -> None:
        nonlocal is_out_of_time
        is_out_of_time = True
        os.kill(os.getpid(), signal.SIGTERM)

    signal.signal(TIME_SIGNAL, stop)
    steps_before = directory.read_summary().get("env_steps", 0)
    try:
        yield
    except (Interrupted, Signalled):
        if not is_out_of_time:
            raise
        if directory.read_summary().get("env_steps", 0) <= steps_before:
            raise RollcastError(
                "The job's time ran out before the run advanced, so it is not requeued. Raise "
                "--max_hours."
            ) from None
        _requeue()
        raise


def _requeue() -> None:
    _log.info("The job's time is nearly up. The run is saved, and the job is requeued.")
    command = ["scontrol", "requeue", os.getenv("SLURM_JOB_ID", "")]
    try:
        subprocess.run(command, stdin=subprocess.DEVNULL, timeout=_SCONTROL_S, check=True)
    except (OSError, subprocess.SubprocessError) as error:
        raise RollcastError(
            f"The run is saved, but the job was not requeued: {error} Submit its script again."
        ) from None
