"""Where and how a run goes. Each field is both a flag of `train` and a keyword in Python."""

import dataclasses
from typing import Literal

from distributed.config.errors import SettingsError, option
from distributed.config.settings.capabilities import RELAYS, check_features
from distributed.config.settings.config import Config
from distributed.config.settings.section import Section, setting

MOST_SERVERS = 256


@dataclasses.dataclass(frozen=True)
class Start(Section):
    """How a run starts."""

    resume: bool = setting(False, "Go on with the run.")
    force: bool = setting(
        False, "Start over. An earlier run stays until the new one has a checkpoint or a score."
    )
    init_from: str | None = setting(
        None, "Start from the weights of this run directory or checkpoint folder."
    )
    run_id: str | None = None


@dataclasses.dataclass(frozen=True)
class Devices(Section):
    """What the learner trains on."""

    tpu: str | None = setting(None, "With `local`, train on this machine's TPU.")
    use_gpu: bool = setting(False, "Train on every GPU.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.tpu and self.use_gpu:
            raise SettingsError(f"Give {option('tpu')} or {option('use_gpu', True)}, not both.")
        if self.tpu and self.tpu != "local":
            raise SettingsError(
                f"{option('tpu', self.tpu)} names a remote TPU, whose worker would get the "
                f"checkpoints. Start the learner on the TPU's host, with {option('tpu', 'local')}."
            )


@dataclasses.dataclass(frozen=True)
class Deadlines(Section):
    """How long roles wait for each other."""

    server_timeout: float = setting(60.0, "Seconds that a server may stay away.", least=1)
    peer_timeout: float = setting(
        600.0, "Seconds that the learner, or all collectors, may stay away.", least=1
    )


@dataclasses.dataclass(frozen=True)
class Timeouts(Deadlines):
    """The deadlines of one role. Without a `collector_timeout`, `peer_timeout` applies."""

    when_done: Literal["exit", "idle"] = setting(
        "exit", "Whether to exit at the end of the run, or to wait for a signal."
    )
    collector_timeout: float | None = None

    @property
    def idle_when_done(self) -> bool:
        return self.when_done == "idle"


@dataclasses.dataclass(frozen=True, kw_only=True)
class LaunchOptions(Deadlines, Devices):
    """How the roles are launched.

    Attributes:
        open_ports: For collectors on other hosts: the ports of the shards, the variable server
            and the relays, which listen to all. No collector is started here.
    """

    max_restarts: int = setting(3, "Times in a row that a role is started again.", least=0)
    replay_shards: int = setting(
        1, "Replay servers that share the experience.", least=1, most=MOST_SERVERS
    )
    weights_relays: int = setting(
        0, "Relays that hand the weights to the collectors.", least=0, most=MOST_SERVERS
    )
    tls_dir: str | None = None
    open_ports: tuple[int, ...] | None = None

    @property
    def servers(self) -> int:
        return self.replay_shards + 1 + self.weights_relays

    def check(self, config: Config) -> None:
        """Refuses what does not work together."""
        if self.weights_relays:
            check_features(config, RELAYS)


@dataclasses.dataclass(frozen=True)
class ResultExporters(Section):
    """Where a run's results go while it trains, besides its directory."""

    artifact_folder: str | None = setting(
        None,
        "A folder, or a gs://, s3:// or az:// URL, that gets a copy of the results at each save "
        "and at the end.",
    )
    metrics_port: int | None = setting(
        None, "Serve Prometheus metrics on this port.", least=1, most=65_535
    )
    metrics_listen: Literal["loopback", "all"] = setting("loopback", "Who may read those metrics.")
