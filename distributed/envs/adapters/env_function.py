"""Calls the class or function that makes an environment or a wrapper."""

import copy
import dataclasses
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from distributed.config.errors import SettingsError, did_you_mean
from distributed.config.values import Reference, evaluated, expressions_in, with_secrets
from distributed.envs.adapters.normalizers import replace_normalizers

Wrappers = Sequence[tuple[Any, Reference]]
"""Each wrapper's class or function, with the setting that named it."""

_ENVPOOL_OPTIONS = ("num_envs", "seed", "max_episode_steps")


@dataclasses.dataclass(frozen=True)
class EnvFunction:
    """What `Env.id` names, with `Env.kwargs` and `Env.tolerate`."""

    name: str
    function: Callable[..., Any]
    kwargs: Mapping[str, Any]
    tolerate: Sequence[str] = ()

    def __call__(self, **more: Any) -> Any:
        kwargs = {**self.kwargs, **more}
        _check_arguments(f"Env.kwargs does not suit {self.name}", self.function, (), kwargs)
        return self.function(**_arguments(kwargs))

    def takes(self, name: str) -> bool:
        """Tells whether it has this parameter, and `Env.kwargs` leaves it open."""
        if name in self.kwargs:
            return False
        # EnvPool's own functions take their options as **kwargs.
        is_envpools = str(getattr(self.function, "__module__", "")).startswith("envpool.")
        return name in self._parameters() or (is_envpools and name in _ENVPOOL_OPTIONS)

    def needs(self, name: str) -> bool:
        """Tells whether it takes this parameter and has no default for it."""
        parameter = self._parameters().get(name)
        return self.takes(name) and parameter is not None and parameter.default is parameter.empty

    def replace_normalizers(self, env: Any) -> None:
        """Switches off the normalising wrappers of what it has made, unless they are tolerated."""
        if "normalizers" not in self.tolerate:
            replace_normalizers(env)

    def _parameters(self) -> Mapping[str, inspect.Parameter]:
        try:
            return inspect.signature(self.function).parameters
        except (TypeError, ValueError):
            return {}


def call_wrapper(wrapper: Any, reference: Reference, env: Any) -> Any:
    fault = f"Env.wrappers does not suit the wrapper {reference.path}"
    _check_arguments(fault, wrapper, (env,), reference.kwargs)
    return wrapper(env, **_arguments(reference.kwargs))


def _arguments(kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """Returns copies of the arguments, with their secrets and gin expressions filled in."""
    filled = {name: with_secrets(value) for name, value in kwargs.items()}
    return {n: evaluated(x) if expressions_in(x) else copy.deepcopy(x) for n, x in filled.items()}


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
