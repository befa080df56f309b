"""Starts and watches every role of one run."""

from absl import flags

from distributed.binaries import shared_flags
from distributed.binaries.shell import run_binary
from distributed.launchers.local import LocalOptions
from distributed.launchers.training import UserHooks, run_directory, train_here
from distributed.roles.admission import Start

_CONFIG = shared_flags.ConfigFlags(shape=True)
_ROOT = shared_flags.RootFlag("The run directory; by default results/<run_id>.")
_LEARNER = shared_flags.LearnerFlags()
_DEADLINES = shared_flags.DeadlineFlags(when_done=False)
_MAX_RESTARTS = flags.DEFINE_integer(
    "max_restarts", LocalOptions.max_restarts, "Times in a row that a role is started again.", 0
)


def main() -> None:
    start, patience = Start(**_LEARNER.start()), _DEADLINES.patience()
    options = LocalOptions(
        **_LEARNER.devices(),
        server_timeout=patience.server_timeout_s,
        peer_timeout=patience.peer_timeout_s,
        max_restarts=_MAX_RESTARTS.value,
    )
    directory = run_directory(_ROOT.value, start)
    result = train_here(directory, _CONFIG.sources(), start, options, UserHooks())
    print(f"The run in {result.root_dir} is {result.state}, with a fitness of {result.fitness:g}.")


if __name__ == "__main__":
    run_binary(main)
