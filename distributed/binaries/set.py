"""Changes a live run's learning rate, entropy bonus or the attributes of its environments.

Examples:
  rollcast set --run_id=first PPO.learning_rate=1e-4 PPO.ent_coef=0.01
  rollcast set --variable_container_server_address=HOST:PORT env.size=6

A value takes the place of any schedule, is recorded in changes.json, and outlasts a resume.
"""

from distributed.api.changing import TIMEOUT_S, change_at, change_in, parse_changes
from distributed.binaries.common import flag_values, shared_flags
from distributed.binaries.common.entry_point import run_binary
from distributed.config.errors import SettingsError
from distributed.config.values import gin_text
from distributed.reporting.terminal.progress_text import printable

_ROOT = shared_flags.RootFlag("The run directory. Or give --run_id, or the servers' addresses.")
_SERVERS = shared_flags.ServersFlags()
_TIMEOUT = flag_values.DEFINE_float(
    "timeout", TIMEOUT_S, "Seconds to wait for the learner's answer.", lower_bound=1
)


def main(*bindings: str) -> None:
    values = parse_changes(bindings)
    if _ROOT.is_given == _SERVERS.variables.is_given:
        raise SettingsError(
            "Give either --root_dir, --run_id or --variable_container_server_address."
        )
    if _ROOT.is_given:
        step = change_in(_ROOT.directory(), values, _TIMEOUT.value)
    else:
        step = change_at(_SERVERS.variables.address(), values, _TIMEOUT.value)
    for name, value in values.items():
        print(printable(f"From step {step:,}, {name} is {gin_text(value)}."))


if __name__ == "__main__":
    run_binary(main, takes_arguments=True)
