"""Our side of the wire protocol that docs/reference/protocol.md gives to simulator builds."""

import hmac
import json
import logging
import math
import os
import random
import secrets
import selectors
import shlex
import socket
import struct
from collections.abc import Sequence
from typing import Any

import numpy as np

from distributed.config.errors import EnvError, SettingsError
from distributed.config.settings.shared import Env
from distributed.config.values import with_secrets
from distributed.envs.batches.batch import Ending, Step
from distributed.envs.batches.setup import EpisodeSetup
from distributed.envs.spec.actions import DICT, leaves_of_actions
from distributed.envs.spec.fields import ACTION_MASK, Array, Field, Observation
from distributed.envs.spec.observations import check_masks, last_mask
from distributed.envs.workers.link import WATCH_INTERVAL_S, Channel, Deadline, Link
from distributed.envs.workers.messages import HEADER, Kind
from distributed.envs.workers.process import WorkerFailure, WorkerProcess, find_program
from distributed.envs.workers.spaces_message import read_description

PROTOCOL_VERSION = 2
"""Every earlier version is spoken too."""
_LOG = logging.getLogger(__name__)
# The same in every version of the protocol, so that a mismatch can always be named.
_HELLO = struct.Struct("<I32s")
_HELLO_HEADER = HEADER.pack(Kind.HELLO, _HELLO.size)
_HELLO_BYTES = HEADER.size + _HELLO.size
_MOST_CALLERS = 16
_CONFIG = struct.Struct("<III")  # Environments wanted, worker index, whether to render.
_RESET_ENTRY = struct.Struct("<II")  # Environment, seed.
_LONGEST_SPACES = 2**24
_LONGEST_RESULTS = 2**30
_WIRE_TYPES = {"discrete": "<i4", "multi_discrete": "<i4", "multi_binary": "u1"}


