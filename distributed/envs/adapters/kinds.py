"""Tells which library an object belongs to, without importing any of them."""

from typing import Any

_GYM = {"gymnasium.Env", "gym.Env"}
_TIME_STEP = {"tf_agents.PyEnvironment", "tf_agents.TFEnvironment", "dm_env.Environment"}


def bases_of(value: Any) -> set[str]:
    """Returns the classes that a class or an instance derives from, as "package.Class"."""
    bases = (value if isinstance(value, type) else type(value)).__mro__
    return {f"{base.__module__.partition('.')[0]}.{base.__name__}" for base in bases}


def is_envpool(env: Any) -> bool:
    return "envpool.EnvPoolMixin" in bases_of(env)


def is_vector(value: Any) -> bool:
    """Tells whether it is a vector environment or wrapper of any library, or a class of those."""
    names = {base.partition(".")[2] for base in bases_of(value)}
    return bool(names & {"VectorEnv", "VecEnv"}) or is_envpool(value)


def is_time_step_env(value: Any) -> bool:
    """Tells whether it has the API of TF-Agents and dm_env, or is a class that has."""
    bases = bases_of(value)
    if bases & _GYM or is_envpool(value):
        return False
    # Not every wrapper of a dm_env derives from it.
    return bool(bases & _TIME_STEP) or (
        not isinstance(value, type)
        and getattr(value, "observation_space", None) is None
        and callable(getattr(value, "observation_spec", None))
    )


def is_multi_agent(env: Any) -> bool:
    return is_turn_based(env) or "pettingzoo.ParallelEnv" in bases_of(env)


def is_turn_based(env: Any) -> bool:
    return "pettingzoo.AECEnv" in bases_of(env)
