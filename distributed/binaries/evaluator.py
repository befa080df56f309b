"""Scores snapshots of the policy, and keeps the best in the run directory."""

from distributed.binaries.common import flag_values, shared_flags
from distributed.binaries.common.entry_point import run_binary
from distributed.binaries.common.role_setup import checked_env
from distributed.config.gin.loading import load_config
from distributed.config.settings.options import Timeouts
from distributed.process.shutdown import enforce_shutdown_deadline
from distributed.process.startup import prepare_tensorflow
from distributed.roles.learner.checks.env import with_own_workers

_CONFIG = shared_flags.ConfigFlags()
_ROOT = shared_flags.RootFlag(for_tests=True)
_VARIABLES = shared_flags.variable_address_flag(shared_flags.TlsFlag())
_TIMEOUTS = flag_values.SectionFlags(Timeouts)


def main() -> None:
    enforce_shutdown_deadline()
    config = load_config(_CONFIG.sources())
    directory = _ROOT.directory()
    address = _VARIABLES.address()
    report = checked_env(config, measures_horizon=False)
    if report.shares_state:
        config = with_own_workers(config)
    prepare_tensorflow()
    from distributed.roles.evaluator.loop import run_evaluator

    run_evaluator(config, report.spec, directory, address, _TIMEOUTS.made())


if __name__ == "__main__":
    run_binary(main)
