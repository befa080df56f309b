"""Makes one environment from its settings."""

import contextlib
import copy
import dataclasses
import importlib
import itertools
import logging
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from distributed.config.errors import Interrupted, RollcastError, SettingsError, option
from distributed.config.settings.shared import Env
from distributed.config.user_code import import_object, own_traceback, owns_process
from distributed.config.values import Reference
from distributed.envs.adapters import kinds, old_gym, rendering
from distributed.envs.adapters.env_function import EnvFunction, Wrappers, call_wrapper
from distributed.envs.adapters.normalizers import normalized_signals
from distributed.envs.adapters.old_gym import layers_of
from distributed.envs.make import registry

_RGB = "rgb_array"
_first_folders: dict[str, str] = {}
_BASE_ENV = getattr(old_gym.gymnasium, "Env", None)
_NES_BUTTON_COMBINATIONS = 256


if TYPE_CHECKING:
    import gymnasium


class NoSimulatorError(SettingsError):
    """What was made has spaces, and cannot be stepped."""


def make_env(settings: Env, render: bool = False) -> "gymnasium.Env[Any, Any]":
    """Returns the environment with its time limit and then its wrappers, in the Gymnasium API.

    One of PettingZoo keeps its own API, and gets only the wrappers.

    Args:
        settings: What to make.
        render: Ask for RGB pictures, if the environment offers them.

    Raises:
        SettingsError: It cannot be made.
    """
    env_id = required_id(settings)
    rendering.prepare_pygame()
    with explained(env_id):
        if env_id in _first_folders:  # Making one may move the process, by a relative path.
            os.chdir(_first_folders[env_id])
        found = registry.find(env_id)
        if owns_process():
            _first_folders.setdefault(env_id, os.getcwd())
        if callable(found):
            function = EnvFunction(env_id, found, settings.kwargs, settings.tolerate)
            env, function = _create(function, render, settings)
            env = _wrap(env, function, settings.max_episode_steps, settings.wrappers)
        else:
            env = _make_registered(found, settings, render)
        if render:
            rendering.guard_mujoco(env)
        return env


def required_id(settings: Env) -> str:
    """Returns `Env.id`, or raises `SettingsError` if there is none."""
    if not settings.id:
        raise SettingsError(
            f"No environment is set. Give {option('env')} (Env.id), {option('env_executable')} "
            f"(Env.executable) or a preset, such as {option('gin_files', 'cartpole_ppo.gin')}."
        )
    return settings.id


@contextlib.contextmanager
def explained(env_id: str) -> Iterator[None]:
    """Turns whatever is raised while an environment is made into a `SettingsError`."""
    try:
        yield
    except (Exception, SystemExit) as error:
        if missing := registry.explain_missing_extra(env_id, error):
            raise missing from error
        if isinstance(error, RollcastError):
            raise
        trace = own_traceback(error)
        advice = "Correct it, Env.kwargs or Env.wrappers."
        # EnvPool refuses a batch_size above num_envs, which is 1 at first, with a bare assert.
        if isinstance(error, AssertionError) and "envpool" in trace and '["batch_size"]' in trace:
            advice = "An asynchronous EnvPool is not supported. Leave batch_size out."
        raise SettingsError(
            f"The environment {env_id} cannot be made. {advice}\n{trace}"
        ) from error


def _make_registered(entry: Any, settings: Env, render: bool) -> Any:
    """Does the work of `gymnasium.make`, which refuses old environments and adds slow checks."""
    kwargs = {
        **(getattr(entry, "kwargs", None) or getattr(entry, "_kwargs", {})),
        **settings.kwargs,
    }
    own_limit = kwargs.pop("max_episode_steps", None) or entry.max_episode_steps
    kwargs.pop("disable_env_checker", None)
    creator = entry.entry_point if callable(entry.entry_point) else import_object(entry.entry_point)
    env, function = _create(
        EnvFunction(entry.id, creator, kwargs, settings.tolerate), render, settings
    )

    # Some wrappers read the id and the keyword arguments from here.
    made_from = copy.copy(entry)
    made_from.kwargs = kwargs
    made_from.max_episode_steps = None
    made_from.additional_wrappers = ()
    if not _has_other_api(env):
        getattr(env, "unwrapped", env).spec = made_from

    registered = [
        Reference(wrapper.entry_point, wrapper.kwargs or {})
        for wrapper in getattr(entry, "additional_wrappers", ())
    ]
    limit = settings.max_episode_steps or (None if own_limit == -1 else own_limit)
    return _wrap(env, function, limit, [*registered, *settings.wrappers])


def _create(function: EnvFunction, render: bool, settings: Env) -> tuple[Any, EnvFunction]:
    """Returns what the function makes, and the function that makes more of the same."""
    if settings.spaces_only:
        from distributed.envs.adapters.spaces_only import SpaceSampler

        return SpaceSampler(function()), function
    _prepare_mujoco()
    rendering.prefer_offscreen_driver()
    if render and function.kwargs.get("render_mode") is None and _may_offer_rgb(function.function):
        rendered = dataclasses.replace(function, kwargs={**function.kwargs, "render_mode": _RGB})
        try:
            return _call(rendered), rendered
        except Exception as error:
            # Any fault that is not about rendering comes back below.
            if isinstance(error, RollcastError) and not isinstance(error, SettingsError):
                raise
    return _call(function), function


