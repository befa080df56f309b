"""Trains CartPole briefly with every role on this host, and checks what that produced."""

import contextlib
import tempfile

from distributed.api.smoke_test import smoke_test
from distributed.binaries.common import shared_flags
from distributed.binaries.common.entry_point import run_binary
from distributed.storage.directory import RunDirectory

_ROOT = shared_flags.RootFlag("Keep the run here; by default it is removed.", for_tests=True)


def main() -> None:
    with contextlib.ExitStack() as stack:
        if _ROOT.is_given:
            directory = _ROOT.directory()
        else:
            directory = RunDirectory(stack.enter_context(tempfile.TemporaryDirectory()))
        for passed in smoke_test(directory):
            print(f"ok: {passed}")
    print("The smoke test passed.")


if __name__ == "__main__":
    run_binary(main)
