"""Tries an environment once before a run is launched."""

import dataclasses
import math
import signal
import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, wait
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from distributed.envs.actions import random_action
from distributed.envs.batch import EnvBatch
from distributed.envs.batch_factory import open_batches, uses_workers
from distributed.envs.spec import ACTING, ACTION_MASK, Array, EnvSpec, Field, Observation
from distributed.envs.start_warnings import Ranges
from distributed.envs.tracebacks import own_traceback
from distributed.process.countdown import Countdown
from distributed.process.threads import start_thread
from distributed.run.errors import DeadlineError, EnvError, SettingsError
from distributed.run.settings import Env

_STEPS = 5
_POLL_S = 0.05

OnObservation = Callable[[EnvSpec, Observation], None]


class EnvReport(NamedTuple):
    """What a check has found: the spaces, warnings, and each field's least and greatest value."""

    spec: EnvSpec
    warnings: Sequence[str] = ()
    ranges: Ranges = MappingProxyType({})

    def to_json(self) -> dict[str, Any]:
        return {"spec": self.spec.to_json(), "warnings": self.warnings, "ranges": dict(self.ranges)}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "EnvReport":
        return cls(EnvSpec.from_json(data["spec"]), data["warnings"], data["ranges"])


def check_env(settings: Env, *, user_gin: str = "") -> EnvSpec:
    return examine_env(settings, user_gin=user_gin).spec


def examine_env(
    settings: Env,
    *,
    user_gin: str = "",
    count: int = 2,
    on_observation: OnObservation = lambda *_: None,
) -> EnvReport:
    """Opens one environment, resets it, takes a few legal steps and closes it.

    A function that returns vector environments is also tried with the number that it will be
    asked for in a collector of `count` environments. `on_observation` sees what is acted on.

    Each call into it has the deadline that the settings give. One that hangs in this process
    is left behind on a daemon thread.

    Raises:
        SettingsError: It cannot be made, raises, hangs, or gives a value that does not fit.
    """
    once = dataclasses.replace(settings, workers=min(settings.workers, 1), max_restarts=0)
    trial = _Trial(once, user_gin, math.ceil(count / max(settings.workers, 1)), on_observation)
    try:
        return trial.run() if uses_workers(settings) else _run_with_deadlines(trial)
    except (EnvError, DeadlineError) as error:
        raise SettingsError(f"{trial.name} did not pass its check. {error}") from error


class _Trial:
    """The check itself, which says at each stage how long that may take."""

    def __init__(
        self, settings: Env, user_gin: str, vector_size: int, on_observation: OnObservation
    ) -> None:
        self.name = f"The environment {settings.executable or settings.id}"
        self._settings, self._user_gin = settings, user_gin
        self._vector_size, self._on_observation = vector_size, on_observation
        self._ranges: dict[str, tuple[float, float]] = {}
        self._begin("Making it", "start_timeout_s")

    def run(self) -> EnvReport:
        batch = self._try(1)
        if batch.from_vector_function and self._vector_size > 1:
            batch = self._try(self._vector_size)
        return EnvReport(batch.spec, batch.warnings, self._ranges)

    def _try(self, size: int) -> EnvBatch:
        self._begin("Making it and its first reset()", "start_timeout_s")
        try:
            batch, *others = open_batches(self._settings, size, user_gin=self._user_gin)
            try:
                self._play(batch)
            finally:
                self._begin("close()", "step_timeout_s")
                for each in (batch, *others):
                    each.close()
        except SystemExit as error:
            raise EnvError(f"It tried to end the process:\n{own_traceback(error)}") from error
        self.raise_if_late()  # A batch only logs what interrupts its closing.
        return batch

    def raise_if_late(self) -> None:
        stage, setting, countdown = self._stage
        if not countdown.left_s:
            raise DeadlineError(
                f"{stage} took over {getattr(self._settings, setting):g} s. "
                f"If it is only slow, raise Env.{setting}."
            )

    def _begin(self, stage: str, setting: str) -> None:
        self._stage = stage, setting, Countdown(getattr(self._settings, setting))

    def _play(self, batch: EnvBatch) -> None:
        spec, random = batch.spec, np.random.default_rng(0)
        self._begin("reset()", "step_timeout_s")
        rows, observation = _acting(spec, batch.reset(list(range(batch.size))))
        _check_values(spec, observation, "reset()")
        actions = np.zeros((batch.size * spec.rows_per_env, *spec.action.shape), spec.action.dtype)
        for _ in range(_STEPS):
            self._begin("step()", "step_timeout_s")
            self._on_observation(spec, observation)
            masks = list(observation[ACTION_MASK]) if spec.masked else [None] * len(actions[rows])
            actions[rows] = [_legal_action(spec.action, mask, random) for mask in masks]
            batch.send(actions.copy())
            step = batch.receive()
            rows, observation = _acting(spec, step.observation)
            for reward in step.reward[~np.isfinite(step.reward)]:
                raise EnvError(f"step() gave the reward {reward}. Keep it finite.")
            _check_values(spec, observation, "step()")
            for name, values in observation.items():
                least, most = self._ranges.get(name, (math.inf, -math.inf))
                self._ranges[name] = min(least, float(values.min())), max(most, float(values.max()))
            for ending in step.endings:
                _check_finite(spec, ending.last_observation, "step()")


