"""Serves the policy's weights, credit, heartbeats and the run's state."""

from distributed.binaries.serving import ServerBinary
from distributed.binaries.shell import run_binary

if __name__ == "__main__":
    run_binary(ServerBinary("variable", default_port=8009).main)
