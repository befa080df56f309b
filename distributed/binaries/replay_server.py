"""Serves the tables that carry experience from the collectors to the learner."""

from distributed.binaries.serving import ServerBinary
from distributed.binaries.shell import run_binary

if __name__ == "__main__":
    run_binary(ServerBinary("replay", default_port=8008).main)
