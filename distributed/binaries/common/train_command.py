"""The flags and the local body of `train`, which `deploy` and a Vertex AI replica share."""

from typing import Any

from distributed.api.callbacks import is_in_hook
from distributed.api.hooks import UserHooks
from distributed.api.training import run_directory, train_here
from distributed.binaries.common import flag_values, shared_flags
from distributed.config.settings.options import LaunchOptions, ResultExporters, Start
from distributed.launchers.artifact_sync import exporting
from distributed.process.shutdown import enforce_shutdown_deadline


class TrainFlags:
    def __init__(self) -> None:
        self.sources = shared_flags.ConfigFlags(shape=True).sources
        self.root = shared_flags.RootFlag(
            "The run directory; by default results/<run_id>.",
            "The run's name; by default its directory's, or else one from the date and time.",
        )
        self.exporters = flag_values.SectionFlags(ResultExporters).made
        self._start = flag_values.SectionFlags(Start)
        self._options = flag_values.SectionFlags(LaunchOptions)
        self._tls = shared_flags.TlsFlag()

    def start(self) -> Any:
        return self._start.made(run_id=self.root.run_id.value)

    def options(self) -> Any:
        return self._options.made(tls_dir=self._tls.value)


def train_on_this_host(train: TrainFlags, options: LaunchOptions) -> None:
    enforce_shutdown_deadline(is_stuck=is_in_hook)
    start = train.start()
    directory = run_directory(train.root.value, start)
    with exporting(train.exporters(), directory, start):
        result = train_here(directory, train.sources(), start, options, UserHooks())
    print(f"The run in {result.root_dir} is {result.state}, with a fitness of {result.fitness:g}.")
