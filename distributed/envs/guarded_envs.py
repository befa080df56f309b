"""Opens a role's environments, with deadlines also for those in its own process."""

import contextlib
import math
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager

from distributed.config.settings.shared import Env
from distributed.config.user_code import start_folder
from distributed.envs.batch import EnvBatch
from distributed.envs.batch_factory import open_batches, uses_workers
from distributed.envs.discrete_bounds import with_bounds_checked
from distributed.process.watchdog import Watchdog


class GuardedEnvs:
    """`name` is what a message calls one of the environments."""

    def __init__(
        self, settings: Env, user_gin: str, watchdog: Watchdog, name: str = "the environment"
    ) -> None:
        self._name = name
        self._settings, self._user_gin, self._watchdog = settings, user_gin, watchdog
        self.feed = watchdog.feed
        self._open = 0

    @contextlib.contextmanager
    def opened(
        self, count: int, *, first_index: int = 0, render: bool = False
    ) -> Iterator[list[EnvBatch]]:
        with self._guarding(f"making {self._name}", "start_timeout_s"):
            batches = open_batches(
                self._settings,
                count,
                render=render,
                user_gin=self._user_gin,
                first_index=first_index,
            )
        self._open += 1
        try:
            yield [with_bounds_checked(batch, self._settings) for batch in batches]
        finally:
            self._open -= 1
            with self._guarding(f"closing {self._name}", "step_timeout_s"):
                for batch in batches:
                    batch.close()
            if not self._open:  # An environment may have moved the process.
                os.chdir(start_folder())

    def stepping(self) -> AbstractContextManager[None]:
        """Guards resets and steps. Call `feed` after each."""
        return self._guarding(f"a reset or step of {self._name}", "step_timeout_s")

    def opponents_move(self) -> AbstractContextManager[None]:
        advice = "If it is only slow, raise Env.step_timeout_s."
        return self._watchdog.guarding("the opponent's move", self._settings.step_timeout_s, advice)

    def _guarding(self, what: str, setting: str) -> AbstractContextManager[None]:
        # Workers keep their own deadlines, and are replaced when they miss one.
        timeout_s = math.inf if uses_workers(self._settings) else getattr(self._settings, setting)
        advice = f"If it is only slow, raise Env.{setting}; with Env.workers it would be replaced."
        return self._watchdog.guarding(what, timeout_s, advice)
