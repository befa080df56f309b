"""Serves a copy of the newest weights, to take that traffic off the variable server."""

from distributed.binaries.common import shared_flags
from distributed.binaries.common.entry_point import run_binary
from distributed.binaries.common.server_binary import ServingFlags
from distributed.config.gin.loading import load_config
from distributed.config.settings.capabilities import RELAYS, check_features

_CONFIG = shared_flags.ConfigFlags()
_SERVING = ServingFlags(default_port=8010)
_VARIABLES = shared_flags.variable_address_flag(_SERVING.tls)


def main() -> None:
    upstream = _VARIABLES.address()
    check_features(load_config(_CONFIG.sources()), RELAYS)
    serving = _SERVING.serving()
    from distributed.roles.server import run_relay

    run_relay(upstream, serving, _SERVING.timeouts())


if __name__ == "__main__":
    run_binary(main)
