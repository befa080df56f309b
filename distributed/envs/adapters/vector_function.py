"""Makes the vector environments of a function that takes `num_envs`, and reads their rows."""

import contextlib
from collections.abc import Mapping
from typing import Any

from distributed.config.errors import SettingsError, option
from distributed.envs.adapters.attributes import set_attributes
from distributed.envs.adapters.env_function import EnvFunction, Wrappers, call_wrapper
from distributed.envs.adapters.kinds import bases_of, is_envpool, is_vector

# EnvPool adds the row to the seed, and the sum must fit an int32.
_POOL_SEEDS = 2**31 - 2**17
_UNSEEDED = (
    "is an EnvPool, which is seeded only when it is made, so every collector and every score "
    "would repeat the same episodes. Give your function a `seed` parameter, pass that to EnvPool, "
    "and leave it out of Env.kwargs."
)
# The values of Gymnasium's AutoresetMode.
NEXT_STEP, SAME_STEP, DISABLED = "NextStep", "SameStep", "Disabled"


class VectorFunction:
    """A function that has returned a vector environment, with the vector wrappers to apply."""

    def __init__(
        self, function: EnvFunction, made: Any, limit: int | None, wrappers: Wrappers
    ) -> None:
        """Closes `made`, and raises `SettingsError`, if no number of its kind could be used."""
        self.limit, self.wrappers, self._function = limit, wrappers, function
        self.applies_limit = limit is not None and function.takes("max_episode_steps")
        self.is_pool = is_envpool(getattr(made, "unwrapped", made))
        self.remakes_to_seed = self.is_pool and function.takes("seed")
        if "num_envs" in function.kwargs:
            raise self._refusal(
                made,
                "is a vector environment, whose size Rollcast sets. Remove num_envs from "
                f"Env.kwargs, and give {option('envs_per_collector')}.",
            )
        if not function.takes("num_envs"):
            raise self._refusal(
                made,
                "is a vector environment. Give the function a num_envs parameter, or return a "
                "single environment.",
            )
        self._needs_seeds = self.is_pool and "unseeded_pool" not in function.tolerate
        if self._needs_seeds and not self.remakes_to_seed:
            raise self._refusal(made, _UNSEEDED)
        self._given_seeds: dict[str, int] = {}
        self.attributes_to_keep: dict[str, Any] = {}

    def make(self, size: int, seed: int = 0) -> Any:
        more: dict[str, Any] = {"num_envs": size}
        if self.remakes_to_seed or self._function.needs("seed"):
            more["seed"] = seed % _POOL_SEEDS
        if self.applies_limit:
            more["max_episode_steps"] = self.limit
        env = self.prepared(self._function(**more), size)
        if self._needs_seeds:
            self._require_seeded(env, more["seed"])
        return env

    def prepared(self, env: Any, size: int) -> Any:
        """Checks what the function returned, and wraps it."""
        if fault := _fault(env, size):
            raise self._refusal(env, fault)
        for wrapper, reference in self.wrappers:
            env = call_wrapper(wrapper, reference, env)
        self._function.replace_normalizers(env)
        return env

    def seeded_reset(self, env: Any, seed: int, was_to_reset: bool) -> tuple[Any, Any]:
        """Returns the environment, which may be a new one, and what its reset returned.

        Args:
            env: What `make` returned.
            seed: The first row's.
            was_to_reset: A row has ended, and would have been reset by the next step.
        """
        # Without shared memory, AsyncVectorEnv would still spend that step on another reset.
        resets_twice = was_to_reset and getattr(env.unwrapped, "shared_memory", None) is False
        if self.remakes_to_seed or resets_twice:
            env.close()
            env = self.make(int(env.num_envs), seed)
            set_attributes(env, self.attributes_to_keep)
        return env, env.reset() if self.is_pool else env.reset(seed=seed)

    def _require_seeded(self, pool: Any, given: int) -> None:
        """Refuses a function whose pool has the same seed as its last, which was given another."""
        used = repr(pool.unwrapped.config["seed"])
        if self._given_seeds.get(used, given) != given:
            raise self._refusal(pool, _UNSEEDED)
        self._given_seeds = {used: given}

    def _refusal(self, env: Any, fault: str) -> SettingsError:
        with contextlib.suppress(Exception):  # It must not hide the fault.
            env.close()
        return SettingsError(f"What {self._function.name} returned ({type(env).__name__}) {fault}")


def vector_function_of(env: Any) -> VectorFunction | None:
    """Returns the function behind an environment of `make_env`, if that gives vectors."""
    function = getattr(getattr(env, "unwrapped", env), "__dict__", {}).get("vector_function")
    return function if isinstance(function, VectorFunction) else None


def _fault(env: Any, size: int) -> str | None:
    if not is_vector(env):
        return f"for num_envs={size} is no vector environment. Return one for every number."
    if "gymnasium.VectorEnv" not in bases_of(env):
        return (
            "is not a gymnasium.vector.VectorEnv. Return one of those, such as "
            "envpool.make_gymnasium or gymnasium.make_vec give, or a single environment."
        )
    for member in ("num_envs", "single_observation_space", "single_action_space"):
        if getattr(env, member, None) is None:
            return f"has no {member}. A vector environment needs it."
    if env.num_envs != size:
        return f"holds {env.num_envs} environments for num_envs={size}. Pass num_envs on."
    config = env.unwrapped.config if is_envpool(env.unwrapped) else {}
    if config.get("batch_size", 0) not in (0, size):
        return (
            f"is asynchronous: its batch_size is {config['batch_size']} for num_envs={size}. "
            "Leave batch_size out. To overlap stepping and acting, set Env.workers."
        )
    if config.get("max_num_players", 1) != 1:
        return "has several players. Set its max_num_players to 1."
    if autoreset_mode(env) is None:
        return (
            "does not say when it resets. Set its metadata['autoreset_mode'] to a "
            "gymnasium.vector.AutoresetMode."
        )
    return None


def autoreset_mode(env: Any) -> str | None:
    """Returns one of the three modes, or None if the environment declares none."""
    base = getattr(env, "unwrapped", env)
    if is_envpool(base):
        return NEXT_STEP
    # Gymnasium's own write the mode into metadata that all instances of a class may share.
    mode = getattr(base, "autoreset_mode", None) or (env.metadata or {}).get("autoreset_mode")
    value = getattr(mode, "value", mode)
    return value if value in (NEXT_STEP, SAME_STEP, DISABLED) else None


def row_of(batched: Any, row: int) -> Any:
    """Returns one environment's part of an observation."""
    if isinstance(batched, Mapping):
        return {key: row_of(part, row) for key, part in batched.items()}
    if isinstance(batched, tuple):
        return tuple(row_of(part, row) for part in batched)
    return batched[row]


def info_of_row(info: Any, row: int) -> dict[str, Any]:
    """Returns one environment's info. The flags under "_name" say which rows have "name"."""
    if not isinstance(info, Mapping):  # One info per row, as DictInfoToList gives them.
        return dict(info[row] or {})
    held: dict[str, Any] = {}
    for name, values in info.items():
        flags = info.get(f"_{name}")
        is_flags = str(name).startswith("_") and name[1:] in info
        if is_flags or (flags is not None and not flags[row]):
            continue
        if isinstance(values, Mapping):
            held[name] = info_of_row(values, row)
        elif isinstance(values, list | tuple) or getattr(values, "shape", None):
            held[name] = values[row] if row < len(values) else None
    return held