def _run_with_deadlines(trial: _Trial) -> EnvReport:
    try:
        return _run_on_a_thread(trial)
    except (EnvError, SettingsError) as error:
        # Signal handlers, event loops and windows ask for the main thread, and say so.
        wants_main_thread = "thread" in str(error.__cause__).lower()
        if not wants_main_thread or threading.current_thread() is not threading.main_thread():
            raise
    return _run_under_an_alarm(trial)


def _run_on_a_thread(trial: _Trial) -> EnvReport:
    outcome: Future[EnvReport] = Future()

    def run() -> None:
        try:
            outcome.set_result(trial.run())
        except BaseException as error:
            outcome.set_exception(error)

    start_thread("env-check", run)
    while not wait([outcome], _POLL_S).done:
        trial.raise_if_late()
    return outcome.result()


def _run_under_an_alarm(trial: _Trial) -> EnvReport:
    """The second choice, because a signal cannot interrupt native code."""
    handler = signal.signal(signal.SIGALRM, lambda *_: trial.raise_if_late())
    timer = signal.setitimer(signal.ITIMER_REAL, _POLL_S, _POLL_S)
    try:
        return trial.run()
    finally:
        signal.setitimer(signal.ITIMER_REAL, *timer)
        signal.signal(signal.SIGALRM, handler)


def _legal_action(field: Field, mask: Array | None, random: np.random.Generator) -> Array:
    if (
        mask is not None
        and not np.logical_or.reduceat(mask, np.cumsum((0, *field.choices[:-1]))).all()
    ):
        raise EnvError("Its action_mask allows no action. Allow one, or end the episode.")
    # Within 1 of zero, since a wide range's far end may be more than a simulator can take.
    return random_action(dataclasses.replace(field, widest_range=0), mask, random)


def _acting(spec: EnvSpec, observation: Observation) -> tuple[Array | slice, Observation]:
    """Returns the rows that are to act, and what they see."""
    rows = observation[ACTING] if spec.agents else slice(None)
    return rows, {field.name: observation[field.name][rows] for field in spec.recorded}


def _check_finite(spec: EnvSpec, observation: Observation, source: str) -> None:
    for field in spec.observation:
        if not np.isfinite(observation[field.name]).all():
            raise EnvError(
                f"{source} gave a NaN or an infinity in the field '{field.name}'. Keep it finite."
            )


def _check_values(spec: EnvSpec, observation: Observation, source: str) -> None:
    _check_finite(spec, observation, source)
    # A Box's bounds are often only nominal, but an unknown choice cannot be encoded.
    for field in (field for field in spec.observation if field.kind != "box"):
        values, (low, high) = observation[field.name].reshape(-1, field.size), field.bounds
        for row, index in np.argwhere((values < low) | (values > high)):
            raise EnvError(
                f"{source} gave {values[row, index]} in the field '{field.name}', whose space "
                f"runs from {low[index]} to {high[index]}. Correct the observation or "
                "observation_space."
            )
