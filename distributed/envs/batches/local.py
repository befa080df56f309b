"""Steps environments one after another in this process.

Workers run this under other interpreters, so it needs only NumPy and the environment's packages.
"""

import dataclasses
import inspect
import logging
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from distributed.config.errors import EnvError, RollcastError, SettingsError, option
from distributed.config.settings.shared import Env
from distributed.config.user_code import own_traceback
from distributed.envs.adapters.attributes import find_method
from distributed.envs.adapters.normalizers import normalized_signals
from distributed.envs.adapters.old_gym import layers_of, time_limit_of
from distributed.envs.adapters.rendering import frame_rate_of, picture_of
from distributed.envs.adapters.vector_function import vector_function_of
from distributed.envs.batches.batch import Ending, Step
from distributed.envs.batches.goals import GoalRecorder
from distributed.envs.batches.setup import EpisodeSetup, Setups
from distributed.envs.make.factory import env_warnings, make_env
from distributed.envs.spec import observations
from distributed.envs.spec.actions import as_env_action
from distributed.envs.spec.fields import (
    ACTION_MASK,
    DESIRED_GOAL,
    PLAIN_OBSERVATION,
    Array,
    EnvSpec,
    Observation,
)
from distributed.envs.spec.spaces import spec_of

_MOST_EMPTY_EPISODES = 1000
_MISSIONS_COMPARED = 32
_made_here: set[str] = set()


class OnePerProcessError(SettingsError):
    """Settings that made an environment in this process have failed to make another."""


