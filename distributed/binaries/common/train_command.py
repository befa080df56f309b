"""The flags and the local body of `train`, which `deploy` and a Vertex AI replica share."""

from distributed.api.callbacks import is_in_hook
from distributed.api.hooks import UserHooks
from distributed.api.training import run_directory, train_here
from distributed.binaries.common import flag_values, shared_flags
from distributed.launchers.local.launch import MOST_SERVERS, LocalOptions
from distributed.process.shutdown import enforce_shutdown_deadline
from distributed.roles.learner.launch_checks import Start


class TrainFlags:
    def __init__(self) -> None:
        self.sources = shared_flags.ConfigFlags(shape=True).sources
        self.root = shared_flags.RootFlag(
            "The run directory; by default results/<run_id>.",
            "The run's name; by default its directory's, or else one from the date and time.",
        )
        self.exporters = shared_flags.ExporterFlags().exporters
        self._learner = shared_flags.LearnerFlags(self.root)
        self._deadlines = shared_flags.DeadlineFlags(when_done=False)
        doc = "Times in a row that a role is started again."
        self._max_restarts = flag_values.DEFINE_integer(
            "max_restarts", LocalOptions.max_restarts, doc, 0
        )
        self._shards = flag_values.DEFINE_integer(
            "replay_shards", 1, "Replay servers that share the experience.", 1, MOST_SERVERS
        )
        self._relays = flag_values.DEFINE_integer(
            "weights_relays", 0, "Relays that hand the weights to the collectors.", 0, MOST_SERVERS
        )
        self._tls = shared_flags.TlsFlag()

    def start(self) -> Start:
        return Start(**self._learner.start())

    def options(self) -> LocalOptions:
        timeouts = self._deadlines.timeouts()
        return LocalOptions(
            **self._learner.devices(),
            server_timeout=timeouts.server_timeout_s,
            peer_timeout=timeouts.peer_timeout_s,
            max_restarts=self._max_restarts.value,
            replay_shards=self._shards.value,
            weights_relays=self._relays.value,
            tls_dir=self._tls.value,
        )


def train_on_this_host(train: TrainFlags, options: LocalOptions) -> None:
    enforce_shutdown_deadline(is_stuck=is_in_hook)
    start = train.start()
    directory = run_directory(train.root.value, start)
    with train.exporters().opened(directory, resume=start.resume, force=start.force):
        result = train_here(directory, train.sources(), start, options, UserHooks())
    print(f"The run in {result.root_dir} is {result.state}, with a fitness of {result.fitness:g}.")
