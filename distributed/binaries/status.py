"""Shows a live run: each role's heartbeat and rate, what is dropped, and the bottleneck."""

import dataclasses
import json
from typing import Any

from distributed.binaries.common import flag_values, shared_flags
from distributed.binaries.common.entry_point import run_binary
from distributed.process.tensorflow_setup import prepare_tensorflow
from distributed.reporting.status import Status
from distributed.run.errors import SettingsError
from distributed.run.storage import formats
from distributed.run.storage.atomic_files import read_json

_ROOT = shared_flags.RootFlag("The run directory. Without it, give the two addresses.")
_SERVERS = shared_flags.ServersFlags()
_JSON = flag_values.DEFINE_bool("json", False, "Print one JSON object.")
_TIMEOUT = flag_values.DEFINE_float(
    "server_timeout", 10, "Seconds to wait for a server.", lower_bound=1
)


def main() -> None:
    has_address = _SERVERS.replay.is_given or _SERVERS.variables.is_given
    if bool(_ROOT.value) == has_address:
        raise SettingsError(
            "Give either --root_dir, or --replay_buffer_server_address and "
            "--variable_container_server_address."
        )
    status = Status.of(_from_servers() if has_address else _from_directory())
    print(json.dumps(dataclasses.asdict(status), indent=2) if _JSON.value else status.to_text())


def _from_directory() -> dict[str, Any]:
    directory = _ROOT.directory()
    summary = read_json(directory.summary) if directory.summary.exists() else {}
    if "learner" not in summary:
        raise SettingsError(f"No learner has trained in {directory.root} yet. Check --root_dir.")
    formats.SUMMARY.version_of(summary, directory.summary)
    # A marker can be written on a full disk, where summary.json cannot.
    return summary | {"state": directory.outcome() or summary["state"]}


def _from_servers() -> dict[str, Any]:
    servers = _SERVERS.servers()
    prepare_tensorflow()
    from distributed.coordination.status_query import summary_from

    return summary_from(servers, _TIMEOUT.value)


if __name__ == "__main__":
    run_binary(main)
