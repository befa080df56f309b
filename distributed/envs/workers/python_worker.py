"""The inside of a Python worker. It needs only the standard library, NumPy and the environment."""

import contextlib
import faulthandler
import json
import os
import signal
import socket
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from distributed.envs.batch import EnvBatch, Step
from distributed.envs.rendering import install_gl_selection
from distributed.envs.spec import Array, Observation
from distributed.envs.tracebacks import own_traceback
from distributed.envs.workers.literals import decode_settings
from distributed.envs.workers.messages import HEADER, PICTURE_SIZE, Kind, frame
from distributed.envs.workers.shared_step import SharedStep
from distributed.run.errors import RollcastError, SettingsError
from distributed.run.user_code import take_over_process

SHOW_STACK_SIGNAL = signal.SIGUSR1
_LONGEST_REPORT = 2**16
_reported: set[str] = set()


def serve(socket_fd: int, memfd: int) -> None:
    """Makes the environments, and answers the parent until it hangs up."""
    faulthandler.enable()
    faulthandler.register(SHOW_STACK_SIGNAL)
    for number in (signal.SIGINT, signal.SIGTERM):
        # The parent decides when we exit. SIG_IGN would pass on to the environment's children.
        signal.signal(number, lambda *_: None)
    for descriptor in (socket_fd, memfd):
        os.set_inheritable(descriptor, False)

    with socket.socket(fileno=socket_fd) as connection, contextlib.ExitStack() as cleanup:
        requests = _requests(connection)
        try:
            batch = _make_batch(json.loads(next(requests)[1]))
            cleanup.callback(batch.close)
            shared = SharedStep(memfd, batch.spec, batch.size)
            described = batch.spec.to_json() | {"render_fps": batch.render_fps}
            described |= {"warnings": batch.warnings, "operative": _new_operative_bindings()}
            described |= {"from_vector_function": batch.from_vector_function}
            connection.sendall(frame(Kind.SPACES, json.dumps(described).encode()))
            for kind, payload in requests:
                connection.sendall(_answer(kind, payload, batch, shared))
        except Exception as error:
            connection.sendall(frame(Kind.ERROR, _report(error)))


def _requests(connection: socket.socket) -> Iterator[tuple[int, bytes]]:
    with connection.makefile("rb") as stream:
        while header := stream.read(HEADER.size):
            kind, length = HEADER.unpack(header)
            yield kind, stream.read(length)


def _make_batch(config: dict[str, Any]) -> EnvBatch:
    sys.path[:] = dict.fromkeys([*config["path"], *sys.path, os.getcwd()])
    take_over_process()
    install_gl_selection()
    if config["user_gin"].strip():
        _apply_gin(config["user_gin"])
    from distributed.envs.local_factory import open_local  # Its import errors get reported.

    return open_local(decode_settings(config["settings"]), config["size"], config["render"])


def _apply_gin(text: str) -> None:
    try:
        from distributed.run.gin_config.gin_state import apply_user_gin
    except ImportError:
        raise SettingsError(
            "The gin config has imports or bindings of your own, so the worker needs gin. "
            f"Run: {sys.executable} -m pip install gin-config"
        ) from None
    apply_user_gin(text)


def _new_operative_bindings() -> dict[str, str]:
    """Returns what the user's configurables have been called with since the last time."""
    gin_state = sys.modules.get("distributed.run.gin_config.gin_state")
    used = gin_state.operative_bindings() if gin_state else {}
    new = {name: value for name, value in used.items() if name not in _reported}
    _reported.update(new)
    return new


def _answer(kind: int, payload: bytes, batch: EnvBatch, shared: SharedStep) -> bytes:
    if kind == Kind.STEP:
        batch.send(shared.actions.copy())  # An environment may keep its action.
        return frame(Kind.RESULTS, _share_step(batch.receive(), shared))
    if kind == Kind.RESET:
        _share_observation(batch.reset(json.loads(payload)), shared)
        return frame(Kind.OBSERVATIONS)
    return frame(Kind.PICTURE, _pack_picture(batch.render()))


def _share_observation(observation: Observation, shared: SharedStep) -> None:
    for name, array in shared.observation.items():
        array[...] = observation[name]


def _share_step(step: Step, shared: SharedStep) -> bytes:
    """Writes the step's arrays, and returns the rest: for most steps, nothing."""
    _share_observation(step.observation, shared)
    shared.reward[:] = step.reward
    shared.terminated[:] = step.terminated
    shared.truncated[:] = step.truncated
    if not (step.endings or step.games) and step.idle is None:
        return b""
    for ending in step.endings:
        for name, array in shared.last_observation.items():
            array[ending.env] = ending.last_observation[name]
    endings = [(int(e.env), dict(e.metrics), e.task, e.skipped) for e in step.endings]
    idle = None if step.idle is None else step.idle.tolist()
    return json.dumps([endings, idle, step.games, _new_operative_bindings()]).encode()


def _pack_picture(picture: Array | None) -> bytes:
    if picture is None:
        return PICTURE_SIZE.pack(0, 0)
    return PICTURE_SIZE.pack(*picture.shape[:2]) + np.asarray(picture, np.uint8).tobytes()


def _report(error: Exception) -> bytes:
    text = str(error) if isinstance(error, RollcastError) else own_traceback(error)
    return text.encode(errors="replace")[-_LONGEST_REPORT:]
