"""Our side of the wire protocol that docs/simulators.md gives to simulator builds."""

import json
import math
import os
import random
import shlex
import struct
from collections.abc import Sequence
from typing import Any

import numpy as np

from distributed.envs.batch import Ending, Step
from distributed.envs.spec import ACTION_MASK, Array, Field, Observation
from distributed.envs.workers.channel import Channel
from distributed.envs.workers.handshake import Handshake
from distributed.envs.workers.messages import Kind
from distributed.envs.workers.process import WorkerFailure, WorkerProcess, find_program
from distributed.envs.workers.spaces_message import read_description
from distributed.envs.workers.worker_link import Link
from distributed.run.errors import SettingsError
from distributed.run.settings import Env

_CONFIG = struct.Struct("<III")  # Environments wanted, worker index, whether to render.
_RESET_ENTRY = struct.Struct("<II")  # Environment, seed.
_LONGEST_SPACES = 2**24
_LONGEST_RESULTS = 2**30
_WIRE_TYPES = {"discrete": "<i4", "multi_discrete": "<i4", "multi_binary": "u1"}


class ExecutableLink(Link):
    """A build only steps and resets when told to.

    Time limits, later episodes' seeds and true last observations are seen to here, once, rather
    than in every engine.
    """

    def __init__(self, settings: Env, size: int, render: bool, index: int) -> None:
        super().__init__(settings, size)
        command = _command(settings, index)
        self._config = _CONFIG.pack(size, index, render) + _kwargs_json(settings)
        self._render = render
        self._handshake = Handshake()
        try:
            self.process = WorkerProcess(command, os.environ | self._handshake.variables)
        except WorkerFailure:
            self._handshake.close()
            raise

    def connect(self) -> None:
        connection = self._handshake.check_run(self.process, self._start_deadline)
        self._handshake.close()
        self._channel = Channel(connection, self.process)
        self._channel.send(Kind.CONFIG, self._config)

    def await_spaces(self) -> None:
        payload = self._channel.receive(Kind.SPACES, self._start_deadline, most=_LONGEST_SPACES)
        try:
            self.spec, self.size, metrics, renders = read_description(bytes(payload), self.size)
            self._observation_type = np.dtype([_wire_layout(field) for field in self.spec.inputs])
            self._result_type = np.dtype(
                [
                    ("observation", self._observation_type),
                    ("reward", "<f8"),
                    ("terminated", "u1"),
                    ("truncated", "u1"),
                    ("metrics", "<f8", (len(metrics),)),
                ]
            )
            if not 0 < self._result_type.itemsize * self.size <= _LONGEST_RESULTS:
                raise ValueError(f"one step's results would be over {_LONGEST_RESULTS:,} bytes")
        except ValueError as error:
            raise WorkerFailure(f"sent a malformed SPACES message: {error}.") from None
        self._render &= renders
        self._action_type = _wire_layout(self.spec.action)[1]
        if self.spec.masked:
            self._first_flags = np.cumsum((0, *self.spec.action.choices[:-1]))
        self._metric_columns = {
            name: metrics.index(name) for name in self._settings.info_metrics if name in metrics
        }
        self._observation = {
            field.name: np.zeros((self.size, *field.shape), field.dtype)
            for field in self.spec.inputs
        }
        self._episode_steps = np.zeros(self.size, np.int64)

    def reset(self, seeds: Sequence[int]) -> Observation:
        self._later_seeds = [random.Random(seed) for seed in seeds]
        self._reset(dict(enumerate(seeds)))
        return dict(self._observation)

    def send(self, actions: Array) -> None:
        self._channel.send(Kind.STEP, np.asarray(actions, self._action_type).tobytes())

    def receive(self) -> Step:
        results = self._receive_records(Kind.RESULTS, self._result_type, self.size)
        self._store(results["observation"], slice(None))
        reward = results["reward"].copy()
        terminated, truncated = results["terminated"] != 0, results["truncated"] != 0
        if limit := self._settings.max_episode_steps:
            self._episode_steps += 1
            truncated |= self._episode_steps >= limit
        ended = (terminated | truncated).nonzero()[0].tolist()
        endings = [self._ending(env, results["metrics"][env]) for env in ended]
        if ended:
            self._reset({env: self._later_seeds[env].getrandbits(31) for env in ended})
        else:
            self._check_masks()
        return Step(dict(self._observation), reward, terminated, truncated, endings)

    def render(self) -> Array | None:
        return super().render() if self._render else None

    def close(self, grace_s: float = 0.0) -> None:
        self._handshake.close()
        super().close(grace_s)

    def _reset(self, seeds: dict[int, int]) -> None:
        entries = (_RESET_ENTRY.pack(env, seed % 2**32) for env, seed in seeds.items())
        self._channel.send(Kind.RESET, b"".join(entries))
        envs = list(seeds)
        records = self._receive_records(Kind.OBSERVATIONS, self._observation_type, len(envs))
        self._store(records, envs)
        self._episode_steps[envs] = 0
        self._check_masks()

    def _receive_records(self, kind: Kind, record: np.dtype[Any], count: int) -> Array:
        length = record.itemsize * count
        payload = self._channel.receive(kind, self._step_deadline(), least=length, most=length)
        return np.frombuffer(payload, record)

    def _store(self, records: Array, envs: slice | list[int]) -> None:
        for name, array in self._observation.items():
            array[envs] = records[name]

    def _ending(self, env: int, values: Array) -> Ending:
        last = {name: array[env, ...].copy() for name, array in self._observation.items()}
        if self.spec.masked and not self._allows_action(last[ACTION_MASK]):
            last[ACTION_MASK][:] = True  # Nothing acts on it, but its value may be estimated.
        metrics = {name: float(values[column]) for name, column in self._metric_columns.items()}
        return Ending(env, last, {name: x for name, x in metrics.items() if math.isfinite(x)})

    def _check_masks(self) -> None:
        if self.spec.masked and not self._allows_action(self._observation[ACTION_MASK]):
            raise WorkerFailure("sent an action mask that leaves no legal action.")

    def _allows_action(self, masks: Array) -> bool:
        return bool(np.logical_or.reduceat(masks, self._first_flags, axis=-1).all())


def _wire_layout(field: Field) -> tuple[str, np.dtype[Any], tuple[int, ...]]:
    dtype = np.dtype(_WIRE_TYPES.get(field.kind, field.dtype))
    return field.name, dtype.newbyteorder("<"), field.shape


def _command(settings: Env, index: int) -> list[str]:
    if settings.wrappers:
        raise SettingsError(
            "Env.wrappers are Python classes, which cannot wrap Env.executable. "
            "Set Env.wrappers = [] and do their work in the build."
        )
    try:
        arguments = shlex.split(settings.args)
    except ValueError as error:
        raise SettingsError(
            f"Env.args cannot be split: {error} in {settings.args!r}. Quote it as for a shell."
        ) from None
    program = find_program("Env.executable", str(settings.executable))
    return [program, *(argument.replace("{worker}", str(index)) for argument in arguments)]


def _kwargs_json(settings: Env) -> bytes:
    try:
        return json.dumps(settings.kwargs, allow_nan=False).encode()
    except (TypeError, ValueError) as error:
        raise SettingsError(
            f"Env.kwargs reach Env.executable as JSON, which cannot hold them: {error}."
        ) from None
