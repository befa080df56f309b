"""Steps environments with the newest policy, and sends the experience to the replay server."""

from distributed.binaries.common import flag_values, shared_flags
from distributed.binaries.common.entry_point import run_binary
from distributed.binaries.common.role_setup import with_instances_apart
from distributed.config.errors import SettingsError
from distributed.config.gin.gin_state import apply_user_gin
from distributed.config.gin.loading import load_config
from distributed.config.settings.capabilities import RELAYS, check_features
from distributed.config.settings.options import Timeouts
from distributed.process.shutdown import enforce_shutdown_deadline
from distributed.process.startup import prepare_tensorflow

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
    config = load_config(_CONFIG.sources())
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
    apply_user_gin(config.user_gin)
    config = with_instances_apart(config)
    prepare_tensorflow()
    from distributed.roles.collector.loop import run_collector

    run_collector(config, servers, relay, _TIMEOUTS.made(), _TASK.value)


if __name__ == "__main__":
    run_binary(main)
