"""Opens a role's environments, in this process or in workers, with a deadline for every call."""

import contextlib
import dataclasses
import logging
import math
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager

from distributed.config.settings.shared import Env
from distributed.config.user_code import start_folder
from distributed.envs.batches.batch import EnvBatch
from distributed.envs.batches.factory import open_local
from distributed.envs.batches.local import OnePerProcessError
from distributed.envs.batches.setup import NO_SETUP, EpisodeSetup
from distributed.envs.batches.vector import open_vector
from distributed.envs.batches.wrappers import with_bounds_checked
from distributed.envs.make.factory import required_id
from distributed.process.deadlines import Watchdog

_log = logging.getLogger(__name__)


def uses_workers(settings: Env) -> bool:
    """Tells whether the environments run in other processes, which keep their own deadlines."""
    return bool(settings.workers or settings.python or settings.executable)


def open_batches(
    settings: Env, count: int, *, render: bool = False, user_gin: str = "", first_index: int = 0
) -> list[EnvBatch]:
    """Opens `count` environments, as batches whose sizes sum to it.

    Args:
        settings: What to open, and where.
        count: How many.
        render: Make the first environment able to give pictures, if it can be.
        user_gin: The user's own gin bindings, for workers. This process has applied them already.
        first_index: What `{worker}` stands for in the first simulator build.

    Raises:
        SettingsError: No environment is set, or it cannot be made.
    """
    if not settings.executable:
        required_id(settings)
    if uses_workers(settings):
        from distributed.envs.workers.launch import open_workers

        return open_workers(
            settings, count, render=render, user_gin=user_gin, first_index=first_index
        )
    vector = open_vector(settings, count) if count > 1 and not render else None
    try:
        return [vector or open_local(settings, count, render)]
    except OnePerProcessError as error:
        _log.warning(
            "%s cannot be made twice in a process (%s), so each gets a worker process.",
            settings.id,
            str(error).splitlines()[-1],
        )
    apart = dataclasses.replace(settings, workers=count)
    return open_batches(apart, count, render=render, user_gin=user_gin, first_index=first_index)


class GuardedEnvs:
    """Opens environments under a watchdog.

    `name` is what a message calls one of them, and `setup` is what they all start with.
    """

    def __init__(
        self,
        settings: Env,
        user_gin: str,
        watchdog: Watchdog,
        name: str = "the environment",
        setup: EpisodeSetup = NO_SETUP,
    ) -> None:
        self._name = name
        self._setup = setup
        self._settings, self._user_gin, self._watchdog = settings, user_gin, watchdog
        self.feed_watchdog = watchdog.feed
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
            for batch in batches:
                batch.set_up(self._setup)
            yield [with_bounds_checked(batch, self._settings) for batch in batches]
        finally:
            self._open -= 1
            with self._guarding(f"closing {self._name}", "step_timeout_s"):
                for batch in batches:
                    batch.close()
            if not self._open:  # An environment may have moved the process.
                os.chdir(start_folder())

    def stepping(self) -> AbstractContextManager[None]:
        """Guards resets and steps. Call `feed_watchdog` after each."""
        return self._guarding(f"a reset or step of {self._name}", "step_timeout_s")

    def opponents_move(self) -> AbstractContextManager[None]:
        advice = "If it is only slow, raise Env.step_timeout_s."
        return self._watchdog.guarding("the opponent's move", self._settings.step_timeout_s, advice)

    def _guarding(self, what: str, setting: str) -> AbstractContextManager[None]:
        # Workers keep their own deadlines, and are replaced when they miss one.
        timeout_s = math.inf if uses_workers(self._settings) else getattr(self._settings, setting)
        advice = f"If it is only slow, raise Env.{setting}; with Env.workers it would be replaced."
        return self._watchdog.guarding(what, timeout_s, advice)