class LocalBatch:
    """An `EnvBatch` that resets an environment on the step that ends its episode.

    It keeps no deadlines: its caller's watchdog does. Making it resets the first environment
    once, because only a reset can show that there is an action mask.

    Raises:
        SettingsError: The environment cannot be made, or has an unsupported space.
        EnvError: From any call: the environment raised, or gave a value that does not fit.
    """

    _terminated: Array
    _truncated: Array
    _has_flags: bool

    def __init__(self, settings: Env, size: int, render: bool = False, first: Any = None) -> None:
        """Takes over `first`, if the first environment has been made already."""
        self.size = size
        self._settings = settings
        self._can_render = render
        self._tasks: list[Any] = [None] * size
        self._skipped = [0] * size
        self._setups = Setups(size)
        self._recorders: dict[int, GoalRecorder] = {}
        self._envs: list[Any] = [] if first is None else [first]
        try:
            for row in range(len(self._envs), size):
                self._envs.append(make_another(settings, render and row == 0))
            self._mask_methods = [mask_method(env) for env in self._envs]
            limit = time_limit_of(self._envs[0])
            self.spec = dataclasses.replace(self._find_spec(), time_limit=limit)
            self._missions = observations.ConstantMissions(
                settings, self._envs[0].observation_space
            )
            if self._missions.keys:
                for seed in range(_MISSIONS_COMPARED):
                    self._missions.check(self._reset(0, seed)[0])
            self.warnings: Sequence[str] = env_warnings(self._envs[0], settings)
            self.from_vector_function = vector_function_of(self._envs[0]) is not None
            self.render_fps = frame_rate_of(self._envs[0])
        except BaseException:
            self.close()
            raise
        self._steps = [env.step for env in self._envs]
        self._actions: Any = ()
        observation = {f.name: np.zeros((size, *f.shape), f.dtype) for f in self.spec.inputs}
        self._write_into(Step(observation, np.zeros(size), *np.zeros((2, size), bool)))

    def set_up(self, setup: EpisodeSetup) -> None:
        self._setups.newest = setup

    def reset(self, seeds: Sequence[int]) -> Observation:
        for row, seed in zip(range(self.size), seeds, strict=True):
            self._skipped[row] = 0
            self._start(row, int(seed))
        observations.check_masks(self.spec, self._observation)
        return self._observation

    def send(self, actions: Array) -> None:
        field = self.spec.action
        # A fresh array, so that an environment may keep or change its row.
        own = np.array(actions, field.dtype).reshape(self.size, *field.shape)
        if field.parts:
            self._actions = [as_env_action(field, row) for row in own]
        else:
            self._actions = own.tolist() if field.kind == "discrete" else own

    def in_place(self, actions: Array, results: Step) -> Callable[[], Step]:
        """Returns `send` and `receive` in one, which from now on read and write these arrays."""
        self._write_into(results)
        is_discrete = self.spec.action.kind == "discrete"
        numbers = actions.data

        def step() -> Step:
            if is_discrete:
                self._actions = numbers.tolist()
            else:
                self.send(actions)
            return self.receive()

        return step

    def receive(self) -> Step:
        # The hot loop: whatever it needs is a local, and the usual case calls only the step.
        steps, rewards, masked, plain, shape, dtype = self._hot
        ndarray = np.ndarray
        if self._has_flags:
            self._terminated[:] = self._truncated[:] = self._has_flags = False
        endings = []
        try:
            for row, action in enumerate(self._actions):
                result = steps[row](action)
                try:
                    seen, reward, terminated, truncated, info = result
                    ended = True if terminated or truncated else False  # noqa: SIM210 (no call)
                except (TypeError, ValueError):
                    raise _malformed_step(result) from None
                rewards[row] = (
                    reward
                    if isinstance(reward, float)
                    else observations.number_of("reward", reward)
                )
                if ended:
                    endings.append(self._end(row, seen, terminated, truncated, info))
                    continue
                if type(seen) is ndarray and seen.shape == shape and seen.dtype is dtype:
                    plain[row] = seen
                else:
                    self._store(row, seen)
                if masked or (info and ACTION_MASK in info):
                    self._store_mask(row, seen, info)
        except RollcastError:
            raise
        except Exception as error:
            raise _crash(self._settings.id, "step", error) from error
        if masked:
            observations.check_masks(self.spec, self._observation)
        return self._usual._replace(endings=endings) if endings else self._usual

    def render(self) -> Array | None:
        picture = picture_of(self._envs[0]) if self._can_render else None
        self._can_render = picture is not None
        return picture

    def close(self) -> None:
        close_all(self._envs, self._settings)

    def _write_into(self, arrays: Step) -> None:
        self._usual = arrays
        self._has_flags = False
        self._observation, rewards, self._terminated, self._truncated = arrays[:4]
        self._store_leaves = observations.leaf_storer(self.spec.observation, self._observation)
        first = self.spec.observation[0]
        plain = self._observation[first.name]
        is_plain = [field.name for field in self.spec.observation] == [PLAIN_OBSERVATION]
        shape = first.shape if is_plain else None
        self._hot: Any = self._steps, rewards.data, self.spec.masked, plain, shape, plain.dtype

    def _find_spec(self) -> EnvSpec:
        env = self._envs[0]
        spec = spec_of(env.observation_space, env.action_space)
        if any(field.name.startswith(DESIRED_GOAL) for field in spec.observation):
            computes_rewards = find_method(env, "compute_reward") is not None
            spec = dataclasses.replace(spec, computes_rewards=computes_rewards)
        if "normalizers" not in self._settings.tolerate:
            spec = dataclasses.replace(spec, replaced_normalizers=normalized_signals(env))
        if not spec.action.has_choices or spec.masked:
            return spec
        if self._mask_methods[0]:
            return dataclasses.replace(spec, masked=True)
        observation, info = self._reset(0, seed=0)
        masked = ACTION_MASK in info or observations.has_undeclared_mask(
            observation, self._settings
        )
        return dataclasses.replace(spec, masked=masked)

    def _reset(self, row: int, seed: int | None) -> tuple[Any, Mapping[str, Any]]:
        """Passes over the episodes that have no decision, and counts them."""
        for _ in range(_MOST_EMPTY_EPISODES):
            result = call_env(self._settings.id, "reset", self._envs[row].reset, seed=seed)
            if not (
                isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Mapping)
            ):
                raise EnvError(
                    f"reset() returned {result!r:.80}. It must return (observation, info)."
                )
            if not result[1].get(observations.NO_DECISION):
                return result
            seed = None
            self._skipped[row] = self._skipped[row] + 1
        raise EnvError(
            f"{_MOST_EMPTY_EPISODES:,} episodes of {self._settings.id} in a row had no decision."
        )

    def _start(self, row: int, seed: int | None) -> None:
        self._setups.before_reset(row, self._envs[row])
        if hindsight := self._setups.newest.hindsight:
            if row not in self._recorders:
                self._recorders[row] = GoalRecorder(self._envs[row], hindsight)
                self._steps[row] = self._recorders[row].step
            self._recorders[row].start(seed)
        observation, info = self._reset(row, seed)
        self._tasks[row] = info.get(self._settings.task_key or "")
        self._store(row, observation)
        if self.spec.masked:
            self._store_mask(row, observation, info)

    def _end(
        self, row: int, observation: Any, terminated: Any, truncated: Any, info: Any
    ) -> Ending:
        self._terminated[row], self._truncated[row] = bool(terminated), bool(truncated)
        self._has_flags = True
        last = observations.leaves_of(self.spec.observation, observation)
        if self.spec.masked:
            mask = None if terminated else self._read_mask(row, observation, info)
            last[ACTION_MASK] = observations.last_mask(self.spec.action, mask)
        task = observations.task_of(self._settings.task_key, info, self._tasks[row])
        metrics = observations.metrics_of(self._settings.info_metrics, info)
        self._setups.add_level(row, metrics)
        relabeling = self._recorders[row].finish(bool(terminated)) if self._recorders else None
        ending = Ending(row, last, metrics, task, self._skipped[row], relabeling)
        self._skipped[row] = 0
        self._start(row, None)
        return ending

    def _store(self, row: int, observation: Any) -> None:
        self._store_leaves(observation, row)
        if self._missions.keys:
            self._missions.check(observation)
        if not self.spec.masked and observations.has_undeclared_mask(observation, self._settings):
            self._store_mask(row, observation, {})

    def _read_mask(self, row: int, observation: Any, info: Any) -> Array | None:
        method = self._mask_methods[row]
        mask = (
            call_env(self._settings.id, "action_masks", method)
            if method
            else observations.mask_in(observation)
        )
        mask = (info or {}).get(ACTION_MASK) if mask is None else mask
        return None if mask is None else observations.mask_of(self.spec.action, mask)

    def _store_mask(self, row: int, observation: Any, info: Any) -> None:
        if not self.spec.action.has_choices:
            return
        mask = self._read_mask(row, observation, info) if self.spec.masked else None
        if mask is None:
            raise EnvError(
                "The action_mask comes only at times. Give it after every reset() and step()."
            )
        self._observation[ACTION_MASK][row] = mask


