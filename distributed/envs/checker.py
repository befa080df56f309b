"""Tries an environment once before a run is launched."""

import contextlib
import dataclasses
import functools
import math
import signal
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import wait
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from distributed.config.credentials import without_secrets
from distributed.config.errors import DeadlineError, EnvError, SettingsError
from distributed.config.settings.shared import Env
from distributed.config.settings.sizes import Horizon
from distributed.config.user_code import own_traceback
from distributed.envs.batches.batch import EnvBatch
from distributed.envs.batches.setup import EpisodeSetup, Hindsight
from distributed.envs.batches.vector import VectorBatch, has_vector_form
from distributed.envs.batches.wrappers import with_bounds_checked
from distributed.envs.horizon import RANDOM_STEPS, measure_horizon
from distributed.envs.opening import open_batches, uses_workers
from distributed.envs.rivalry import Rivalry, measure_rivalry
from distributed.envs.spec.actions import legal_actions
from distributed.envs.spec.fields import ACTING, SEAT, EnvSpec, Observation
from distributed.envs.spec.interpretation import Ranges, with_chosen_sets
from distributed.process.deadlines import Countdown
from distributed.process.threads import call_on_thread

_STEPS = 5
_POLL_S = 0.05
OnObservation = Callable[[EnvSpec, Observation], None]
_MOST_EPISODE_S = 2.0
_CHECKED_HINDSIGHT = Hindsight("future", goals=1, n_steps=1, checks=True)


class StepCost(NamedTuple):
    """What one environment's step takes, by the clock and in CPU time.

    `is_vector` says that it was measured in the environment's own vector form.
    """

    seconds: float
    cpu_seconds: float
    is_vector: bool = False


class EnvReport(NamedTuple):
    """What a check has found.

    Attributes:
        spec: The spaces.
        warnings: About what may give a poor result.
        ranges: Each field's least and greatest value.
        shares_state: Two instances in one process disturb each other.
        has_constant_sum: Its agents gain only at each other's cost, if that was asked.
        opposed_seats: The pairs of agents of which one loses whenever the other gains, likewise.
        step_cost: The median of a few steps. None if workers or the user's function batch them.
        horizon: What random play shows, if that was asked and could be told.
        episode_metrics: Those that an episode of random play ended with, if one was awaited.
    """

    spec: EnvSpec
    warnings: Sequence[str] = ()
    ranges: Ranges = MappingProxyType({})
    shares_state: bool = False
    has_constant_sum: bool = False
    step_cost: StepCost | None = None
    horizon: Horizon | None = None
    episode_metrics: Sequence[str] | None = None
    opposed_seats: Sequence[Sequence[int]] = ()

    def to_json(self) -> dict[str, Any]:
        return self._asdict() | {"spec": self.spec.to_json(), "ranges": dict(self.ranges)}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "EnvReport":
        cost = data["step_cost"] and StepCost(*data["step_cost"])
        return cls(**{**data, "spec": EnvSpec.from_json(data["spec"]), "step_cost": cost})


class Probes(NamedTuple):
    """What a check tries besides a few steps.

    Attributes:
        on_observation: Sees what is acted on.
        plays_games: Several agents play whole games, to show whether their sum is constant.
        has_groups: They are to have several policies, even if their spaces are alike.
        horizon_s: The seconds that measuring the horizon of one agent without images may take.
        attributes: Each of these is set in turn, and tried for a few steps.
        checks_goals: A goal environment's `compute_reward` must agree with its `step`.
        awaits_episode: Random play goes on for a few seconds, until an episode ends.
        set_fields: As in `Policy`, so that random play chooses no absent row.
    """

    on_observation: OnObservation = lambda *_: None
    plays_games: bool = False
    has_groups: bool = False
    horizon_s: float = 0
    attributes: Sequence[Mapping[str, Any]] = ()
    checks_goals: bool = False
    awaits_episode: bool = False
    set_fields: Sequence[str] = ()


_NO_PROBES = Probes()


def check_env(settings: Env, *, user_gin: str = "") -> EnvSpec:
    return examine_env(settings, user_gin=user_gin).spec


