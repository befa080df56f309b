"""Trains the policy, and writes the run directory."""

import time

from absl import logging

from distributed.api.hooks import RunHooks, UserHooks
from distributed.binaries.common import flag_values, shared_flags
from distributed.binaries.common.entry_point import run_binary
from distributed.binaries.common.role_setup import checked_env
from distributed.config.gin.gin_state import apply_user_gin
from distributed.config.settings.config import Config
from distributed.config.settings.options import Devices, ResultExporters, Start, Timeouts
from distributed.launchers.buckets.sync import exporting
from distributed.process.deadlines import Watchdog
from distributed.process.launcher_link import launcher
from distributed.process.shutdown import enforce_shutdown_deadline
from distributed.process.startup import prepare_tensorflow
from distributed.roles.learner.checks.launch import check_run, load_run_config
from distributed.storage.directory import RunDirectory
from distributed.transport.addresses import Servers

_CONFIG = shared_flags.ConfigFlags()
_ROOT = shared_flags.RootFlag(for_tests=True)
_SERVERS = shared_flags.ServersFlags()
_START = flag_values.SectionFlags(Start)
_DEVICES = flag_values.SectionFlags(Devices)
_TIMEOUTS = flag_values.SectionFlags(Timeouts)
_EXPORTERS = flag_values.SectionFlags(ResultExporters)
_COLLECTOR_TIMEOUT = flag_values.DEFINE_float(
    "collector_timeout", None, "Seconds to wait with no collector; by default --peer_timeout.", 1
)


def main() -> None:
    enforce_shutdown_deadline()
    directory = _ROOT.directory()
    start = _START.made(run_id=_ROOT.run_id.value)
    with exporting(_EXPORTERS.made(), directory, start):
        _learn(directory, start)
    while _TIMEOUTS.made().idle_when_done:
        time.sleep(1)  # A signal that another thread receives would not end `signal.pause`.


def _learn(directory: RunDirectory, start: Start) -> None:
    config = load_run_config(directory, _CONFIG.sources(), start)
    servers = _SERVERS.servers()
    timeouts = _TIMEOUTS.made(collector_timeout=_COLLECTOR_TIMEOUT.value)
    if launcher().is_present:  # It runs the hooks.
        _train(config, directory, start, servers, timeouts)
        return
    config.require_credentials(hooks=True)
    apply_user_gin(config.user_gin)
    hooks = RunHooks(config, directory, UserHooks())
    if hooks.prunes_at_once():
        prepare_tensorflow()
        from distributed.roles.learner.start import call_off_run

        call_off_run(directory, servers, timeouts)
        hooks.prune_untrained(start)
        return
    with hooks.following_this_process(timeouts.peer_timeout):
        _train(config, directory, start, servers, timeouts)
    with Watchdog("learner").guarding("a hook", timeouts.peer_timeout, "Raise --peer_timeout."):
        hooks.settle()
        hooks.result()


def _train(
    config: Config, directory: RunDirectory, start: Start, servers: Servers, timeouts: Timeouts
) -> None:
    checked_run = check_run(config, checked_env(config), directory, start)
    for note in checked_run.config.start_up_notes():
        logging.info("%s", note)
    devices = _DEVICES.made()
    prepare_tensorflow(convolutions=checked_run.spec.has_images, use_gpu=devices.use_gpu)
    from distributed.roles.learner.start import run_learner

    run_learner(checked_run, servers, timeouts, devices)


if __name__ == "__main__":
    run_binary(main)
