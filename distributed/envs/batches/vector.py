"""Steps a vector environment: one that an id registered, or that a function returns."""

import dataclasses
import logging
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from distributed.config.errors import EnvError, Interrupted, RollcastError
from distributed.config.settings.shared import Env
from distributed.config.values import evaluated, with_secrets
from distributed.envs.adapters import vector_function
from distributed.envs.adapters.attributes import set_attributes
from distributed.envs.adapters.normalizers import normalized_signals
from distributed.envs.batches.batch import Ending, Step
from distributed.envs.batches.local import LocalBatch, call_env, close_all
from distributed.envs.batches.setup import EpisodeSetup
from distributed.envs.make import registry
from distributed.envs.make.factory import required_id
from distributed.envs.spec import observations
from distributed.envs.spec.actions import as_env_action
from distributed.envs.spec.fields import ACTION_MASK, Array, EnvSpec, Observation
from distributed.envs.spec.spaces import spec_of


def has_vector_form(settings: Env) -> bool:
    """Whether the environment has registered a vector form, which the settings allow."""
    is_allowed = settings.native_vector and not (settings.wrappers or settings.spaces_only)
    # Looking at a gin reference could make an environment.
    if not is_allowed or required_id(settings).startswith(("@", "%")):
        return False
    entry_point = getattr(registry.find(required_id(settings)), "vector_entry_point", None)
    # ALE's is another task: it stacks and shrinks frames and clips rewards.
    return entry_point is not None and not str(entry_point).startswith("ale_py.")


def open_vector(settings: Env, size: int) -> "VectorBatch | None":
    """Returns the native vector form, or None if there is none that matches the single form."""
    try:
        if not has_vector_form(settings):
            return None
        single = LocalBatch(settings, 1)
        single.close()
        if single.spec.masked or single.spec.replaced_normalizers or single.spec.goal_fields:
            return None
        vector = _make_vector(settings, size)
        if normalized_signals(vector) and "normalizers" not in settings.tolerate:
            vector.close()
            return None
        return VectorBatch(settings, vector, single.spec)
    except Interrupted:
        raise
    except Exception as error:  # The loop reports whatever is wrong with the environment itself.
        logging.info("%s steps in a loop, not in its vector form: %s", settings.id, error)
        return None


def _make_vector(settings: Env, size: int) -> Any:
    import gymnasium

    kwargs = evaluated(with_secrets(settings.kwargs))
    if settings.max_episode_steps is not None:
        kwargs["max_episode_steps"] = settings.max_episode_steps
    entry: Any = registry.find(required_id(settings))
    return gymnasium.make_vec(entry, size, "vector_entry_point", **kwargs)