class Handshake:
    """A port that is open until the build has shown its token.

    Any local process can connect, so a caller without the token is dropped and the wait goes on.
    """

    def __init__(self) -> None:
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._listener.setblocking(False)
        self._port = self._listener.getsockname()[1]
        self._token = secrets.token_hex(16)
        self._callers: dict[socket.socket, bytes] = {}
        self._selector = selectors.PollSelector()
        self._selector.register(self._listener, selectors.EVENT_READ)
        self._refusal = ""
        self.version = PROTOCOL_VERSION

    @property
    def variables(self) -> dict[str, str]:
        """The environment variables that tell a build how to get in."""
        return {"ROLLCAST_PORT": str(self._port), "ROLLCAST_TOKEN": self._token}

    def accept(self, process: WorkerProcess, deadline: Deadline) -> socket.socket:
        """Returns the build's connection, just after its HELLO."""
        while True:
            end = process.wait(0)
            late = not deadline.left_s
            # Looks once more after either, since a HELLO that is already here says more.
            for _ in range(3 if end or late else 1):
                if connection := self._serve_callers():
                    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    return connection
            if end or late:
                raise WorkerFailure(self._explain_absence(end, deadline))

    def close(self) -> None:
        self._selector.close()
        for each in (self._listener, *self._callers):
            each.close()

    def _serve_callers(self) -> socket.socket | None:
        ready = {key.fileobj for key, _ in self._selector.select(WATCH_INTERVAL_S)}
        for caller in [caller for caller in self._callers if caller in ready]:
            if self._hear(caller):
                self._forget(caller)
                return caller
        if self._listener in ready:
            self._accept()
        return None

    def _accept(self) -> None:
        try:
            caller, _ = self._listener.accept()
        except (BlockingIOError, ConnectionError):
            return
        if len(self._callers) == _MOST_CALLERS:
            self._forget(next(iter(self._callers))).close()
        self._callers[caller] = b""
        self._selector.register(caller, selectors.EVENT_READ)

    def _hear(self, caller: socket.socket) -> bool:
        """Reads what a caller has sent. Returns whether that completes the build's HELLO."""
        try:
            more = caller.recv(_HELLO_BYTES - len(self._callers[caller]))
        except ConnectionError:
            more = b""
        said = self._callers[caller] = self._callers[caller] + more
        if not said:
            self._forget(caller).close()
        elif not more or not _HELLO_HEADER.startswith(said[: HEADER.size]):
            self._refuse(caller, f"a malformed HELLO message, which began {said[:16]!r}")
        elif len(said) == _HELLO_BYTES:
            version, token = _HELLO.unpack_from(said, HEADER.size)
            if not hmac.compare_digest(token, self._token.encode()):
                self._refuse(caller, "a token other than ROLLCAST_TOKEN")
            elif not 1 <= version <= PROTOCOL_VERSION:
                raise WorkerFailure(
                    f"speaks version {version} of the wire protocol, and this Rollcast speaks "
                    f"versions 1 to {PROTOCOL_VERSION}. Rebuild it, or install the Rollcast it is "
                    "for."
                )
            else:
                self.version = version
                return True
        return False

    def _refuse(self, caller: socket.socket, what: str) -> None:
        if not self._refusal:
            _LOG.warning("Dropped a connection to port %d that sent %s.", self._port, what)
        self._refusal = what
        self._forget(caller).close()

    def _forget(self, caller: socket.socket) -> socket.socket:
        self._selector.unregister(caller)
        del self._callers[caller]
        return caller

    def _explain_absence(self, end: str | None, deadline: Deadline) -> str:
        if self._refusal:
            return f"sent {self._refusal}, and {end or f'nothing valid within {deadline}'}."
        if end:
            return f"{end} before it connected."
        what = "connected but sent no whole HELLO" if self._callers else "never connected"
        return (
            f"{what} within {deadline}. A build must connect to 127.0.0.1 on the port in "
            "ROLLCAST_PORT and send HELLO: see docs/reference/protocol.md."
        )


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
        self._awaiting_reset: Step | None = None
        self._handshake = Handshake()
        try:
            self.process = WorkerProcess(command, os.environ | self._handshake.variables)
        except WorkerFailure:
            self._handshake.close()
            raise

    def connect(self) -> None:
        connection = self._handshake.accept(self.process, self._start_deadline)
        self._handshake.close()
        self._channel = Channel(connection, self.process)
        self._channel.send(Kind.CONFIG, self._config)

    def await_spaces(self) -> None:
        payload = self._channel.receive(Kind.SPACES, self._start_deadline, most=_LONGEST_SPACES)
        try:
            described = read_description(bytes(payload), self.size, self._handshake.version)
            self.spec, self.size, metrics, renders = described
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
        self._action_type = _action_type(self.spec.action)
        self._metric_columns = {
            name: metrics.index(name) for name in self._settings.info_metrics if name in metrics
        }
        if (key := self._settings.task_key) is not None and key not in metrics:
            raise WorkerFailure(f"has no metric {key!r}, which Env.task_key names.")
        self._task_column = None if key is None else metrics.index(key)
        self._observation = {
            field.name: np.zeros((self.size, *field.shape), field.dtype)
            for field in self.spec.inputs
        }
        self._episode_steps = np.zeros(self.size, np.int64)

    def reset(self, seeds: Sequence[int], setup: EpisodeSetup) -> Observation:
        self._later_seeds = [random.Random(seed) for seed in seeds]
        self._start_reset(dict(enumerate(seeds)))
        self._finish_reset(list(range(self.size)))
        return dict(self._observation)

    def send(self, actions: Array, setup: EpisodeSetup) -> None:
        if self.spec.action.parts:
            records = np.zeros(self.size, self._action_type)
            for name, leaf in leaves_of_actions(self.spec.action, actions).items():
                records[name] = leaf
            actions = records
        self._request(Kind.STEP, np.asarray(actions, self._action_type).tobytes())

    def poll(self) -> Step | None:
        if step := self._awaiting_reset:
            self._awaiting_reset = None
            self._finish_reset([ending.env for ending in step.endings])
            return step
        results = self._receive_records(Kind.RESULTS, self._result_type, self.size)
        self._store(results["observation"], slice(None))
        reward = results["reward"].copy()
        terminated, truncated = results["terminated"] != 0, results["truncated"] != 0
        if limit := self._settings.max_episode_steps:
            self._episode_steps += 1
            truncated |= self._episode_steps >= limit
        ended = (terminated | truncated).nonzero()[0].tolist()
        endings = [self._ending(env, results["metrics"][env]) for env in ended]
        step = Step(dict(self._observation), reward, terminated, truncated, endings)
        if not ended:
            self._check_masks()
            return step
        self._start_reset({env: self._later_seeds[env].getrandbits(31) for env in ended})
        self._awaiting_reset = step
        return None

    def render(self) -> Array | None:
        return super().render() if self._render else None

    def close(self, grace_s: float = 0.0) -> None:
        self._handshake.close()
        super().close(grace_s)

    def _start_reset(self, seeds: dict[int, int]) -> None:
        entries = (_RESET_ENTRY.pack(env, seed % 2**32) for env, seed in seeds.items())
        self._request(Kind.RESET, b"".join(entries))

    def _finish_reset(self, envs: list[int]) -> None:
        records = self._receive_records(Kind.OBSERVATIONS, self._observation_type, len(envs))
        self._store(records, envs)
        self._episode_steps[envs] = 0
        self._check_masks()

    def _receive_records(self, kind: Kind, record: np.dtype[Any], count: int) -> Array:
        length = record.itemsize * count
        payload = self._channel.receive(kind, self._deadline, least=length, most=length)
        return np.frombuffer(payload, record)

    def _store(self, records: Array, envs: slice | list[int]) -> None:
        for name, array in self._observation.items():
            array[envs] = records[name]

    def _ending(self, env: int, values: Array) -> Ending:
        last = {name: array[env, ...].copy() for name, array in self._observation.items()}
        if self.spec.masked:
            last[ACTION_MASK] = last_mask(self.spec.action, last[ACTION_MASK])
        metrics = {name: float(values[column]) for name, column in self._metric_columns.items()}
        task = None if self._task_column is None else f"{values[self._task_column]:.17g}"
        return Ending(env, last, {n: x for n, x in metrics.items() if math.isfinite(x)}, task)

    def _check_masks(self) -> None:
        try:
            check_masks(self.spec, self._observation)
        except EnvError:
            raise WorkerFailure("sent an action mask that leaves no legal action.") from None


def _wire_layout(field: Field) -> tuple[str, np.dtype[Any], tuple[int, ...]]:
    dtype = np.dtype(_WIRE_TYPES.get(field.kind, field.dtype))
    return field.name, dtype.newbyteorder("<"), field.shape


def _action_type(action: Field) -> np.dtype[Any]:
    """Returns an action's wire type, with any parts in the order that the build listed."""
    if not action.parts:
        return _wire_layout(action)[1]
    layouts = {part.name: _wire_layout(part) for part in action.parts}
    return np.dtype([layouts[name] for name, _ in action.tree[DICT]])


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
    arguments = [argument.replace("{worker}", str(index)) for argument in arguments]
    return [program, *with_secrets(arguments)]


def _kwargs_json(settings: Env) -> bytes:
    kwargs = with_secrets(settings.kwargs)
    try:
        return json.dumps(kwargs, allow_nan=False).encode()
    except (TypeError, ValueError) as error:
        raise SettingsError(
            f"Env.kwargs reach Env.executable as JSON, which cannot hold them: {error}."
        ) from None