def examine_env(
    settings: Env, probes: Probes = _NO_PROBES, *, user_gin: str = "", count: int = 2
) -> EnvReport:
    """Opens one environment, resets it, takes a few legal steps and closes it.

    A vector form, or a function that returns vector environments, is also tried with the number
    that a collector of `count` environments will ask for.

    Each call into it has the deadline that the settings give. One that hangs in this process
    is left behind on a daemon thread.

    Raises:
        SettingsError: It cannot be made, raises, hangs, or gives a value that does not fit.
    """
    once = dataclasses.replace(settings, workers=min(settings.workers, 1), max_restarts=0)
    vector_size = math.ceil(count / max(settings.workers, 1))
    trial = _Trial(once, user_gin, vector_size, probes)
    try:
        return trial.run() if uses_workers(settings) else _run_with_deadlines(trial)
    except (EnvError, DeadlineError) as error:
        raise SettingsError(f"{trial.name} did not pass its check. {error}") from error


class _Trial:
    """The check itself, which says at each stage how long that may take."""

    def __init__(self, settings: Env, user_gin: str, vector_size: int, probes: Probes) -> None:
        self.name = f"The environment {settings.executable or settings.id}"
        self._settings, self._user_gin = settings, user_gin
        self._vector_size = vector_size
        self._probes = probes
        self._rivalry = Rivalry()
        self._episode_metrics: list[str] | None = None
        self._horizon: Horizon | None = None
        self._ranges: dict[str, tuple[float, float]] = {}
        self._begin("Making it", "start_timeout_s")

    def run(self) -> EnvReport:
        batch = self._try(1)
        is_batched_elsewhere = batch.from_vector_function or uses_workers(self._settings)
        if self._vector_size > 1 and batch.from_vector_function:
            batch = self._try(self._vector_size)
        elif self._vector_size > 1 and not is_batched_elsewhere and has_vector_form(self._settings):
            self._try(self._vector_size)
        return EnvReport(
            batch.spec,
            batch.warnings,
            self._ranges,
            has_constant_sum=self._rivalry.has_constant_sum,
            opposed_seats=self._rivalry.opposed_seats,
            step_cost=None if is_batched_elsewhere else self._step_cost,
            horizon=self._horizon,
            episode_metrics=self._episode_metrics,
        )

    def _try(self, size: int) -> EnvBatch:
        self._begin("Making it and its first reset()", "start_timeout_s")
        try:
            batch, *others = open_batches(self._settings, size, user_gin=self._user_gin)
            try:
                times = self._play_each_level(batch)
                seconds, cpu_seconds = (np.median(times, axis=0) / size).tolist()
                self._step_cost = StepCost(seconds, cpu_seconds, isinstance(batch, VectorBatch))
                self._play_on(batch)
            finally:
                self._begin("close()", "step_timeout_s")
                for each in (batch, *others):
                    each.close()
        except SystemExit as error:
            raise EnvError(f"It tried to end the process:\n{own_traceback(error)}") from error
        self.raise_if_late()  # A batch only logs what interrupts its closing.
        return batch

    def _play_each_level(self, batch: EnvBatch) -> list[tuple[float, float]]:
        """Returns what `_play` does for the last."""
        spec = batch.spec = with_chosen_sets(batch.spec, self._probes.set_fields)
        checked = with_bounds_checked(batch, self._settings)
        hindsight = _CHECKED_HINDSIGHT if self._checks_goals(spec) else None
        for attributes in self._probes.attributes or [{}]:
            try:
                batch.set_up(EpisodeSetup(attributes, hindsight=hindsight))
                times = self._play(checked)
            except EnvError as error:
                if attributes:
                    error.args = (f"With the attributes {without_secrets(attributes)}: {error}",)
                raise
        return times

    def _checks_goals(self, spec: EnvSpec) -> bool:
        return self._probes.checks_goals and bool(spec.goal_fields)

    def _play_on(self, batch: EnvBatch) -> None:
        """Measures what takes more than a few steps, if that was asked for."""
        spec = batch.spec
        begin_step = functools.partial(self._begin, "step()", "step_timeout_s")
        probes = self._probes
        if self._checks_goals(spec) or probes.awaits_episode:
            self._play_episodes(batch, RANDOM_STEPS if self._checks_goals(spec) else 0, begin_step)
        if probes.plays_games and len(spec.agents) > 1:
            has_sides = probes.has_groups or bool(spec.kinds)
            self._rivalry = measure_rivalry(batch, begin_step, plays_all=has_sides)
        is_quick = self._step_cost.seconds * RANDOM_STEPS < probes.horizon_s
        if is_quick and not (self._horizon or spec.agents or spec.has_images):
            # The run may be set to survive an environment that fails now and then.
            with contextlib.suppress(EnvError, DeadlineError):
                self._horizon = measure_horizon(batch, begin_step, probes.horizon_s)

    def _play_episodes(self, batch: EnvBatch, steps: int, before_call: Callable[[], None]) -> None:
        """Plays at random for so many steps and to an episode's end, if a few seconds suffice."""
        random = np.random.default_rng(0)
        countdown = Countdown(_MOST_EPISODE_S)
        before_call()
        observation = batch.reset(list(range(batch.size)))
        while countdown.left_s and (steps > 0 or self._episode_metrics is None):
            before_call()
            batch.send(legal_actions(batch.spec, observation, random))
            step = batch.receive()
            observation = step.observation
            steps -= 1
            if ended := step.games if batch.spec.agents else step.endings:
                self._episode_metrics = list(ended[0].metrics)

    def raise_if_late(self) -> None:
        stage, setting, countdown = self._stage
        if not countdown.left_s:
            raise DeadlineError(
                f"{stage} took over {getattr(self._settings, setting):g} s. "
                f"If it is only slow, raise Env.{setting}."
            )

    def _begin(self, stage: str, setting: str) -> None:
        self._stage = stage, setting, Countdown(getattr(self._settings, setting))

    def _play(self, batch: EnvBatch) -> list[tuple[float, float]]:
        """Takes a few steps. Returns the seconds of each, by the clock and in CPU time."""
        spec = batch.spec
        times = []
        random = np.random.default_rng(0)
        self._begin("reset()", "step_timeout_s")
        if batch.from_vector_function:  # Only a second seed shows that EnvPool is given none.
            batch.reset(list(range(1, batch.size + 1)))
            self._begin("reset()", "step_timeout_s")
        every_row = batch.reset(list(range(batch.size)))
        observation = _acting(spec, every_row)
        _check_finite(spec, observation, "reset()")
        for _ in range(_STEPS):
            self._begin("step()", "step_timeout_s")
            self._probes.on_observation(spec, observation)
            actions = legal_actions(spec, every_row, random)
            start = time.perf_counter()
            cpu_start = time.process_time()
            batch.send(actions)
            step = batch.receive()
            times.append((time.perf_counter() - start, time.process_time() - cpu_start))
            every_row = step.observation
            observation = _acting(spec, every_row)
            if (wrong := step.reward[~np.isfinite(step.reward)]).size:
                raise EnvError(f"step() gave the reward {wrong[0]}. Keep it finite.")
            _check_finite(spec, observation, "step()")
            for name, values in observation.items():
                least, most = self._ranges.get(name, (math.inf, -math.inf))
                self._ranges[name] = min(least, float(values.min())), max(most, float(values.max()))
            for ending in step.endings:
                _check_finite(spec, ending.last_observation, "step()")
        return times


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
    outcome = call_on_thread("env-check", trial.run)
    while not wait([outcome], _POLL_S).done:
        trial.raise_if_late()
    return outcome.result()


def _run_under_an_alarm(trial: _Trial) -> EnvReport:
    """Runs the check on the main thread, where a signal interrupts all but native code."""
    handler = signal.signal(signal.SIGALRM, lambda *_: trial.raise_if_late())
    timer = signal.setitimer(signal.ITIMER_REAL, _POLL_S, _POLL_S)
    try:
        return trial.run()
    finally:
        signal.setitimer(signal.ITIMER_REAL, *timer)
        signal.signal(signal.SIGALRM, handler)


def _acting(spec: EnvSpec, observation: Observation) -> Observation:
    """Returns what the rows that are to act see."""
    rows: Any = observation[ACTING] if spec.agents else slice(None)
    seen = {field.name: observation[field.name][rows] for field in spec.recorded}
    if spec.agents:
        seen[SEAT] = np.flatnonzero(rows) % spec.rows_per_env
    return seen


def _check_finite(spec: EnvSpec, observation: Observation, source: str) -> None:
    for field in spec.observation:
        if not np.isfinite(observation[field.name]).all():
            raise EnvError(
                f"{source} gave a NaN or an infinity in the field '{field.name}'. Keep it finite."
            )
