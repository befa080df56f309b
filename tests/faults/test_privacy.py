"""Nothing leaves the machine unasked, and no secret is left on its disk."""

import socket
import subprocess
import sys

import pytest

from tests.support import namespaces
from tests.support.commands import ROOT, Desk

WHOLE_RUN = """
import distributed, subprocess, sys
distributed.train("run", env="CartPole-v1", total_timesteps=4096, eval_freq=2048, collectors=1,
                  gin_bindings="Evaluation.video_frames = 5")
distributed.evaluate("run", episodes=1)
"""
OWN_PROCESS = "import distributed, time; distributed.load_policy('run')([0] * 4); time.sleep(1)"
MOUNTS = 'mount --bind "$0" /etc/resolv.conf && exec env -u ORT_DISABLE_TELEMETRY "$@"'


def test_a_whole_run_looks_up_no_name_and_leaves_no_device_id(tmp_path):
    if reason := namespaces.why_unavailable():
        pytest.skip(reason)
    desk, home, temporary = Desk(tmp_path), tmp_path / "home", tmp_path / "temporary [1]"
    (resolver_file := tmp_path / "resolv.conf").write_text(
        "nameserver 127.0.0.1\noptions timeout:1"
    )
    home.mkdir()
    temporary.mkdir()
    variables = {"HOME": str(home), "XDG_CACHE_HOME": "", "TMPDIR": str(temporary)}
    # The namespace has no route out, so even a failure here sends nothing anywhere.
    with namespaces.Host() as host, host.entered(), socket.socket(type=socket.SOCK_DGRAM) as dns:
        dns.bind(("127.0.0.1", 53))
        dns.setblocking(False)

        def python(*arguments, status=0):
            command = ["unshare", "--mount", "sh", "-c", MOUNTS, resolver_file, sys.executable]
            desk.execute(*command, *arguments, status=status, variables=variables)

        python("-c", WHOLE_RUN)
        python("-c", OWN_PROCESS)
        observation = '{"observation": [0, 0, 0, 0]}'
        python(ROOT / "examples/onnx_inference.py", "run/policy/policy.onnx", observation)
        with pytest.raises(BlockingIOError):
            pytest.fail(f"This was looked up: {dns.recv(512)}")

        python("-c", "import socket; socket.gethostbyname('canary.invalid')", status=1)
        assert b"canary" in dns.recv(512)
    assert desk.missing_files() == []
    assert not list(home.rglob("Microsoft"))
    assert list(temporary.iterdir()) == []


def test_importing_rollcast_turns_onnx_runtimes_telemetry_off():
    code = "import distributed, os, sys; sys.exit(os.environ['ORT_DISABLE_TELEMETRY'] != '1')"
    assert (
        subprocess.run(
            ["env", "-u", "ORT_DISABLE_TELEMETRY", sys.executable, "-c", code]
        ).returncode
        == 0
    )


def test_a_killed_process_leaves_none_of_autographs_files(tmp_path):
    code = (
        "import distributed.extend, os, tensorflow as tf\n"
        "def size(x):\n    return x if x > 0 else -x\n"
        "assert tf.function(size)(tf.constant(-2)) == 2\n"
        "os.kill(os.getpid(), 9)"
    )
    (tmp_path / "script.py").write_text(code)
    (temporary := tmp_path / "temporary").mkdir()
    variables = {"TMPDIR": str(temporary)}
    Desk(tmp_path).execute(sys.executable, "script.py", status=-9, variables=variables)
    assert list(temporary.iterdir()) == []
