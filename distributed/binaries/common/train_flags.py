"""The flags of `train`, which `deploy` and a Vertex AI replica take too."""

from distributed.binaries.common import flag_values, shared_flags
from distributed.launchers.local.launch import LocalOptions
from distributed.roles.learner.launch_checks import Start


class TrainFlags:
    def __init__(self) -> None:
        self.sources = shared_flags.ConfigFlags(shape=True).sources
        self.root = shared_flags.RootFlag("The run directory; by default results/<run_id>.")
        self.outlets = shared_flags.OutletFlags().outlets
        self._learner = shared_flags.LearnerFlags()
        self._deadlines = shared_flags.DeadlineFlags(when_done=False)
        doc = "Times in a row that a role is started again."
        self._max_restarts = flag_values.DEFINE_integer(
            "max_restarts", LocalOptions.max_restarts, doc, 0
        )

    def start(self) -> Start:
        return Start(**self._learner.start())

    def options(self) -> LocalOptions:
        patience = self._deadlines.patience()
        return LocalOptions(
            **self._learner.devices(),
            server_timeout=patience.server_timeout_s,
            peer_timeout=patience.peer_timeout_s,
            max_restarts=self._max_restarts.value,
        )
