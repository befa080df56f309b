"""Shows how a run stands: its roles and bottleneck while it lives, and then its score or failure.

Examples:
  rollcast status --run_id=first
  rollcast status results/*
  rollcast status --root_dir=results/first --json

Run directories may be given as arguments. Several get a row each.
"""

import dataclasses
import json
from collections.abc import Sequence
from typing import Any

from distributed.binaries.common import flag_values, shared_flags
from distributed.binaries.common.entry_point import run_binary
from distributed.config.errors import SettingsError
from distributed.reporting.terminal.progress_text import printable
from distributed.reporting.terminal.status import Status, status_table, stored_summary
from distributed.storage.directory import RunDirectory

_ROOT = shared_flags.RootFlag("The run directory. Or give --run_id, or the two addresses.")
_SERVERS = shared_flags.ServersFlags()
_JSON = flag_values.DEFINE_bool(
    "json", False, "Print a JSON object, or for arguments a list of them."
)
_TIMEOUT = flag_values.DEFINE_float(
    "server_timeout", 10, "Seconds to wait for a server.", lower_bound=1
)


def main(*paths: str) -> None:
    has_address = _SERVERS.replay.is_given or _SERVERS.variables.is_given
    if bool(paths) + _ROOT.is_given + has_address != 1:
        raise SettingsError(
            "Give either run directories, --root_dir, --run_id, or "
            "--replay_buffer_server_address and --variable_container_server_address."
        )
    if paths:
        _show_each(paths)
        return
    status = Status.of(_from_servers() if has_address else stored_summary(_ROOT.directory()))
    print(json.dumps(dataclasses.asdict(status), indent=2) if _JSON.value else status.to_text())


def _show_each(paths: Sequence[str]) -> None:
    """Shows each run, and only then refuses the paths that hold none."""
    runs = {}
    refusals = []
    for path in paths:
        try:
            runs[path] = Status.of(stored_summary(RunDirectory(path)))
        except SettingsError as error:
            refusals.append(printable(str(error)))
    if _JSON.value:
        listed = [{"root_dir": path} | dataclasses.asdict(run) for path, run in runs.items()]
        print(json.dumps(listed, indent=2))
    elif runs:
        print(runs[paths[0]].to_text() if len(paths) == 1 else status_table(runs))
    if refusals:
        raise SettingsError("\n".join(refusals))


def _from_servers() -> dict[str, Any]:
    servers = _SERVERS.servers()
    from distributed.coordination.learner_heartbeat import summary_from

    return summary_from(servers, _TIMEOUT.value)


if __name__ == "__main__":
    run_binary(main, takes_arguments=True)
