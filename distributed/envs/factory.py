"""Makes one environment from its settings."""

import contextlib
import copy
import importlib
import inspect
import itertools
import logging
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from distributed.envs import registry, rendering
from distributed.envs.adapters import old_gym
from distributed.envs.tracebacks import own_traceback
from distributed.run.errors import RollcastError, SettingsError, did_you_mean
from distributed.run.references import Reference, evaluated, import_object
from distributed.run.settings import Env
from distributed.run.user_code import owns_process
from distributed.run.values import expressions_in

if TYPE_CHECKING:
    import gymnasium

_first_folders: dict[str, str] = {}


def make_env(settings: Env, render: bool = False) -> "gymnasium.Env[Any, Any]":
    """Returns the environment with its time limit and then its wrappers, in the Gymnasium API.

    Args:
        settings: What to make.
        render: Ask for RGB pictures, if the environment offers them.

    Raises:
        SettingsError: It cannot be made.
    """
    env_id = required_id(settings)
    rendering.prepare_pygame()
    with _explained(env_id):
        if env_id in _first_folders:  # Making one may move the process, by a relative path.
            os.chdir(_first_folders[env_id])
        found = registry.find(env_id)
        if owns_process():
            _first_folders.setdefault(env_id, os.getcwd())
        if callable(found):
            env = _create(env_id, found, settings.kwargs, render)
            env = _wrap(env, settings.max_episode_steps, settings.wrappers)
        else:
            env = _make_registered(found, settings, render)
        if render:
            rendering.guard_mujoco(env)
        return env


def required_id(settings: Env) -> str:
    """Returns `Env.id`, or raises `SettingsError` if there is none."""
    if not settings.id:
        raise SettingsError(
            "No environment is set. Give --env (Env.id), --env_executable (Env.executable) "
            "or a preset, such as --gin_files=cartpole_ppo.gin."
        )
    return settings.id


@contextlib.contextmanager
def _explained(env_id: str) -> Iterator[None]:
    try:
        yield
    except (Exception, SystemExit) as error:
        if missing := registry.explain_missing_extra(env_id, error):
            raise missing from error
        if isinstance(error, RollcastError):
            raise
        raise SettingsError(
            f"The environment {env_id} cannot be made. Correct it, Env.kwargs or Env.wrappers.\n"
            + own_traceback(error)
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
    env = _create(entry.id, creator, kwargs, render)

    # Some wrappers read the id and the keyword arguments from here.
    made_from = copy.copy(entry)
    made_from.kwargs, made_from.max_episode_steps, made_from.additional_wrappers = kwargs, None, ()
    getattr(env, "unwrapped", env).spec = made_from

    registered = [
        Reference(wrapper.entry_point, wrapper.kwargs or {})
        for wrapper in getattr(entry, "additional_wrappers", ())
    ]
    limit = settings.max_episode_steps or (None if own_limit == -1 else own_limit)
    return _wrap(env, limit, [*registered, *settings.wrappers])


def _create(name: str, creator: Callable[..., Any], kwargs: Mapping[str, Any], render: bool) -> Any:
    _check_arguments(f"Env.kwargs does not suit {name}", creator, (), kwargs)
    _log_mujoco_warnings()
    rendering.prefer_offscreen_driver()
    if render and kwargs.get("render_mode") is None and _may_offer_rgb(creator):
        try:
            return _checked(name, creator(**{**_arguments(kwargs), "render_mode": "rgb_array"}))
        except Exception as error:
            # Any fault that is not about rendering comes back below.
            if isinstance(error, RollcastError) and not isinstance(error, SettingsError):
                raise
    return _checked(name, creator(**_arguments(kwargs)))


def _arguments(kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """Registered arguments may be any object, so only those with gin expressions are walked."""
    return {n: evaluated(x) if expressions_in(x) else copy.deepcopy(x) for n, x in kwargs.items()}


def _log_mujoco_warnings() -> None:
    """Keeps MuJoCo from writing MUJOCO_LOG.TXT into the current folder."""
    mujoco = sys.modules.get("mujoco")
    if mujoco and mujoco.get_mju_user_warning() is None:
        mujoco.set_mju_user_warning(lambda text: logging.info("MuJoCo: %s", text))


def _may_offer_rgb(creator: Callable[..., Any]) -> bool:
    metadata = getattr(creator, "metadata", None)
    modes = metadata.get("render_modes") if isinstance(metadata, Mapping) else None
    return not modes or "rgb_array" in modes


def _wrap(env: Any, limit: int | None, references: Sequence[Reference]) -> Any:
    wrappers = [(reference.target(), reference) for reference in references]
    old = list(itertools.takewhile(lambda each: old_gym.is_old_wrapper(each[0]), wrappers))
    if old:
        if limit is not None:
            env = importlib.import_module("gym.wrappers").TimeLimit(env, limit)
        env, limit = _apply(old, env), None
    return _apply(wrappers[len(old) :], old_gym.adapted(env, limit))


def _apply(wrappers: Sequence[tuple[Any, Reference]], env: Any) -> Any:
    for wrapper, reference in wrappers:
        name = f"the wrapper {reference.path}"
        _check_arguments(f"Env.wrappers does not suit {name}", wrapper, (env,), reference.kwargs)
        env = _checked(name, wrapper(env, **_arguments(reference.kwargs)))
    return env


def _check_arguments(
    fault: str, function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> None:
    try:
        signature = inspect.signature(function, follow_wrapped=False)
    except (TypeError, ValueError):
        return
    try:
        signature.bind(*args, **kwargs)
    except TypeError as error:
        known = [
            name
            for name, each in list(signature.parameters.items())[len(args) :]
            if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)
        ]
        hint = "".join(did_you_mean(key, known) for key in kwargs if key not in known)
        raise SettingsError(
            f"{fault}: {error}.{hint} It takes: {', '.join(known) or 'no keyword arguments'}."
        ) from None


def _checked(name: str, env: Any) -> Any:
    if any(base.__name__ in ("VectorEnv", "VecEnv") for base in type(env).__mro__):
        raise SettingsError(
            f"What {name} returned is a vector environment. Return a single one: "
            "Rollcast makes as many as it needs."
        )
    for member in ("reset", "step", "observation_space", "action_space"):
        if getattr(env, member, None) is None:
            raise SettingsError(
                f"What {name} returned ({type(env).__name__}) has no {member}. "
                "An environment needs reset, step, observation_space and action_space."
            )
    return env
