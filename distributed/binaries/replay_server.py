"""Serves the tables that carry experience from the collectors to the learner."""

from distributed.binaries.common.entry_point import run_binary
from distributed.binaries.common.server_binary import ServerBinary

if __name__ == "__main__":
    run_binary(ServerBinary("replay", default_port=8008).main)
