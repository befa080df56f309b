"""Where a run's results go while it trains, besides its directory."""

import contextlib
import dataclasses
import os
from collections.abc import Iterator

from distributed.launchers.artifact_sync import copying_results
from distributed.reporting.prometheus import serving_metrics
from distributed.storage.directory import RunDirectory


@dataclasses.dataclass(frozen=True)
class ResultExporters:
    """The flags of the same names."""

    artifact_folder: str | os.PathLike[str] | None = None
    metrics_port: int | None = None
    metrics_listen: str = "loopback"

    @contextlib.contextmanager
    def opened(self, directory: RunDirectory, *, resume: bool, force: bool) -> Iterator[None]:
        """Serves and copies while the block lasts. Bad input is refused before it."""
        with contextlib.ExitStack() as stack:
            if self.metrics_port is not None:
                stack.enter_context(
                    serving_metrics(
                        lambda: directory.current().read_summary(),
                        self.metrics_port,
                        self.metrics_listen,
                    )
                )
            if self.artifact_folder:
                folder = os.fspath(self.artifact_folder)
                stack.enter_context(copying_results(directory, folder, resume=resume, force=force))
            yield
