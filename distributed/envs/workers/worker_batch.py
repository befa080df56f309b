"""A batch of environments in a worker process that is replaced when it fails."""

import logging
from collections.abc import Callable, Sequence

import numpy as np

from distributed.config.errors import EnvError, SettingsError
from distributed.envs.batches.batch import Step
from distributed.envs.batches.setup import NO_SETUP, EpisodeSetup
from distributed.envs.spec.fields import Array, Observation
from distributed.envs.workers.link import Link
from distributed.envs.workers.process import WorkerFailure

_LOG = logging.getLogger(__name__)
CLOSE_GRACE_S = 3.0
# Replacements are seeded from [2**30, 2**31): far from the first ones, yet in any engine's int.
_SPARE_SEEDS = 2**30


class WorkerBatch:
    """A `PollableBatch` that outlives its worker.

    Failures count as "in a row" until an episode ends, so a worker that starts well but never
    gets anywhere ends the run too.
    """

    def __init__(
        self, name: str, link: Link, relaunch: Callable[[int], Link], max_restarts: int
    ) -> None:
        """Takes over a ready `link`. `relaunch` starts another for a number of environments."""
        self.spec = link.spec
        self.size = link.size
        self.render_fps = link.render_fps
        self.warnings = link.warnings
        self.from_vector_function = link.from_vector_function
        self._name = name
        self._link = link
        self._relaunch = relaunch
        self._max_restarts = max_restarts
        self._failures_in_a_row = 0
        self._seeds: list[int] = []
        self._spare_seeds_used = 0
        self._stepping = False
        self._dead = False
        self._closed = False
        self._failure: WorkerFailure | None = None
        self._setup = NO_SETUP

    @property
    def pid(self) -> int:
        """The id of the current worker process, which is also that of its process group."""
        return self._link.process.pid

    def set_up(self, setup: EpisodeSetup) -> None:
        self._setup = setup

    def reset(self, seeds: Sequence[int]) -> Observation:
        """Starts new episodes. If the worker fails, its replacement gets the same seeds."""
        self._check_open()
        if len(seeds) != self.size:
            raise ValueError(f"{self.size} environments need as many seeds, not {len(seeds)}.")
        if self._stepping:
            self.receive()
        self._seeds = [int(seed) for seed in seeds]
        if not self._dead:
            try:
                return self._link.reset(self._seeds, self._setup)
            except WorkerFailure as failure:
                self._handle_exit(failure)
        return self._replace(lambda: self._seeds)

    def send(self, actions: Array) -> None:
        self._check_open()
        if self._stepping:
            raise RuntimeError("send() was called again before receive().")
        if not self._dead:
            self._link.send(actions, self._setup)
        self._stepping = True

    def receive(self) -> Step:
        """Finishes the step, or replaces the worker and returns a lost step.

        Raises:
            EnvError: The worker failed more than `Env.max_restarts` times in a row.
        """
        self._check_open()
        if not self._stepping:
            raise RuntimeError("receive() was called without send().")
        self._stepping = False
        if not self._dead:
            try:
                if found := self._failure:
                    self._failure = None
                    raise found
                return self._finished(self._link.receive())
            except WorkerFailure as failure:
                self._handle_exit(failure)
        observation = self._replace(self._spare_seeds)
        rows = self.size * self.spec.rows_per_env
        terminated, truncated = np.zeros((2, rows), bool)
        return Step(observation, np.zeros(rows), terminated, truncated, lost=True)

    @property
    def is_pollable(self) -> bool:
        return not (self._dead or self._failure or self._link.is_sending)

    @property
    def is_overdue(self) -> bool:
        return self._link.is_overdue

    def fileno(self) -> int:
        return self._link.fileno()

    def poll(self) -> Step | None:
        try:
            step = self._link.poll()
        except WorkerFailure as failure:
            self._failure = failure  # Replacing the worker takes long, so `receive` does it.
            return None
        return step and self._finished(step)

    def render(self) -> Array | None:
        """Returns a picture. If the worker fails there is none, and the next step is lost."""
        self._check_open()
        if self._stepping:
            raise RuntimeError("render() was called between send() and receive().")
        if not self._dead:
            try:
                return self._link.render()
            except WorkerFailure as failure:
                self._handle_exit(failure)
        return None

    def close(self) -> None:
        """Ends the worker, by force after a few seconds. Safe to repeat."""
        self._closed = True
        self._link.close(CLOSE_GRACE_S)

    def _finished(self, step: Step) -> Step:
        self._stepping = False
        if step.games if self.spec.agents else step.endings:
            self._failures_in_a_row = 0
        return step

    def _check_open(self) -> None:
        if self._closed:
            raise EnvError(f"{self._name} is closed.")

    def _handle_exit(self, failure: WorkerFailure) -> None:
        self._check_open()  # Another thread may have closed it, which is no failure.
        report = str(failure) if self._dead else self._link.post_mortem(failure)
        self._dead = True
        self._failures_in_a_row += 1
        if self._failures_in_a_row > self._max_restarts:
            self._closed = True
            if not self._max_restarts:
                raise EnvError(f"{self._name} {report}") from None
            raise EnvError(
                f"{self._name} keeps failing: {self._failures_in_a_row} times in a row with no "
                f"episode finished, and Env.max_restarts is {self._max_restarts}. "
                f"The last time it {report}"
            ) from None
        _LOG.warning(
            "%s is being replaced (%d of at most %d in a row). It %s",
            self._name,
            self._failures_in_a_row,
            self._max_restarts,
            report,
        )

    def _replace(self, seeds: Callable[[], Sequence[int]]) -> Observation:
        while True:
            try:
                self._link = self._relaunch(self.size)
                self._dead = False
                if self._closed:
                    self._link.close()
                    self._check_open()
                self._link.connect()
                self._link.await_spaces()
                if (self._link.spec, self._link.size) != (self.spec, self.size):
                    raise WorkerFailure("came back with other spaces or fewer environments.")
                return self._link.reset(seeds(), self._setup)
            except SettingsError as error:  # The program has gone since the run began.
                self._handle_exit(WorkerFailure(f"could not be started again. {error}"))
            except WorkerFailure as failure:
                self._handle_exit(failure)

    def _spare_seeds(self) -> list[int]:
        """Returns seeds that this batch has not used, and that follow from those it was given."""
        origin = int(np.random.SeedSequence(self._seeds).generate_state(1)[0])
        first = origin + self._spare_seeds_used
        self._spare_seeds_used += self.size
        return [_SPARE_SEEDS + (first + row) % _SPARE_SEEDS for row in range(self.size)]