class VectorBatch:
    """An `EnvBatch` over a Gymnasium vector environment, in any autoreset mode.

    `Step.idle` is a flag per row. The environment takes one seed for all rows, so an episode
    need not equal the one that the single form plays from that row's seed.
    """

    def __init__(
        self,
        settings: Env,
        env: Any,
        spec: EnvSpec,
        function: vector_function.VectorFunction | None = None,
    ) -> None:
        """Takes over `env`. Raises `EnvError` unless it can stand in for a single form's `spec`."""
        self.spec = spec
        self.size = int(env.num_envs)
        self.render_fps: float | None = None
        self.warnings: Sequence[str] = ()
        self.from_vector_function = function is not None
        self._settings, self._env, self._function = settings, env, function
        self._mode = vector_function.autoreset_mode(env)
        self._name = f"The vector form of {settings.id} (Env.native_vector = False does without it)"
        try:
            if self._mode is None:
                raise EnvError("Its metadata gives no autoreset_mode.")
            if spec != spec_of(env.single_observation_space, env.single_action_space):
                raise EnvError(f"{self.size} of {settings.id} have other spaces than one has.")
        except RollcastError:
            self.close()
            raise
        self._fields = [
            dataclasses.replace(field, shape=(self.size, *field.shape))
            for field in spec.observation
        ]
        self._actions: Any = None
        self._idle: Array | None = None

    def set_up(self, setup: EpisodeSetup) -> None:
        """Sets the attributes at once, since the rows of a vector environment reset themselves."""
        set_attributes(self._env, setup.attributes)
        if self._function:
            self._function.attributes_to_keep.update(setup.attributes)

    def reset(self, seeds: Sequence[int]) -> Observation:
        first = int(seeds[0])
        # To Gymnasium one seed means seed + i for row i. Many vector forms take no list.
        if list(seeds) != list(range(first, first + self.size)):
            first = int(np.random.SeedSequence([int(seed) for seed in seeds]).generate_state(1)[0])
        return call_env(self._name, "reset", self._start, seed=first)

    def send(self, actions: Array) -> None:
        self._actions = as_env_action(
            self.spec.action, np.array(actions, self.spec.action.numpy_type)
        )

    def receive(self) -> Step:
        return call_env(self._name, "step", self._step)

    def render(self) -> Array | None:
        return None

    def close(self) -> None:
        close_all([self._env], self._settings)

    def _start(self, seed: int) -> Observation:
        was_to_reset = self._idle is not None
        self._idle = None
        if self._function:
            self._env, (seen, _) = self._function.seeded_reset(self._env, seed, was_to_reset)
        else:
            seen, _ = self._env.reset(seed=seed)
        observation = self._read(seen)
        observations.check_masks(self.spec, observation)
        return observation

    def _read(self, seen: Any) -> Observation:
        observation = observations.leaves_of(self._fields, seen)
        if self.spec.masked:
            masks = observations.mask_in(seen)
            flags = sum(self.spec.action.choices)
            if isinstance(masks, np.ndarray) and masks.shape == (self.size, flags):
                observation[ACTION_MASK] = masks != 0
            else:
                rows = [self._mask(vector_function.row_of(seen, row)) for row in range(self.size)]
                observation[ACTION_MASK] = np.stack(rows)
        return observation

    def _mask(self, seen: Any) -> Array:
        return observations.mask_of(self.spec.action, observations.mask_in(seen))

    def _step(self) -> Step:
        seen, reward, terminated, truncated, info = self._env.step(self._actions)
        observation = self._read(seen)
        reward = self._column("reward", reward, np.float64)
        terminated = self._column("terminated", terminated, bool)
        truncated = self._column("truncated", truncated, bool)
        idle, self._idle = self._idle, None
        ended = terminated | truncated
        endings = [
            self._ending(row, observation, info, terminated[row])
            for row in ended.nonzero()[0].tolist()
        ]
        if endings and self._mode == vector_function.NEXT_STEP:
            self._idle = ended
            if self.spec.masked:  # The policy acts on these rows, though to no effect.
                observation[ACTION_MASK][ended] = True
        elif endings and self._mode == vector_function.DISABLED:
            started = self._read(self._env.reset(options={"reset_mask": ended.copy()})[0])
            for name, leaf in observation.items():
                leaf[ended] = started[name][ended]
        observations.check_masks(self.spec, observation)
        return Step(observation, reward, terminated, truncated, endings, idle)

    def _column(self, name: str, values: Any, dtype: type) -> Array:
        column: Array = np.array(values, dtype)
        if column.shape != (self.size,):
            raise EnvError(
                f"The vector form's {name} has the shape {column.shape}, not {(self.size,)}. "
                "Correct it, or set Env.native_vector = False."
            )
        return column

    def _ending(
        self, row: int, observation: Observation, info: Mapping[str, Any], terminated: bool
    ) -> Ending:
        if self._mode == vector_function.SAME_STEP:
            seen = vector_function.row_of(info["final_obs"], row)
            last = observations.leaves_of(self.spec.observation, seen)
            if self.spec.masked:
                last[ACTION_MASK] = self._mask(seen)
            info = info.get("final_info", info)
        else:
            last = {name: leaf[row, ...].copy() for name, leaf in observation.items()}
        if self.spec.masked:
            last[ACTION_MASK] = observations.last_mask(
                self.spec.action, None if terminated else last[ACTION_MASK]
            )
        names = self._settings.info_metrics
        key = self._settings.task_key
        own = vector_function.info_of_row(info, row) if names or key else {}
        return Ending(
            row, last, observations.metrics_of(names, own), observations.task_of(key, own)
        )
