"""The flags of every role that serves, and the body of both server binaries."""

import inspect
from typing import TYPE_CHECKING

from distributed.binaries.common import flag_values
from distributed.binaries.common.shared_flags import ConfigFlags, TlsFlag
from distributed.config.gin.loading import load_config
from distributed.config.settings.config import Config
from distributed.config.settings.options import Timeouts
from distributed.config.settings.registry import is_built_in
from distributed.process.startup import prepare_tensorflow
from distributed.transport.sockets import Listener
from distributed.transport.tables import ServerKind, variable_tables

if TYPE_CHECKING:
    from distributed.roles.server import Serving


class ServingFlags:
    def __init__(self, default_port: int) -> None:
        self.tls = TlsFlag()
        self.timeouts = flag_values.SectionFlags(Timeouts).made
        self._port = flag_values.DEFINE_integer(
            "port", default_port, "The port to serve on.", 1, 65_535
        )
        doc = "Who may connect; by default all with --tls_dir, and loopback without."
        self._listen = flag_values.DEFINE_enum("listen", None, ["loopback", "all"], doc)
        self._linger = flag_values.DEFINE_float(
            "linger", 15, "Seconds to go on serving after the run's end.", 0
        )

    def serving(self) -> "Serving":
        """Starts to listen, so that a busy port is refused at once, and then imports Reverb."""
        tls_dir = self.tls.checked()
        to_all = self._listen.value == "all" if self._listen.value else bool(tls_dir)
        listener = Listener.inherited() or Listener.on_port(self._port.value, to_all=to_all)
        prepare_tensorflow()
        from distributed.roles.server import Serving

        return Serving(listener, to_all, tls_dir, self._linger.value)


class ServerBinary:
    def __init__(self, kind: ServerKind, default_port: int) -> None:
        self._kind = kind
        self._config = ConfigFlags()
        self._serving = ServingFlags(default_port)
        if kind == "variable":
            doc = "Tell Prometheus on this port when there is no learner, for an autoscaler."
            self._metrics_port = flag_values.DEFINE_integer("metrics_port", None, doc, 1, 65_535)

    def main(self) -> None:
        timeouts = self._serving.timeouts()
        config = load_config(self._config.sources())
        if self._kind == "replay":
            config = _as_the_learner_has_it(config)
        serving = self._serving.serving()
        from distributed.roles.server import run_replay_server, run_variable_server

        if self._kind == "replay":
            from distributed.algorithms.builder import builder_class

            run_replay_server(builder_class(config).tables(config), serving, timeouts)
        else:
            run_variable_server(
                variable_tables(config), serving, timeouts, self._metrics_port.value
            )


def _as_the_learner_has_it(config: Config) -> Config:
    """Fits the config to the spaces for a user's `Builder.tables`. Ours do not depend on them."""
    if is_built_in(config.run.algorithm) or not config.env_name:
        return config
    from distributed.algorithms.builder import builder_class
    from distributed.algorithms.collecting import CollectorBuilder
    from distributed.algorithms.fitting import fit
    from distributed.binaries.common.role_setup import checked_env

    if inspect.getattr_static(builder_class(config), "tables") is vars(CollectorBuilder)["tables"]:
        return config
    return fit(config, checked_env(config, measures_horizon=False).spec)[0]
