"""Serves the policy's weights, tickets, heartbeats and the run's state."""

from distributed.binaries.common.entry_point import run_binary
from distributed.binaries.common.server_binary import ServerBinary

if __name__ == "__main__":
    run_binary(ServerBinary("variable", default_port=8009).main)
