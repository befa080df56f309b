"""Steps the vector form that an environment registered for itself."""

import dataclasses
import logging
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from distributed.envs import registry
from distributed.envs.batch import Ending, Step
from distributed.envs.factory import required_id
from distributed.envs.local_batch import LocalBatch
from distributed.envs.observations import leaves_of
from distributed.envs.spaces import spec_of
from distributed.envs.spec import Array, EnvSpec, Observation
from distributed.envs.step_values import metrics_of
from distributed.envs.tracebacks import own_traceback
from distributed.run.errors import EnvError, Interrupted, RollcastError
from distributed.run.references import evaluated
from distributed.run.settings import Env

# The values of Gymnasium's AutoresetMode.
_NEXT_STEP, _SAME_STEP, _DISABLED = "NextStep", "SameStep", "Disabled"


def open_vector(settings: Env, size: int) -> "VectorBatch | None":
    """Returns the native vector form, or None if there is none that matches the single form."""
    if required_id(settings).startswith(("@", "%")):  # Looking at it could make an environment.
        return None
    try:
        entry = registry.find(required_id(settings))
        entry_point = getattr(entry, "vector_entry_point", None)
        # ALE's is another task: it stacks and shrinks frames and clips rewards.
        if entry_point is None or str(entry_point).startswith("ale_py."):
            return None
        single = LocalBatch(settings, 1)
        single.close()
        return VectorBatch(settings, _make_vector(entry, settings, size), single.spec)
    except Interrupted:
        raise
    except Exception as error:  # The loop reports whatever is wrong with the environment itself.
        logging.info("%s steps in a loop, not in its vector form: %s", settings.id, error)
        return None


def _make_vector(entry: Any, settings: Env, size: int) -> Any:
    import gymnasium

    kwargs = evaluated(settings.kwargs)
    if settings.max_episode_steps is not None:
        kwargs["max_episode_steps"] = settings.max_episode_steps
    return gymnasium.make_vec(entry, size, "vector_entry_point", **kwargs)


class VectorBatch:
    """An `EnvBatch` over a Gymnasium vector environment, in any autoreset mode.

    `Step.idle` is a flag per row. The environment takes one seed for all rows, so an episode
    need not equal the one that the single form plays from that row's seed.
    """

    def __init__(self, settings: Env, env: Any, spec: EnvSpec) -> None:
        """Takes over `env`. Raises `EnvError` unless it can stand in for a single form's `spec`."""
        self.spec, self.size = spec, int(env.num_envs)
        self.render_fps: float | None = None
        self.warnings: Sequence[str] = ()
        self._settings, self._env = settings, env
        mode = env.metadata.get("autoreset_mode")
        self._mode = getattr(mode, "value", mode)
        try:
            if self._mode not in (_NEXT_STEP, _SAME_STEP, _DISABLED):
                raise EnvError("Its metadata gives no autoreset_mode.")
            if spec.masked or spec != spec_of(
                env.single_observation_space, env.single_action_space
            ):
                raise EnvError("It has other spaces than the single form, or an action mask.")
        except RollcastError:
            self.close()
            raise
        self._fields = [
            dataclasses.replace(field, shape=(self.size, *field.shape))
            for field in spec.observation
        ]
        self._actions: Array | None = None
        self._idle: Array | None = None

    def reset(self, seeds: Sequence[int]) -> Observation:
        first = int(seeds[0])
        # To Gymnasium one seed means seed + i for row i. Many vector forms take no list.
        if list(seeds) != list(range(first, first + self.size)):
            first = int(np.random.SeedSequence([int(seed) for seed in seeds]).generate_state(1)[0])
        self._idle = None
        return self._guarded("reset", lambda: self._reset(seed=first))

    def send(self, actions: Array) -> None:
        self._actions = np.array(actions, self.spec.action.dtype)

    def receive(self) -> Step:
        return self._guarded("step", self._step)

    def render(self) -> Array | None:
        return None

    def close(self) -> None:
        try:
            self._env.close()
        except Exception as error:  # It must hide no earlier fault.
            logging.warning("%s failed to close: %r", self._settings.id, error)

    def _reset(self, **kwargs: Any) -> Observation:
        observation, _ = self._env.reset(**kwargs)
        return leaves_of(self._fields, observation)

    def _step(self) -> Step:
        seen, reward, terminated, truncated, info = self._env.step(self._actions)
        observation = leaves_of(self._fields, seen)
        reward = self._column("reward", reward, np.float64)
        terminated = self._column("terminated", terminated, bool)
        truncated = self._column("truncated", truncated, bool)
        idle, self._idle = self._idle, None
        ended = terminated | truncated
        endings = [self._ending(row, observation, info) for row in ended.nonzero()[0].tolist()]
        if endings and self._mode == _NEXT_STEP:
            self._idle = ended
        elif endings and self._mode == _DISABLED:
            started = self._reset(options={"reset_mask": ended.copy()})
            for name, leaf in observation.items():
                leaf[ended] = started[name][ended]
        return Step(observation, reward, terminated, truncated, endings, idle)

    def _column(self, name: str, values: Any, dtype: type) -> Array:
        column: Array = np.array(values, dtype)
        if column.shape != (self.size,):
            raise EnvError(
                f"The vector form's {name} has the shape {column.shape}, not {(self.size,)}. "
                "Correct it, or set Env.native_vector = False."
            )
        return column

    def _ending(self, row: int, observation: Observation, info: Mapping[str, Any]) -> Ending:
        if self._mode == _SAME_STEP:
            last = leaves_of(self.spec.observation, _row_of(info["final_obs"], row))
            info = info.get("final_info", info)
        else:
            last = {name: leaf[row, ...].copy() for name, leaf in observation.items()}
        names = self._settings.info_metrics
        if not names:
            return Ending(row, last, {})
        held = {
            name: info[name][row]
            for name in names
            if name in info and (f"_{name}" not in info or info[f"_{name}"][row])
        }
        return Ending(row, last, metrics_of(names, held))

    def _guarded(self, name: str, work: Callable[[], Any]) -> Any:
        try:
            return work()
        except RollcastError:
            raise
        except Exception as error:
            raise EnvError(
                f"The vector form of {self._settings.id} failed in {name}(). "
                f"Env.native_vector = False does without it.\n{own_traceback(error)}"
            ) from error


def _row_of(batched: Any, row: int) -> Any:
    if isinstance(batched, Mapping):
        return {key: _row_of(part, row) for key, part in batched.items()}
    if isinstance(batched, tuple):
        return tuple(_row_of(part, row) for part in batched)
    return batched[row]
