"""Steps environments with the newest policy, and sends the experience to the replay server."""

import dataclasses
import os

from distributed.binaries.common import flag_values, shared_flags
from distributed.binaries.common.entry_point import run_binary
from distributed.binaries.common.role_setup import with_instances_apart
from distributed.config.errors import SettingsError
from distributed.config.settings.capabilities import RELAYS, check_features
from distributed.config.settings.config import Config
from distributed.config.settings.options import Timeouts
from distributed.process.shutdown import enforce_shutdown_deadline
from distributed.process.startup import collector_variables
from distributed.roles.collector.light_config import load_light_config, load_whole_config
from distributed.roles.collector.loop import run_collector
from distributed.roles.collector.network import check_can_collect

_CONFIG = shared_flags.ConfigFlags()
_SERVERS = shared_flags.ServersFlags()
_RELAY = shared_flags.AddressFlag(
    "weights_address", "HOST:PORT of a weights_relay to fetch the weights from.", _SERVERS.tls
)
_TIMEOUTS = flag_values.SectionFlags(Timeouts)
_TASK = flag_values.DEFINE_integer(
    "task", None, "This collector's index, which fixes its seeds. Without one it picks its own.", 0
)


def main() -> None:
    enforce_shutdown_deadline()
    os.environ.update(collector_variables())
    sources = _CONFIG.sources()
    # The config may be loaded several times, and a pipe can be read only once.
    sources = dataclasses.replace(sources, already_read=sources.file_statements())
    config = load_light_config(sources)
    check_can_collect(config)
    servers = _SERVERS.servers()
    config.require_env()
    if config.run.deterministic and _TASK.value not in range(config.collectors):
        raise SettingsError(
            f"A deterministic run needs one collector for each --task below "
            f"Collection.collectors = {config.collectors}."
        )
    relay = _RELAY.address() if _RELAY.is_given else None
    if relay:
        check_features(config, RELAYS)
    config = with_instances_apart(config)

    def whole_config() -> Config:
        return dataclasses.replace(load_whole_config(sources), env=config.env)

    run_collector(config, whole_config, servers, relay, _TIMEOUTS.made(), _TASK.value)


if __name__ == "__main__":
    run_binary(main)
