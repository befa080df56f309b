"""The parent's side of a Python worker."""

import json
import os
import pathlib
import site
import socket
import sys
import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from distributed.config.gin.gin_state import add_workers_bindings
from distributed.config.settings.shared import Env
from distributed.envs.batches.batch import Ending, Game, Relabeling, Step
from distributed.envs.batches.setup import NO_SETUP, EpisodeSetup
from distributed.envs.spec.fields import Array, EnvSpec, Observation
from distributed.envs.workers.link import Channel, Deadline, Link, WorkerReportedError, WorkerSilent
from distributed.envs.workers.messages import Kind, SharedStep, encode_settings
from distributed.envs.workers.process import WorkerFailure, WorkerProcess, find_program
from distributed.envs.workers.python_worker import SHOW_STACK_SIGNAL
from distributed.process.startup import LEGACY_KERAS

_BOOTSTRAP = str(pathlib.Path(__file__).with_name("bootstrap.py"))
_LONGEST_ANSWER = 2**28
_STACK_WAIT_S = 0.2


class PythonLink(Link):
    """Arrays go through shared memory, and the socket carries little more than whose turn it is.

    With `probes`, the worker first tries a second instance, and `shares_state` has the result.
    """

    def __init__(
        self, settings: Env, size: int, render: bool, user_gin: str, *, probes: bool = False
    ) -> None:
        super().__init__(settings, size)
        self._sent_setup = NO_SETUP
        self._config = {
            "settings": encode_settings(settings),
            "size": size,
            "render": render,
            "probes": probes,
            "user_gin": user_gin,
            "path": [] if settings.python else [str(folder) for folder in sys.path],
        }
        python = find_program("Env.python", settings.python) if settings.python else sys.executable
        environment = _foreign_environment() if settings.python else os.environ
        self._memory = os.fdopen(os.memfd_create("rollcast-worker"), "r+b", buffering=0)
        ours, theirs = socket.socketpair()
        with theirs:
            descriptors = (theirs.fileno(), self._memory.fileno())
            command = [python, "-u", _BOOTSTRAP, *map(str, descriptors)]
            try:
                self.process = WorkerProcess(
                    command, environment, pass_fds=descriptors, echo=not probes
                )
            except WorkerFailure:
                ours.close()
                self._memory.close()
                raise
        self._channel = Channel(ours, self.process)

    def connect(self) -> None:
        self._channel.send(Kind.CONFIG, json.dumps(self._config).encode())

    def await_spaces(self) -> None:
        described = json.loads(self._receive(Kind.SPACES, self._start_deadline))
        self.spec = EnvSpec.from_json(described)
        self.render_fps = described.get("render_fps")
        self.warnings = described["warnings"]
        self.from_vector_function = described["from_vector_function"]
        self.shares_state = bool(described.get("shares_state"))
        add_workers_bindings(described["operative"])
        with self._memory:
            shared = self._shared = SharedStep(self._memory.fileno(), self.spec, self.size)
        self._usual = Step(
            dict(shared.observation), shared.reward, shared.terminated, shared.truncated
        )

    def reset(self, seeds: Sequence[int], setup: EpisodeSetup) -> Observation:
        self._request(Kind.RESET, json.dumps([seeds, self._if_new(setup).decode()]).encode())
        self._receive(Kind.OBSERVATIONS, self._deadline)
        return dict(self._shared.observation)

    def send(self, actions: Array, setup: EpisodeSetup) -> None:
        self._shared.actions[...] = actions
        self._request(Kind.STEP, self._if_new(setup))

    def poll(self) -> Step:
        payload = self._channel.receive(Kind.RESULTS, self._deadline, most=_LONGEST_ANSWER)
        if not payload:
            return self._usual
        ended, idle, games, operative = json.loads(payload)
        add_workers_bindings(operative)
        return self._usual._replace(
            endings=[self._ending(*each) for each in ended],
            idle=None if idle is None else np.array(idle, bool),
            games=[Game(*game) for game in games],
        )

    def close(self, grace_s: float = 0.0) -> None:
        self._memory.close()
        super().close(grace_s)

    def post_mortem(self, failure: WorkerFailure) -> str:
        if isinstance(failure, WorkerReportedError):
            self.close()
            return str(failure)  # It holds the traceback, and the log has been echoed.
        if isinstance(failure, WorkerSilent):
            os.kill(self.process.pid, SHOW_STACK_SIGNAL)  # Puts where it hangs into its log.
            time.sleep(_STACK_WAIT_S)
        return super().post_mortem(failure)

    def _if_new(self, setup: EpisodeSetup) -> bytes:
        """Returns a setup as it travels, or nothing if the worker has it."""
        if setup is self._sent_setup:
            return b""
        self._sent_setup = setup
        return setup.encoded()

    def _ending(self, env: int, metrics: Any, task: Any, skipped: int, relabeling: Any) -> Ending:
        last = {name: rows[env, ...].copy() for name, rows in self._shared.last_observation.items()}
        relabeling = relabeling and Relabeling(*map(np.array, relabeling))
        return Ending(env, last, metrics, task, skipped, relabeling)

    def _receive(self, kind: Kind, deadline: Deadline) -> bytearray:
        return self._channel.receive(kind, deadline, most=_LONGEST_ANSWER)


def _foreign_environment() -> dict[str, str]:
    """Returns our variables, less those that would show our packages to another interpreter."""
    environment = dict(os.environ)
    for name in ("PYTHONHOME", LEGACY_KERAS):
        environment.pop(name, None)
    ours = {os.path.realpath(folder) for folder in site.getsitepackages()}
    folders = environment.pop("PYTHONPATH", "").split(os.pathsep)
    if kept := [folder for folder in folders if folder and os.path.realpath(folder) not in ours]:
        environment["PYTHONPATH"] = os.pathsep.join(kept)
    return environment
