"""The body of both server binaries."""

from distributed.binaries.common import flag_values
from distributed.binaries.common.shared_flags import ConfigFlags, DeadlineFlags
from distributed.process.tensorflow_setup import prepare_tensorflow
from distributed.run.gin_config.loading import load_config
from distributed.transport.listening import reserve_port
from distributed.transport.tables import ServerKind, replay_tables, variable_tables


class ServerBinary:
    def __init__(self, kind: ServerKind, default_port: int) -> None:
        self._kind = kind
        self._config, self._deadlines = ConfigFlags(), DeadlineFlags()
        self._port = flag_values.DEFINE_integer(
            "port", default_port, "The port to serve on.", 1, 65_535
        )
        self._listen = flag_values.DEFINE_enum(
            "listen",
            "loopback",
            ["loopback", "all"],
            "Who may connect. There is no authentication.",
        )
        self._linger = flag_values.DEFINE_float(
            "linger", 15, "Seconds to go on serving after the run's end.", 0
        )

    def main(self) -> None:
        config = load_config(self._config.sources())
        reserve_port(self._port.value).close()
        prepare_tensorflow()
        from distributed.roles.server import run_server

        tables = variable_tables(config)
        if self._kind == "replay":
            from distributed.algorithms.builder import builder_class

            tables = replay_tables() + builder_class(config).tables(config)
        run_server(
            self._kind,
            tables,
            self._port.value,
            self._deadlines.timeouts(),
            listen_to_all=self._listen.value == "all",
            linger_s=self._linger.value,
        )
