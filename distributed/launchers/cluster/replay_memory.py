"""Works out how much memory a replay server should ask a cluster for.

That depends on the environment's spaces. The environment may exist only in the image, and may
print, crash or hang here, so it is opened in a process of its own, which runs this module.
"""

import json
import math
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from distributed.algorithms.fitting import fit, task_of
from distributed.algorithms.replay.settings import ReplaySettings
from distributed.algorithms.replay.space_checks import saved_replay_bytes
from distributed.config.credentials import hide_credentials
from distributed.config.gin.gin_state import apply_user_gin
from distributed.config.gin.loading import Sources, load_config
from distributed.config.user_code import take_over_process
from distributed.envs.env_checker import check_env
from distributed.envs.rendering import install_gl_selection
from distributed.launchers.cluster.remote_config import RemoteConfig

_TIMEOUT_S = 60.0
_SERVER_BYTES = 2**30  # TensorFlow, and the unrolls in transit.
_HEADROOM = 1.25


class ReplayMemory(NamedTuple):
    """One server's share of the buffer, and the disk that saving it all takes, or why not known."""

    buffer_bytes: float = 0.0
    why_unknown: str = ""
    saved_bytes: float = 0.0

    @property
    def request_mib(self) -> int:
        return math.ceil((_SERVER_BYTES + _HEADROOM * self.buffer_bytes) / 2**20)


def estimate_replay_memory(
    remote_config: RemoteConfig, shards: int, timeout_s: float = _TIMEOUT_S
) -> ReplayMemory:
    """Opens the environment only for an algorithm that has a replay buffer."""
    if not isinstance(remote_config.config.algorithm, ReplaySettings):
        return ReplayMemory()
    with tempfile.NamedTemporaryFile("r") as answer:
        try:
            status = subprocess.run(
                [sys.executable, "-m", __name__, answer.name],
                input="\n".join(remote_config.statements).encode(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                timeout=timeout_s,
            ).returncode
        except subprocess.TimeoutExpired:
            return ReplayMemory(why_unknown=f"It took over {timeout_s:g} s.")
        if not (text := answer.read()):
            return ReplayMemory(why_unknown=f"It exited with status {status}.")
    whole = ReplayMemory(*json.loads(text))
    return whole._replace(buffer_bytes=whole.buffer_bytes / shards)


def _whole_replay(gin: str) -> ReplayMemory:
    config = load_config(Sources(gin_bindings=[gin]))
    apply_user_gin(config.user_gin)
    config, spec = fit(config, check_env(config.env, user_gin=config.user_gin))
    needs = config.algorithm.memory_needs(config, task_of(spec), sys.maxsize)
    size = sum(need.bytes for need in needs if need.role == "replay_server")
    return ReplayMemory(size, saved_bytes=saved_replay_bytes(config, task_of(spec))[1])


def _write_answer(path: Path) -> None:
    take_over_process()
    install_gl_selection()
    try:
        memory = _whole_replay(sys.stdin.read())
    except Exception as error:
        memory = ReplayMemory(why_unknown=hide_credentials(str(error) or repr(error)))
    path.write_text(json.dumps(memory))


if __name__ == "__main__":
    _write_answer(Path(sys.argv[1]))
