"""A server that is process 1 of a container goes on under another id."""

import signal
import subprocess
import sys

import psutil
import pytest

from tests.support import namespaces
from tests.support.cluster import TIMEOUT_S

SERVER = """
import os, signal, sys, time
from distributed.process.process_id import leave_low_process_id
first = os.getpid()
leave_low_process_id(2000)
signal.signal(signal.SIGTERM, lambda *_: sys.exit(7))
print(first, os.getpid(), flush=True)
time.sleep(1000)
"""


def test_process_1_moves_to_a_child_and_passes_on_signals_and_the_exit_status():
    if reason := namespaces.why_unavailable():
        pytest.skip(reason)
    command = ["unshare", "--pid", "--kill-child", sys.executable, "-c", SERVER]
    with psutil.Popen(command, stdout=subprocess.PIPE) as container:
        first, then = map(int, container.stdout.readline().split())
        container.children()[0].send_signal(signal.SIGTERM)
        assert container.wait(TIMEOUT_S) == 7
    assert first == 1
    assert then >= 2000
