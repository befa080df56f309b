"""The inside of a Python worker. It needs only the standard library, NumPy and the environment."""

import contextlib
import faulthandler
import json
import os
import signal
import socket
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from distributed.config.errors import RollcastError, SettingsError
from distributed.config.user_code import own_traceback, take_over_process
from distributed.envs.adapters.rendering import install_gl_selection
from distributed.envs.batches.batch import Ending, EnvBatch, Step
from distributed.envs.batches.setup import EpisodeSetup
from distributed.envs.spec.fields import Array, Observation
from distributed.envs.workers import messages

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
        try:
            config = json.loads(_payload(connection, _read(connection, messages.HEADER.size)))
            batch = _make_batch(config)
            cleanup.callback(batch.close)
            shared = messages.SharedStep(memfd, batch.spec, batch.size)
            described = batch.spec.to_json() | {"render_fps": batch.render_fps}
            described |= {"warnings": batch.warnings, "operative": _new_operative_bindings()}
            described |= {"from_vector_function": batch.from_vector_function}
            if config["probes"]:
                from distributed.envs.workers.shared_state import shares_state

                described["shares_state"] = shares_state(
                    batch, messages.decode_settings(config["settings"])
                )
            connection.sendall(messages.frame(messages.Kind.SPACES, json.dumps(described).encode()))
            _answer_all(connection, batch, shared)
        except Exception as error:
            connection.sendall(messages.frame(messages.Kind.ERROR, _report(error)))


def _read(connection: socket.socket, length: int) -> bytes:
    """Returns less only if the parent has hung up."""
    data = b""
    while len(data) < length and (more := connection.recv(length - len(data))):
        data += more
    return data


def _payload(connection: socket.socket, header: bytes) -> bytes:
    return _read(connection, messages.HEADER.unpack(header)[1])


def _make_batch(config: dict[str, Any]) -> EnvBatch:
    sys.path[:] = dict.fromkeys([*config["path"], *sys.path, os.getcwd()])
    take_over_process()
    install_gl_selection()
    if config["user_gin"].strip():
        _apply_gin(config["user_gin"])
    from distributed.envs.batches.factory import open_local

    return open_local(
        messages.decode_settings(config["settings"]), config["size"], config["render"]
    )


def _apply_gin(text: str) -> None:
    try:
        from distributed.config.gin.gin_state import apply_user_gin
    except ImportError:
        raise SettingsError(
            "The gin config has imports or bindings of your own, so the worker needs gin. "
            f"Run: {sys.executable} -m pip install gin-config"
        ) from None
    apply_user_gin(text)


def _new_operative_bindings() -> dict[str, str]:
    """Returns what the user's configurables have been called with since the last time."""
    gin_state = sys.modules.get("distributed.config.gin.gin_state")
    used = gin_state.operative_bindings() if gin_state else {}
    new = {name: value for name, value in used.items() if name not in _reported}
    _reported.update(new)
    return new


def _answer_all(connection: socket.socket, batch: EnvBatch, shared: messages.SharedStep) -> None:
    """Answers requests until the parent hangs up, with little code for a step: caches are cold."""
    step = _stepper(batch, shared)
    is_step = messages.frame(messages.Kind.STEP)
    is_done = messages.frame(messages.Kind.RESULTS)
    while len(header := _read(connection, messages.HEADER.size)) == messages.HEADER.size:
        if header == is_step or (kind := messages.HEADER.unpack(header)[0]) == messages.Kind.STEP:
            if header != is_step:
                batch.set_up(EpisodeSetup.decoded(_payload(connection, header)))
            answer = messages.frame(messages.Kind.RESULTS, rest) if (rest := step()) else is_done
        elif kind == messages.Kind.RESET:
            seeds, setup = json.loads(_payload(connection, header))
            if setup:
                batch.set_up(EpisodeSetup.decoded(setup.encode()))
            _share_observation(batch.reset(seeds), shared)
            answer = messages.frame(messages.Kind.OBSERVATIONS)
        else:
            answer = messages.frame(messages.Kind.PICTURE, _pack_picture(batch.render()))
        connection.sendall(answer)


def _stepper(batch: EnvBatch, shared: messages.SharedStep) -> Callable[[], bytes]:
    """Returns what takes a step in the shared arrays, and gives what those do not hold."""
    from distributed.envs.batches.local import LocalBatch

    def copying() -> bytes:
        batch.send(shared.actions.copy())  # An environment may keep its action.
        step = batch.receive()
        _share_observation(step.observation, shared)
        shared.reward[:] = step.reward
        shared.terminated[:] = step.terminated
        shared.truncated[:] = step.truncated
        return _share_rest(step, shared)

    if not isinstance(batch, LocalBatch):
        return copying
    arrays = Step(shared.observation, shared.reward, shared.terminated, shared.truncated)
    take = batch.in_place(shared.actions, arrays)
    return lambda: _share_rest(step, shared) if (step := take()).endings else b""


def _share_observation(observation: Observation, shared: messages.SharedStep) -> None:
    for name, array in shared.observation.items():
        array[...] = observation[name]


def _share_rest(step: Step, shared: messages.SharedStep) -> bytes:
    if not (step.endings or step.games) and step.idle is None:
        return b""
    for ending in step.endings:
        for name, array in shared.last_observation.items():
            array[ending.env] = ending.last_observation[name]
    endings = [_described(ending) for ending in step.endings]
    idle = None if step.idle is None else step.idle.tolist()
    return json.dumps([endings, idle, step.games, _new_operative_bindings()]).encode()


def _described(ending: Ending) -> list[Any]:
    relabeling = ending.relabeling and [array.tolist() for array in ending.relabeling]
    return [int(ending.env), dict(ending.metrics), ending.task, ending.skipped, relabeling]


def _pack_picture(picture: Array | None) -> bytes:
    if picture is None:
        return messages.PICTURE_SIZE.pack(0, 0)
    return messages.PICTURE_SIZE.pack(*picture.shape[:2]) + np.asarray(picture, np.uint8).tobytes()


def _report(error: Exception) -> bytes:
    text = str(error) if isinstance(error, RollcastError) else own_traceback(error)
    return text.encode(errors="replace")[-_LONGEST_REPORT:]
