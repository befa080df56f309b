"""Nothing leaves the machine unasked or reaches another user, and no secret is left on disk."""

import contextlib
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from distributed.transport.tls import make_certificates
from tests.support import namespaces
from tests.support.cluster import SLEEPY_PPO
from tests.support.commands import ROLLCAST, ROOT, Desk, wait_until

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


# Tries every address, and prints what it could read. It then tries to empty that table.
SECOND_USER = """
import os, sys
from distributed.transport.service import CallError, Channel
os.setuid(int(sys.argv[1]))
for target in sys.argv[2:]:
    try:
        channel = Channel(target)
        print("read", len(channel.sample_one("run", 5, 5).result()[0]))
        channel.reset("run", 5)
    except CallError:
        print("refused")
"""


@pytest.mark.skipif(os.geteuid() != 0, reason="Only root can be another user.")
@pytest.mark.parametrize("flags", [[], ["--tls_dir=tls"]])
def test_another_user_of_the_host_reads_and_changes_nothing_of_a_run(tmp_path, flags):
    desk = Desk(tmp_path)
    make_certificates(tmp_path / "tls", 1)
    flags = [*flags, "--weights_relays=1", *(f"--gin_bindings={each}" for each in SLEEPY_PPO)]
    with desk.started(*ROLLCAST, "train", "--root_dir=run", *flags) as train:
        wait_until(lambda: desk.summary().get("updates"), "an update")
        processes = desk.processes()
        # Every port, every name that a socket was bound to, and every descriptor of a socket file.
        sockets = [each for process in processes for each in process.net_connections("all")]
        ports = {f"127.0.0.1:{each.laddr.port}" for each in sockets if each.status == "LISTEN"}
        paths = {each.laddr for each in sockets if each.family == socket.AF_UNIX and each.laddr}
        files = [path for each in processes for path in Path(f"/proc/{each.pid}/fd").iterdir()]
        private = {path for path in files if _link(path).endswith("/socket (deleted)")}
        assert (len(ports), len(private)) == (3 if "tls" in flags[0] else 0, 3)
        assert not [path for path in paths if path.startswith("@")]  # Those have no owner.

        def tried_by(user, targets):
            command = [sys.executable, "-c", SECOND_USER, str(user), *targets]
            return subprocess.check_output(command, text=True, timeout=120).splitlines()

        targets = [*ports, *(f"unix:{path}" for path in (*private, *paths))]
        assert tried_by(65534, targets) == ["refused"] * len(targets)
        assert tried_by(0, targets).count("read 1") == 2  # The relay has no such table.

        (collector, *_) = [
            each for each in processes if "binaries.collector" in str(each.cmdline())
        ]
        assert "tensorflow" not in Path(f"/proc/{collector.pid}/maps").read_text()
        train.terminate()
        desk.finish(train, 143)


def _link(path):
    with contextlib.suppress(FileNotFoundError):
        return os.readlink(path)
    return ""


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
