"""The body of both server binaries."""

import inspect

from distributed.binaries.common import flag_values
from distributed.binaries.common.shared_flags import ConfigFlags, DeadlineFlags
from distributed.process.tensorflow_setup import prepare_tensorflow
from distributed.run.algorithm_registry import is_built_in
from distributed.run.config import Config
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
        if self._kind == "replay":
            config = _as_the_learner_has_it(config)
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


def _as_the_learner_has_it(config: Config) -> Config:
    """Fits the config to the spaces for a user's `Builder.tables`. Ours do not depend on them."""
    if is_built_in(config.run.algorithm) or not config.env_name:
        return config
    from distributed.algorithms.builder import Builder, builder_class
    from distributed.algorithms.fit_to_spaces import fit
    from distributed.binaries.common.role_setup import checked_env

    if inspect.getattr_static(builder_class(config), "tables") is vars(Builder)["tables"]:
        return config
    return fit(config, checked_env(config).spec)[0]
