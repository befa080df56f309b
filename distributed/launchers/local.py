"""Runs every role on this host, as processes on free ports."""

import contextlib
import dataclasses
import json
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from distributed.launchers.environment import CHECKED_SPEC_VARIABLE, child_environment
from distributed.launchers.hooks import EVENT_KINDS, Callbacks, Event
from distributed.launchers.processes import Processes
from distributed.launchers.supervisor import EVALUATOR, LEARNER, Role, Supervisor
from distributed.reporting.progress import Progress
from distributed.roles.admission import Admitted, Start
from distributed.roles.runtime import tensorflow_variables
from distributed.roles.wiring import Patience
from distributed.run.directory import RunDirectory
from distributed.run.errors import Interrupted, RollcastError
from distributed.run.files import write_json
from distributed.run.link import Message
from distributed.run.signals import deferred_signals
from distributed.transport.listening import reserve_port

_LINGER_S = 5.0
"""For collectors on other hosts to hear that the run is over."""


@dataclasses.dataclass(frozen=True)
class LocalOptions:
    """The flags of the same names.

    Attributes:
        open_ports: For collectors on other hosts: the replay server's port and the variable
            server's, which listen to all. No collector is started here.
    """

    tpu: str | None = None
    use_gpu: bool = False
    server_timeout: float = Patience.server_timeout_s
    peer_timeout: float = Patience.peer_timeout_s
    max_restarts: int = 3
    open_ports: tuple[int, int] | None = None


def run_locally(
    admitted: Admitted,
    directory: RunDirectory,
    start: Start,
    options: LocalOptions,
    callbacks: Callbacks,
    progress: Progress | None,
) -> None:
    """Returns once the run is finished or pruned. No process outlives this call."""

    def listen(message: Message) -> None:
        kind = message["kind"]
        if kind == "claimed":
            processes.write_logs_to(directory.logs)
        elif kind in EVENT_KINDS:
            path = Path(message.get("path", directory.root))
            metrics = message.get("metrics", {})
            callbacks.call(Event(kind, message["env_steps"], metrics, path, supervisor.order))
        elif progress and kind == "progress":
            progress.update(message["summary"])
        elif progress and kind == "note":
            progress.note(message["text"])

    with contextlib.ExitStack() as stack:
        signal_received = stack.enter_context(deferred_signals())
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="rollcast-")))
        gin_file, spec_file = folder / "config.gin", folder / "spec.json"
        gin_file.write_text(admitted.config.to_gin(keep_credentials=True), encoding="utf-8")
        spec_file.write_text(json.dumps(admitted.spec.to_json()))
        # Held to the end, so that a restarted server finds its port still free.
        holders = [stack.enter_context(reserve_port(port)) for port in options.open_ports or (0, 0)]
        ports = [holder.getsockname()[1] for holder in holders]
        roles = _roles(admitted, directory, start, options, gin_file, ports)
        environment = child_environment() | {CHECKED_SPEC_VARIABLE: str(spec_file)}
        environment |= tensorflow_variables(convolutions=admitted.spec.has_images)
        processes = Processes(environment)
        supervisor = Supervisor(processes, roles, options.max_restarts, listen)
        try:
            with processes:
                try:
                    supervisor.run(_raising_on(signal_received))
                finally:
                    if options.open_ports and not signal_received():
                        time.sleep(_LINGER_S)
        except RollcastError as error:
            if supervisor.is_claimed and not isinstance(error, Interrupted):
                _mark_failed(directory, str(error))
            raise


def _raising_on(signal_received: Callable[[], int | None]) -> Callable[[], None]:
    def check() -> None:
        if signal_number := signal_received():
            raise Interrupted(signal_number)

    return check


def _roles(
    admitted: Admitted,
    directory: RunDirectory,
    start: Start,
    options: LocalOptions,
    gin_file: Path,
    ports: Sequence[int],
) -> list[Role]:
    config = admitted.config
    shared = _flags(
        gin_files=gin_file, server_timeout=options.server_timeout, peer_timeout=options.peer_timeout
    )
    replay = _flags(replay_buffer_server_address=f"127.0.0.1:{ports[0]}")
    variables = _flags(variable_container_server_address=f"127.0.0.1:{ports[1]}")
    root = _flags(root_dir=directory.root)
    learner = [*root, *shared, *replay, *variables]
    learner += _flags(
        tpu=options.tpu, use_gpu=options.use_gpu, init_from=start.init_from, run_id=start.run_id
    )
    first = [*learner, *_flags(resume=start.resume, force=start.force)]
    roles = [Role(LEARNER, "learner", first, [*learner, "--resume"], must_claim=start.force)]
    for name, port in zip(("replay_server", "variable_server"), ports, strict=True):
        listen = "all" if options.open_ports else None
        roles.append(Role(name, name, [*_flags(port=port, listen=listen), *shared]))
    for task in range(0 if options.open_ports else config.collectors):
        flags = [*_flags(task=task), *shared, *replay, *variables]
        roles.append(Role(f"collector-{task}", "collector", flags))
    if config.evaluation.freq:
        roles.append(Role(EVALUATOR, "evaluator", [*root, *shared, *variables]))
    return roles


def _flags(**values: object) -> list[str]:
    given = {name: value for name, value in values.items() if value is not None}
    return [f"--{name}={value}" for name, value in given.items() if value is not False]


def _mark_failed(directory: RunDirectory, cause: str) -> None:
    """Does what a learner that was killed, or stopped for another's fault, could not."""
    with contextlib.suppress(OSError):
        if directory.outcome() is None:
            directory.mark("failed", cause)
            write_json(directory.summary, directory.read_summary() | {"state": "failed"})
