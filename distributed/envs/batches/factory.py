"""Chooses between a loop and a vector environment, for those that step in this process."""

from typing import Any

from distributed.config.settings.shared import Env
from distributed.envs.adapters.kinds import is_multi_agent
from distributed.envs.adapters.vector_function import VectorFunction, vector_function_of
from distributed.envs.batches.batch import EnvBatch
from distributed.envs.batches.local import LocalBatch, make_another, mask_method
from distributed.envs.batches.multi_agent import MultiAgentBatch
from distributed.envs.batches.vector import VectorBatch
from distributed.envs.make.factory import explained, required_id
from distributed.envs.spec.fields import EnvSpec
from distributed.envs.spec.spaces import spec_of


def open_local(settings: Env, size: int, render: bool = False) -> EnvBatch:
    """Opens `size` environments here. Only the first shows whether the function gives vectors."""
    first = make_another(settings, render)
    if is_multi_agent(first):
        return MultiAgentBatch(settings, size, render, first)
    function = vector_function_of(first)
    if function is None or size == 1 or render or not settings.native_vector:
        return LocalBatch(settings, size, render, first)
    single = LocalBatch(settings, 1, first=first)
    obstacle = _obstacle(settings, function, first, single.spec)
    single.close()
    if obstacle:
        loop = LocalBatch(settings, size)
        loop.warnings = [
            *loop.warnings,
            f"{settings.id} is made with num_envs=1 for each environment, which is slower, "
            f"because {obstacle}.",
        ]
        return loop
    with explained(required_id(settings)):
        vector = VectorBatch(settings, function.make(size), single.spec, function)
    vector.warnings = single.warnings
    return vector


def _obstacle(settings: Env, function: VectorFunction, first: Any, spec: EnvSpec) -> str | None:
    """Says why the environments cannot step as one vector, if they cannot."""
    if len(settings.wrappers) > len(function.wrappers):
        return (
            "Env.wrappers has wrappers of single environments. Apply those in the function, or "
            "use the ones of gymnasium.wrappers.vector"
        )
    if function.limit is not None and not function.applies_limit:
        return (
            "Env.max_episode_steps is set. Give the function a max_episode_steps parameter, and "
            "apply the limit there"
        )
    if spec.goal_fields:
        return "hindsight follows each environment's goals on its own"
    is_observed = spec_of(first.observation_space, first.action_space).masked
    if spec.masked and (mask_method(first) or not is_observed):
        return "its action mask is not read from the observation. Give it only there"
    return None
