"""The `rollcast` command, which runs the binary that its first argument names."""

import runpy
import sys

from distributed.config.errors import SettingsError, did_you_mean
from distributed.process.installation import check_platform, version_text
from distributed.process.startup import ignore_closed_pipes

COMMANDS = {
    "train": "Start and watch every role of one run.",
    "sweep": "Train several seeds, or search over settings.",
    "compare": "Rank the settings of runs and sweeps.",
    "pretrain": "Clone demonstrations into a policy to start from.",
    "play": "Run a trained policy.",
    "export": "Write a policy as ONNX, a SavedModel or TFLite.",
    "status": "Show how runs stand, live or ended.",
    "set": "Change a live run's learning rate or environment.",
    "deploy": "Print what runs a config on Kubernetes, Slurm or Vertex AI.",
    "settings": "List every gin binding.",
    "smoke_test": "Check the installation with a short real run.",
    "learner": "Train the policy.",
    "collector": "Step environments.",
    "evaluator": "Score snapshots and keep the best.",
    "replay_server": "Serve experience.",
    "variable_server": "Serve weights and the run's state.",
    "weights_relay": "Serve a copy of the weights to many collectors.",
    "certificates": "Make a run's certificates for mutual TLS.",
    "replica": "Be one process of a Slurm or Vertex AI job.",
}


def main() -> None:
    name = sys.argv[1] if len(sys.argv) > 1 else "--help"
    if name == "help" and len(sys.argv) > 2:
        name = sys.argv[2]
        sys.argv[1:] = [name, "--help"]
    if name == "--version":
        print(version_text())
        return
    if name in ("--help", "-h", "help"):
        ignore_closed_pipes()
        print("Usage: rollcast COMMAND [--flag=value ...]; COMMAND --help lists its flags.\n")
        print("\n".join(f"  {command:17}{job}" for command, job in COMMANDS.items()))
        print("\n--version gives the release. To begin: rollcast train --gin_files=cartpole_ppo")
        return
    try:
        if name not in COMMANDS:
            hint = did_you_mean(name, COMMANDS) or " `rollcast --help` lists them."
            raise SettingsError(f"There is no command {name}.{hint}")
        check_platform(name)
    except SettingsError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(error.exit_status)
    del sys.argv[1]
    runpy.run_module(f"distributed.binaries.{name}", run_name="__main__", alter_sys=True)