def call_env(name: Any, method: str, function: Callable[..., Any], /, **kwargs: Any) -> Any:
    """Calls a method of the environment `name`, and turns what that raises into an `EnvError`."""
    try:
        return function(**kwargs)
    except RollcastError:
        raise
    except Exception as error:
        raise _crash(name, method, error) from error


def _crash(name: Any, method: str, error: Exception) -> EnvError:
    return EnvError(f"{name} failed in {method}():\n{own_traceback(error)}")


def close_all(envs: list[Any], settings: Env) -> None:
    """Empties the list, so it is safe to repeat."""
    while envs:
        try:
            envs.pop().close()
        except Exception as error:  # It must hide no earlier fault, nor leave the rest open.
            logging.warning("%s failed to close: %r", settings.id, error)


def make_another(settings: Env, render: bool) -> Any:
    """Makes an environment, or raises `OnePerProcessError` if that has worked only once."""
    made_from = repr((settings.id, settings.kwargs, settings.wrappers))
    try:
        env = make_env(settings, render=render)
    except SettingsError as error:
        if made_from not in _made_here:
            raise
        raise OnePerProcessError(
            "A second environment cannot be made in this process. If it allows only one, make "
            f"Env.workers as many as {option('envs_per_collector')}. {error}"
        ) from error
    _made_here.add(made_from)
    return env


def mask_method(env: Any) -> Callable[[], Any] | None:
    for layer in layers_of(env):
        # A static look-up, since some wrappers forward attributes and warn about it.
        defined = inspect.getattr_static(layer, "action_masks", None) is not None
        if defined and callable(layer.action_masks):
            return layer.action_masks
    return None


def _malformed_step(result: Any) -> EnvError:
    return EnvError(
        f"step() returned {result!r:.200}. It must return (observation, reward, terminated, "
        "truncated, info), where terminated and truncated are single flags."
    )
