"""The body of a local `train`, which the primary replica of a Vertex AI job shares."""

from distributed.api.callbacks import is_in_hook
from distributed.api.training import UserHooks, run_directory, train_here
from distributed.binaries.common.train_flags import TrainFlags
from distributed.launchers.local.launch import LocalOptions
from distributed.process.departure import enforce_departure


def train_on_this_host(train: TrainFlags, options: LocalOptions) -> None:
    enforce_departure(is_stuck=is_in_hook)
    start = train.start()
    directory = run_directory(train.root.value, start)
    with train.outlets().opened(directory, resume=start.resume, force=start.force):
        result = train_here(directory, train.sources(), start, options, UserHooks())
    print(f"The run in {result.root_dir} is {result.state}, with a fitness of {result.fitness:g}.")
