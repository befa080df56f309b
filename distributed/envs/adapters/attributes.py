"""Reads and sets an environment's attributes through its wrappers and adapters."""

import copy
import inspect
from collections.abc import Mapping
from typing import Any

from distributed.config.errors import EnvError, did_you_mean
from distributed.config.user_code import own_traceback
from distributed.config.values import with_secrets

# Where the wrappers of Gymnasium, PettingZoo and TF-Agents, and our adapters, keep what they wrap.
_INNER = ("env", "aec_env", "_env", "vector", "source")


def find_method(env: Any, name: str) -> Any:
    """Returns the outermost layer's method of this name, or None if no layer has one."""
    layer = next((each for each in _layers(env) if _has(each, name)), None)
    method = getattr(layer, name, None)
    return method if callable(method) else None


def set_attributes(env: Any, attributes: Mapping[str, Any]) -> None:
    """Sets each on the outermost layer that has it, or raises `EnvError`."""
    layers = _layers(env)
    for name, value in with_secrets(attributes).items():
        try:
            is_set = any(_set_on(layer, name, value) for layer in layers)
        except Exception as error:
            raise EnvError(
                f"Setting its attribute {name!r} failed:\n{own_traceback(error)}"
            ) from error
        if not is_set:
            known = {each for layer in layers for each in dir(layer) if not each.startswith("_")}
            raise EnvError(f"It has no attribute {name!r}.{did_you_mean(name, known)}")
    for layer in layers:
        if _has(layer, "attributes_to_keep"):  # An adapter that may make its environment anew.
            layer.attributes_to_keep.update(attributes)


def _set_on(layer: Any, name: str, value: Any) -> bool:
    """Returns whether the layer has the attribute, which has then been given a copy of `value`."""
    is_vector_of_envs = _has(layer, "set_attr") and _has(layer, "call")
    if is_vector_of_envs and layer.call("has_wrapper_attr", name)[0]:
        layer.set_attr(name, [copy.deepcopy(value) for _ in range(layer.num_envs)])
    elif _has(layer, name):
        setattr(layer, name, copy.deepcopy(value))
    else:
        return False
    return True


def _has(layer: Any, name: str) -> bool:
    """Looks statically, since many wrappers forward what they lack."""
    return inspect.getattr_static(layer, name, _has) is not _has


def _layers(env: Any) -> list[Any]:
    layers = [env]
    while True:
        held = (getattr(layers[-1], "__dict__", {}).get(name) for name in _INNER)
        inner = next((each for each in held if _has(each, "step")), None)
        if inner is None or any(inner is layer for layer in layers):
            return layers
        layers.append(inner)
