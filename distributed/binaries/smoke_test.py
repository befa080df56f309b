"""Trains CartPole briefly with every role on this host, and checks what that produced.

With --use_gpu or --tpu=local, it first checks each algorithm on that device against the CPU.
"""

import contextlib
import tempfile

from distributed.api.smoke_test import smoke_test
from distributed.binaries.common import flag_values, shared_flags
from distributed.binaries.common.entry_point import run_binary
from distributed.config.settings.options import Devices
from distributed.storage.directory import RunDirectory

_ROOT = shared_flags.RootFlag("Keep the run here; by default it is removed.", for_tests=True)
_DEVICES = flag_values.SectionFlags(Devices)


def main() -> None:
    with contextlib.ExitStack() as stack:
        if _ROOT.is_given:
            directory = _ROOT.directory()
        else:
            directory = RunDirectory(stack.enter_context(tempfile.TemporaryDirectory()))
        for line in smoke_test(directory, _DEVICES.made()):
            print(line)
    print("The smoke test passed.")


if __name__ == "__main__":
    run_binary(main)