def _call(function: EnvFunction) -> Any:
    """Tries `Env.kwargs` alone first: to a single environment, `num_envs` may mean anything."""
    try:
        env = function()
    except Interrupted:
        raise
    except Exception as error:
        more = {"num_envs": 1} if function.takes("num_envs") else {}
        more |= {"seed": 0} if function.needs("seed") else {}
        if not more:
            raise
        failure = error
    else:
        return env if _has_other_api(env) else _checked(function.name, env)
    env = function(**more)
    if _has_other_api(env):
        return env
    # Every instance would get the same seed, or a num_envs in place of its own default.
    if "seed" in more or not function.needs("num_envs"):
        getattr(env, "close", lambda: None)()
        raise failure
    return _checked(function.name, env)


def _has_other_api(env: Any) -> bool:
    return kinds.is_vector(env) or kinds.is_time_step_env(env)


def _prepare_mujoco() -> None:
    """Mends two habits of MuJoCo's, if the environment has imported that."""
    if not (mujoco := sys.modules.get("mujoco")):
        return
    if mujoco.get_mju_user_warning() is None:  # It would write MUJOCO_LOG.TXT.
        mujoco.set_mju_user_warning(lambda text: logging.info("MuJoCo: %s", text))
    # Gymnasium-Robotics compares a joint's type with a NumPy integer, which newer releases deny.
    joint = mujoco.mjtJoint
    if not joint.mjJNT_HINGE == np.int32(joint.mjJNT_HINGE.value):  # noqa: SIM201 (!= is apart)
        joint.__eq__ = lambda self, other: other == self.value


def _may_offer_rgb(creator: Callable[..., Any]) -> bool:
    metadata = getattr(creator, "metadata", None)
    modes = metadata.get("render_modes") if isinstance(metadata, Mapping) else None
    return not modes or _RGB in modes


def _wrap(
    env: Any, function: EnvFunction, limit: int | None, references: Sequence[Reference]
) -> Any:
    wrappers = [(reference.target(), reference) for reference in references]
    if kinds.is_multi_agent(env):
        env = _apply(wrappers, env)
        # Its batch applies the limit, unless a wrapper has left one agent.
        return env if kinds.is_multi_agent(env) else old_gym.adapted(env, limit)
    if old_gym.gymnasium is None and _has_other_api(env):
        raise SettingsError(
            f"What {function.name} returned needs Gymnasium to be adapted. "
            f"Run: {sys.executable} -m pip install gymnasium"
        )
    if kinds.is_vector(env):
        from distributed.envs.adapters.one_row import one_row

        own = _leading(wrappers, kinds.is_vector)
        env = one_row(env, function, limit, own)
    elif kinds.is_time_step_env(env):
        from distributed.envs.adapters.time_step import TimeStepAdapter

        own = _leading(wrappers, kinds.is_time_step_env)
        env, limit = TimeStepAdapter(env, function, limit, own), None
    elif own := _leading(wrappers, old_gym.is_old_wrapper):
        if limit is not None:
            env = importlib.import_module("gym.wrappers").TimeLimit(env, limit)
        env, limit = _apply(own, env), None
    env = _apply(wrappers[len(own) :], old_gym.adapted(env, limit))
    function.replace_normalizers(env)
    return env


def _leading(wrappers: Wrappers, is_of_kind: Callable[[Any], bool]) -> Wrappers:
    return list(itertools.takewhile(lambda each: is_of_kind(each[0]), wrappers))


def _apply(wrappers: Wrappers, env: Any) -> Any:
    for wrapper, reference in wrappers:
        name = f"the wrapper {reference.path}"
        _refuse_other_api(name, wrapper)
        env = call_wrapper(wrapper, reference, env)
        _refuse_other_api(name, env)
        _checked(name, env)
    return env


def _refuse_other_api(name: str, wrapper: Any) -> None:
    if _has_other_api(wrapper):
        kind = "a vector" if kinds.is_vector(wrapper) else "a TF-Agents or dm_env"
        raise SettingsError(
            f"Env.wrappers gives {name} a single Gymnasium environment, but it is for {kind} "
            "environment. Such a wrapper must be a class, and come first in the list, around an "
            "environment of its own kind. Or apply it in the function that makes the environment."
        )


def _checked(name: str, env: Any) -> Any:
    for member in ("observation_space", "action_space", "reset", "step"):
        found = getattr(env, member, None)
        is_abstract = getattr(found, "__func__", None) is getattr(_BASE_ENV, "step", NotImplemented)
        if found is None or is_abstract:
            raise (SettingsError if member.endswith("space") else NoSimulatorError)(
                f"What {name} returned ({type(env).__name__}) has no {member}. "
                "An environment needs reset, step, observation_space and action_space."
            )
    return env


def env_warnings(env: Any, settings: Env) -> list[str]:
    """Looks at the wrappers and the spaces of a made environment."""
    found = []
    if "normalizers" in settings.tolerate and (signals := normalized_signals(env)):
        found.append(
            f"A wrapper normalises the {' and '.join(signals)} by statistics that evaluation and "
            "exports lack, so scores are wrong. Train a new run without 'normalizers' in "
            "Env.tolerate."
        )
    classes = {base.__name__ for layer in layers_of(env) for base in type(layer).__mro__}
    is_raw = getattr(env.action_space, "n", None) == _NES_BUTTON_COMBINATIONS
    if is_raw and "SuperMarioBrosEnv" in classes:
        found.append(
            "This is the raw game, with 256 actions and unprocessed frames, which hardly learns. "
            "Give --gin_files=mario_ppo.gin instead of --env."
        )
    return found
