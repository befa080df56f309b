"""Works out how much memory a replay server should ask a cluster for.

That depends on the environment's spaces. The environment may exist only in the image, and may
print, crash or hang here, so it is opened in a process of its own.
"""

import math
import sys
from typing import NamedTuple

from distributed.algorithms.fitting import fit, space_sizes
from distributed.algorithms.replay.saved_replay import saved_replay_bytes
from distributed.algorithms.replay.settings import ReplaySettings
from distributed.config.credentials import hide_credentials
from distributed.config.errors import SettingsError
from distributed.envs.checker import check_env
from distributed.launchers.cluster.remote_run import RemoteConfig
from distributed.launchers.cluster.resources import REQUESTS, size_in_bytes
from distributed.launchers.local.children import ChildFailure, call_in_child, config_in_child

_TIMEOUT_S = 60.0
_SERVER_BYTES = 2**30  # TensorFlow, and the unrolls in transit.
_HEADROOM = 1.25


class ReplayMemory(NamedTuple):
    """One server's share of the buffer, and the disk that saving it all takes, or why not known."""

    buffer_bytes: float = 0.0
    why_unknown: str = ""
    saved_bytes: float = 0.0

    def request(self, given: str | None) -> str:
        """Returns the size to ask for, or refuses a `--replay_server_memory` that is too small."""
        needed = f"{math.ceil((_SERVER_BYTES + _HEADROOM * self.buffer_bytes) / 2**20)}Mi"
        if given and size_in_bytes(given) < self.buffer_bytes:
            raise SettingsError(
                f"--replay_server_memory={given} cannot hold one server's share of the buffer. "
                f"Give {needed}, more --replay_shards, or a smaller buffer_size."
            )
        return given or max(REQUESTS["replay_server"]["memory"], needed, key=size_in_bytes)


def estimate_replay_memory(
    remote_config: RemoteConfig, shards: int, timeout_s: float = _TIMEOUT_S
) -> ReplayMemory:
    """Opens the environment only for an algorithm that has a replay buffer."""
    if not isinstance(remote_config.config.algorithm, ReplaySettings):
        return ReplayMemory()
    try:
        gin = "\n".join(remote_config.statements)
        whole = ReplayMemory(*call_in_child(_whole_replay, gin, timeout_s=timeout_s))
    except SettingsError as error:
        return ReplayMemory(why_unknown=hide_credentials(str(error)))
    except ChildFailure as failure:
        return ReplayMemory(why_unknown=f"It crashed or hung (exit status: {failure.args[0]}).")
    return whole._replace(buffer_bytes=whole.buffer_bytes / shards)


def _whole_replay(gin: str) -> ReplayMemory:
    config = config_in_child(gin)
    config, spec = fit(config, check_env(config.env, user_gin=config.user_gin))
    needs = config.algorithm.memory_needs(config, space_sizes(spec), sys.maxsize)
    size = sum(need.bytes for need in needs if need.role == "replay_server")
    return ReplayMemory(size, saved_bytes=saved_replay_bytes(config, space_sizes(spec))[1])
