"""Trains the policy, and writes the run directory."""

import dataclasses
import time

from absl import logging

from distributed.binaries.common import flag_values, shared_flags
from distributed.binaries.common.entry_point import run_binary
from distributed.binaries.common.role_setup import checked_env
from distributed.process.shutdown import enforce_shutdown_deadline
from distributed.process.tensorflow_setup import prepare_tensorflow
from distributed.roles.learner.launch_checks import Start, check_run, load_run_config
from distributed.run.storage.directory import RunDirectory

_CONFIG = shared_flags.ConfigFlags()
_ROOT = shared_flags.RootFlag(for_tests=True)
_SERVERS = shared_flags.ServersFlags()
_LEARNER = shared_flags.LearnerFlags(_ROOT)
_DEADLINES = shared_flags.DeadlineFlags()
_EXPORTERS = shared_flags.ExporterFlags()
_COLLECTOR_TIMEOUT = flag_values.DEFINE_float(
    "collector_timeout", None, "Seconds to wait with no collector; by default --peer_timeout.", 1
)


def main() -> None:
    enforce_shutdown_deadline()
    directory, start = _ROOT.directory(), Start(**_LEARNER.start())
    with _EXPORTERS.exporters().opened(directory, resume=start.resume, force=start.force):
        _learn(directory, start)
    while _DEADLINES.timeouts().idle_when_done:
        time.sleep(1)  # A signal that another thread receives would not end `signal.pause`.


def _learn(directory: RunDirectory, start: Start) -> None:
    config = load_run_config(directory, _CONFIG.sources(), start)
    servers, timeouts = _SERVERS.servers(), _DEADLINES.timeouts()
    timeouts = dataclasses.replace(timeouts, collector_timeout_s=_COLLECTOR_TIMEOUT.value)
    checked_run = check_run(config, checked_env(config), directory, start)
    for note in checked_run.config.start_up_notes():
        logging.info("%s", note)
    devices = _LEARNER.devices()
    prepare_tensorflow(convolutions=checked_run.spec.has_images, use_gpu=devices["use_gpu"])
    from distributed.roles.learner.start import Devices, run_learner

    run_learner(checked_run, directory, start, servers, timeouts, Devices(**devices))


if __name__ == "__main__":
    run_binary(main)
