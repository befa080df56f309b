"""The user's callbacks, and the events and the results that they are given."""

import dataclasses
import functools
import inspect
import traceback
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from distributed.config.errors import RollcastError, SettingsError
from distributed.config.values import Reference

_EVENT_KINDS = ("update", "evaluation", "checkpoint", "end")
_running_hooks: list[str] = []


@dataclasses.dataclass(frozen=True)
class Event:
    """Something that happened in a run. The run has gone on meanwhile.

    Attributes:
        kind: "update", "evaluation", "checkpoint" or "end".
        env_steps: The run's steps when it happened.
        metrics: By the names of metrics.csv, such as "train/return" or "eval/return".
        path: The checkpoint's folder, or else the run directory.
    """

    kind: str
    env_steps: int
    metrics: Mapping[str, float]
    path: Path
    _order: Callable[[str], None] = dataclasses.field(repr=False, compare=False)

    def stop(self) -> None:
        """Ends the run early and well: it is exported, scored and marked `finished`."""
        self._order("stop")

    def prune(self) -> None:
        """Abandons the run: it is saved and marked `pruned`, and its fitness is -inf."""
        self._order("prune")


class Callback:
    """Override any of these. A plain function of an `Event` also serves, and gets all four."""

    def on_update(self, event: Event) -> None:
        """Receives each row of metrics, so every `Run.log_freq` steps."""

    def on_evaluation(self, event: Event) -> None:
        """Receives each score."""

    def on_checkpoint(self, event: Event) -> None:
        """Receives each checkpoint, once it is complete."""

    def on_end(self, event: Event) -> None:
        """Receives the end, once the run is finished or pruned and its files are complete."""


class HookError(RollcastError):
    """The user's own code raised. That exception is the cause of this one."""


class Callbacks:
    """Calls each in turn. After one has raised, none is called again and the run is stopped.

    Attributes:
        error: What to raise once the run has ended.
        has_pruned: One of them has asked for that.
    """

    def __init__(self, callbacks: Sequence[Any]) -> None:
        self.error: HookError | None = None
        self.has_pruned = False
        self._callbacks = [_instance(each) for each in callbacks]

    def call(self, event: Event) -> None:
        def order(kind: str) -> None:
            self.has_pruned |= kind == "prune"
            event._order(kind)

        heeded = dataclasses.replace(event, _order=order)
        for callback in self._callbacks:
            is_object = _has_methods(callback)
            method = getattr(callback, f"on_{event.kind}", None) if is_object else callback
            if method and not self.error:
                try:
                    call_hook("The callback", method, heeded, has_trained=True)
                except HookError as error:
                    self.error = error
                    event.stop()


def is_in_hook() -> bool:
    return bool(_running_hooks)


def call_hook(label: str, hook: Callable[..., Any], *arguments: Any, has_trained: bool) -> Any:
    _running_hooks.append(label)
    try:
        return hook(*arguments)
    except Exception as error:
        name = getattr(hook, "__qualname__", repr(hook))
        place = traceback.extract_tb(error.__traceback__)[-1]
        kept = " What was trained is kept." if has_trained else ""
        raise HookError(
            f"{label} {name} raised {error!r} at {place.filename}:{place.lineno}.{kept}"
        ) from error
    finally:
        _running_hooks.remove(label)


def require_callable(name: str, hook: Any) -> None:
    """Finds a mistake before the run that would otherwise show only after it."""
    if hook is not None and not callable(hook):
        raise SettingsError(f"{name} must be a function, not {hook!r}.")


def _instance(callback: Any) -> Any:
    is_class = inspect.isclass(callback)
    if isinstance(callback, Reference):
        callback = callback.load()
        is_class = inspect.isclass(
            callback.func if isinstance(callback, functools.partial) else callback
        )
    if is_class:
        callback = call_hook("Making the callback", callback, has_trained=False)
    if not (callable(callback) or _has_methods(callback)):
        raise SettingsError(f"{callback!r} is neither a function nor a distributed.Callback.")
    return callback


def _has_methods(callback: Any) -> bool:
    return any(hasattr(callback, f"on_{kind}") for kind in _EVENT_KINDS)


@dataclasses.dataclass(frozen=True)
class Result:
    """How a run or an evaluation ended.

    Attributes:
        root_dir: The run directory.
        state: "finished" or "pruned".
        fitness: What `fitness_fn` returned; by default `eval_return`; -inf if pruned.
        eval_return: The final or evaluated policy's mean return, or `Evaluation.metric`. If it
            was scored against opponents, its Elo.
        summary: The content of summary.json, pretrain.json or, for `evaluate`, play.json.
    """

    root_dir: Path
    state: str
    fitness: float
    eval_return: float | None
    summary: Mapping[str, Any] = dataclasses.field(repr=False)


FitnessFn = Callable[[Result], float]


def with_fitness(result: Result, fitness_fn: FitnessFn | None) -> Result:
    if fitness_fn is None:
        return result
    value = call_hook("fitness_fn", fitness_fn, result, has_trained=True)
    try:
        return dataclasses.replace(result, fitness=float(value))
    except (TypeError, ValueError) as error:
        raise HookError(f"fitness_fn must return a number, not {value!r}.") from error
