"""The spaces that several agents share, and the global state that their critic may see."""

import dataclasses
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from distributed.config.errors import SettingsError
from distributed.config.settings.shared import Env
from distributed.envs.adapters.pettingzoo import StateFunction
from distributed.envs.spaces import space_kind, spec_of
from distributed.envs.spec import AGENT_ID, GLOBAL_STATE, PLAIN_OBSERVATION, Array, EnvSpec, Field

_LARGEST_STATE = 16_384


def shared_spec(env: Any, settings: Env) -> EnvSpec:
    """Describes a PettingZoo environment, but for its global state and a mask in its infos.

    Raises:
        SettingsError: It does not list its agents, or their spaces differ.
    """
    agents = list(getattr(env, "possible_agents", None) or ())
    names = tuple(map(str, agents))
    if not names or len(set(names)) < len(names):
        raise SettingsError(
            f"{settings.id} must list each agent that can ever take part once, in "
            f"`possible_agents`. It has {agents!r:.200}."
        )
    spec, *others = (spec_of(env.observation_space(a), env.action_space(a)) for a in agents)
    for agent, other in zip(agents[1:], others, strict=True):
        if other != spec:
            raise _differing(env, agents[0], agent, spec.action == other.action)
    spec = dataclasses.replace(spec, agents=names)
    if not settings.agent_id:
        return spec
    if any(field.name == AGENT_ID for field in spec.observation):
        raise SettingsError(
            f"Env.agent_id adds the field {AGENT_ID!r}, which the observation has already."
        )
    own = Field(AGENT_ID, "discrete", (), "int64", (0,), (len(names) - 1,))
    return dataclasses.replace(spec, observation=(*spec.observation, own), agent_id=True)


def state_function(env: Any, settings: Env) -> StateFunction:
    """Returns what makes the flat vector that `Env.global_state` asks for."""
    if settings.global_state is None:
        return lambda *_: None
    if settings.global_state == "state":
        return _own_state
    from gymnasium.spaces import flatdim, flatten

    space = env.observation_space(env.possible_agents[0])
    absent = np.zeros(flatdim(space), np.float32)

    def declared(observation: Any) -> Any:
        """Unwraps an observation that comes in a dict beside an undeclared action mask."""
        is_wrapped = isinstance(observation, Mapping) and space_kind(space) != "Dict"
        return observation[PLAIN_OBSERVATION] if is_wrapped else observation

    def joined(env: Any, observe: Callable[[], Mapping[Any, Any]]) -> Array:
        seen = observe()
        parts: list[Any] = [
            absent if seen.get(each) is None else flatten(space, declared(seen[each]))
            for each in env.possible_agents
        ]
        return np.concatenate(parts, dtype=np.float32)

    return joined


def state_field(state: Array) -> Field:
    if not 0 < state.size <= _LARGEST_STATE:
        raise SettingsError(
            f"Env.global_state gives {state.size:,} numbers, and the critic takes from 1 to "
            f"{_LARGEST_STATE:,} as a vector. Give the environment a smaller state(), and set "
            "Env.global_state = 'state'."
        )
    return Field(GLOBAL_STATE, "box", state.shape, "float32", (-math.inf,), (math.inf,))


def _own_state(env: Any, _: Any) -> Array:
    try:
        return np.array(env.state(), np.float32).ravel()
    except (NotImplementedError, TypeError, ValueError) as error:
        raise SettingsError(
            f"Env.global_state = 'state' needs a state() that returns an array ({error}). "
            "Give the environment one, or use 'observations'."
        ) from error


def _differing(env: Any, first: Any, other: Any, is_observation: bool) -> SettingsError:
    kind, wrapper = (
        ("observation", "pad_observations_v0")
        if is_observation
        else ("action", "pad_action_space_v0")
    )
    space = getattr(env, f"{kind}_space")
    return SettingsError(
        f"The agents share one policy, so they need the same spaces. The {kind} space of {first!r} "
        f"is {space(first)}, and that of {other!r} is {space(other)}. Pad them to the largest, as "
        f"with SuperSuit: Env.wrappers = ['supersuit:{wrapper}']."
    )
