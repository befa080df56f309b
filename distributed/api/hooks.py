"""Runs the user's hooks around one run, for `train` and for a learner that is started alone."""

import contextlib
import dataclasses
import logging
import math
import queue
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from distributed.api.callbacks import (
    Callbacks,
    Event,
    FitnessFn,
    Result,
    call_hook,
    require_callable,
    with_fitness,
)
from distributed.config.errors import DeadlineError, option
from distributed.config.gin.gin_state import operative_bindings
from distributed.config.settings.config import Config
from distributed.config.settings.options import Start
from distributed.launchers.local.launch import EVENT_KINDS
from distributed.process.launcher_link import Message, launcher
from distributed.process.threads import check_threads, start_thread
from distributed.reporting.records.monitor import reported_name
from distributed.storage.atomic_files import write_atomically
from distributed.storage.directory import RunDirectory
from distributed.storage.operative_config import record_operative_config, unused_binding_warnings

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class UserHooks:
    """Given as arguments. The functions replace those named in gin; callbacks come after them."""

    prune_fn: Callable[[Config], Any] | None = None
    fitness_fn: FitnessFn | None = None
    callbacks: Sequence[Any] = ()

    def check(self) -> None:
        require_callable("prune_fn", self.prune_fn)
        require_callable("fitness_fn", self.fitness_fn)
        Callbacks(self.callbacks)


class RunHooks:
    """The hooks of one run: those that `config` names, and those that are `given`."""

    def __init__(self, config: Config, directory: RunDirectory, given: UserHooks) -> None:
        self._config = config
        self._directory = directory
        named = config.hooks
        self._prune_fn = given.prune_fn or (named.prune_fn.load() if named.prune_fn else None)
        self._fitness_fn = given.fitness_fn or (
            named.fitness_fn.load() if named.fitness_fn else None
        )
        self._callbacks = Callbacks([*named.callbacks, *given.callbacks])
        require_callable("prune_fn", self._prune_fn)
        require_callable("fitness_fn", self._fitness_fn)

    def prunes_at_once(self) -> bool:
        """Asks `prune_fn` whether nothing is to be trained."""
        prune_fn = self._prune_fn
        return bool(prune_fn and call_hook("prune_fn", prune_fn, self._config, has_trained=False))

    def prune_untrained(self, start: Start) -> Result:
        """Marks a run that never began as pruned, unless that would cost an earlier one."""
        directory = self._directory
        if directory.holds_a_run() and (start.force or directory.outcome() == "finished"):
            return Result(directory.root, "pruned", -math.inf, None, {})
        if start.force:
            directory.clear()
        self._mark_pruned()
        return self.result()

    def on_event(self, message: Message, order: Callable[[str], None]) -> None:
        """Gives the callbacks a message of the learner. `order` tells it to "stop" or "prune"."""
        path = Path(message.get("path", self._directory.root))
        metrics = message.get("metrics", {})
        self._callbacks.call(Event(message["kind"], message["env_steps"], metrics, path, order))

    @contextlib.contextmanager
    def following_this_process(self, timeout_s: float) -> Iterator[None]:
        """Calls the callbacks, on a thread of their own, for the learner that runs in the block.

        Raises:
            DeadlineError: After the block, no callback returned for `timeout_s`.
        """
        messages: queue.Queue[Message | None] = queue.Queue()

        def call_all() -> None:
            for message in iter(messages.get, None):
                self.on_event(message, launcher().give_order)

        launcher().listeners = dict.fromkeys(EVENT_KINDS, messages.put)
        thread = start_thread("callbacks", call_all)
        try:
            yield
        finally:
            messages.put(None)
        while thread.is_alive():
            waiting = messages.qsize()
            thread.join(timeout_s)
            if thread.is_alive() and messages.qsize() == waiting:
                raise DeadlineError(
                    f"learner: a callback has not returned in {timeout_s:g} s. What was trained "
                    f"is kept. If it is only slow, raise {option('peer_timeout')}."
                )
        check_threads()

    def settle(self) -> None:
        """Carries out a `prune` that came after the learner had finished."""
        if self._callbacks.has_pruned:
            self._mark_pruned()

    def result(self) -> Result:
        """Calls the hooks for the end of a run, and writes its fitness."""
        directory = self._directory
        summary = directory.read_summary()
        score_name = "eval/elo" if directory.ratings.exists() else "eval/return"
        if metric := summary.get("score_metric"):
            score_name = f"eval/{reported_name(metric)}"
        returns = {
            "train/return": summary.get("train_return"),
            score_name: summary.get("eval_return"),
        }
        metrics = {name: value for name, value in returns.items() if value is not None}
        self._callbacks.call(
            Event("end", summary.get("env_steps", 0), metrics, directory.root, lambda _: None)
        )
        if self._callbacks.error:
            raise self._callbacks.error
        if directory.outcome() == "pruned":
            result = Result(directory.root, "pruned", -math.inf, None, summary)
        else:
            score = summary["eval_return"]
            result = Result(directory.root, "finished", score, score, summary)
            result = with_fitness(result, self._fitness_fn)
            self._warn_of_unused_bindings()
        write_atomically(directory.fitness, f"{result.fitness!r}\n")
        return result

    def _warn_of_unused_bindings(self) -> None:
        """Comes last, since a hook may be the only one to use a binding."""
        used = record_operative_config(self._directory, self._config, operative_bindings())
        for warning in unused_binding_warnings(self._config, used):
            _log.warning("%s", warning)

    def _mark_pruned(self) -> None:
        self._directory.root.mkdir(parents=True, exist_ok=True)
        self._directory.mark("pruned")
        self._directory.update_summary(state="pruned")
