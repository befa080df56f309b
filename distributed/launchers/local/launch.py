"""Runs every role on this host, as processes that meet at private sockets."""

import contextlib
import itertools
import json
import queue
import signal
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Self

from distributed.config.errors import Interrupted
from distributed.config.settings.options import LaunchOptions
from distributed.config.settings.registry import has_light_collectors
from distributed.launchers.local.children import (
    CHECKED_SPEC_VARIABLE,
    MemoryFile,
    as_flags,
    child_environment,
    deadline_flags,
)
from distributed.launchers.local.role_processes import ForkServer, Processes, SharedForkServers
from distributed.launchers.local.supervisor import EVALUATOR, LEARNER, Role, Supervisor
from distributed.process.launcher_link import Message
from distributed.process.shutdown import DeferredSignals
from distributed.process.startup import import_variables, tensorflow_variables
from distributed.process.threads import check_threads, start_thread
from distributed.reporting.terminal.progress import Progress
from distributed.roles.learner.checks.launch import CheckedRun
from distributed.storage.directory import RunDirectory
from distributed.transport.sockets import Listener

_LINGER_S = 5.0
"""For collectors on other hosts to hear that the run is over."""
_POLL_S = 0.02
_CALLBACK_GRACE_S = 0.5
_MOST_UNSHOWN = 1_000
_LAST_LINES_S = 5.0
EVENT_KINDS = ("update", "evaluation", "checkpoint")

OnEvent = Callable[[Message, Callable[[str], None]], None]
"""Is given the learner's message, and a function that sends it an order."""
OnClaimed = Callable[[list[int]], None]
"""Is given the ports of the servers, once a learner has taken the run directory."""


def start_fork_server(options: LaunchOptions) -> ForkServer:
    """Begins the import of TensorFlow before the spaces are known, as if there were no images."""
    return ForkServer(_role_environment(options, has_images=False))


def _role_environment(options: LaunchOptions, *, has_images: bool) -> dict[str, str]:
    variables = tensorflow_variables(convolutions=has_images, use_gpu=options.use_gpu)
    return child_environment() | import_variables() | variables


def run_locally(
    checked_run: CheckedRun,
    options: LaunchOptions,
    on_event: OnEvent,
    progress: Progress | None,
    shared: SharedForkServers | None = None,
    started: ForkServer | None = None,
    on_claimed: OnClaimed | None = None,
) -> None:
    """Returns once the run is finished or pruned. No process outlives this call.

    `on_event` runs on the caller's thread. The roles are watched from another, and progress is
    shown from a third, so that neither a callback nor a full pipe can hold the supervisor up.
    """
    directory = checked_run.directory
    events: queue.Queue[Message] = queue.Queue()
    ended: Future[None] = Future()
    caller_has_left = threading.Event()

    def listen(message: Message) -> None:
        kind = message["kind"]
        if kind == "claimed":
            processes.write_logs_to(directory.logs)
            if on_claimed:
                on_claimed([listener.address.port for listener in listeners])
        elif kind == "drafted":
            processes.write_logs_to(directory.draft().logs)
        elif kind in EVENT_KINDS:
            events.put(message)
        else:
            display.show(message)

    def check() -> None:
        signals.check()
        check_threads()
        if shared:
            shared.check()
        if caller_has_left.is_set():
            raise Interrupted(signal.SIGTERM)

    def supervise() -> None:
        try:
            with processes:
                try:
                    supervisor.run(check)
                finally:
                    if options.open_ports and not signals.number:
                        time.sleep(_LINGER_S)
            ended.set_result(None)
        except BaseException as error:
            if supervisor.is_claimed and not isinstance(error, Interrupted):
                _mark_failed(directory, str(error))
            ended.set_exception(error)
        while not caller_has_left.wait(_CALLBACK_GRACE_S):
            signals.interrupt()

    with contextlib.ExitStack() as stack:
        signals = stack.enter_context(DeferredSignals())
        display = stack.enter_context(_Display(progress))
        gin_file = stack.enter_context(MemoryFile(checked_run.config.to_gin(keep_credentials=True)))
        spec_file = stack.enter_context(MemoryFile(json.dumps(checked_run.spec.to_json())))
        listeners = _listeners(options, stack)
        roles = _roles(checked_run, options, gin_file.path, listeners)
        environment = _role_environment(options, has_images=checked_run.spec.has_images)
        files = gin_file.descriptor, spec_file.descriptor
        variables = {CHECKED_SPEC_VARIABLE: spec_file.path}
        processes = Processes(environment, variables, files, shared, started)
        supervisor = Supervisor(processes, roles, options.max_restarts, listen)
        thread = start_thread("supervisor", supervise)
        stack.callback(thread.join)  # Ending the roles has a deadline.
        stack.callback(caller_has_left.set)
        while not (ended.done() and events.empty()):
            with contextlib.suppress(queue.Empty):
                event = events.get(timeout=_POLL_S)
                with signals.interruptible():
                    if not signals.number:
                        on_event(event, supervisor.order)
        ended.result()
        signals.check()


class _Display:
    """Shows the roles' progress and notes, and skips them while the stream takes nothing."""

    def __init__(self, progress: Progress | None) -> None:
        self._progress = progress
        self._messages: queue.Queue[Message] = queue.Queue(_MOST_UNSHOWN)

    def __enter__(self) -> Self:
        self._thread = start_thread("progress", self._show_all)
        return self

    def __exit__(self, *exception: object) -> None:
        self.show({})
        self._thread.join(_LAST_LINES_S)

    def show(self, message: Message) -> None:
        with contextlib.suppress(queue.Full):
            self._messages.put_nowait(message)

    def _show_all(self) -> None:
        while message := self._messages.get():
            if self._progress and message["kind"] == "progress":
                self._progress.update(message["summary"])
            elif self._progress and message["kind"] == "note":
                self._progress.note(message["text"])


def _listeners(options: LaunchOptions, stack: contextlib.ExitStack) -> list[Listener]:
    """Opens each server's socket: a port for TLS or for other hosts, and else a private one."""
    if not (options.tls_dir or options.open_ports):
        return [stack.enter_context(Listener.private()) for _ in range(options.servers)]
    listeners = []
    for port in options.open_ports or [0] * options.servers:
        listeners.append(Listener.on_port(port, to_all=bool(options.open_ports)))
        stack.enter_context(listeners[-1].socket)
    return listeners


def _roles(
    checked_run: CheckedRun, options: LaunchOptions, gin_file: str, listeners: Sequence[Listener]
) -> list[Role]:
    """Lists the roles. `listeners` are the shards', the variable server's and the relays'."""
    config = checked_run.config
    shards = options.replay_shards
    addresses = [str(listener.address) for listener in listeners]
    shared = [
        f"--gin_files={gin_file}",
        *deadline_flags(options),
        *as_flags(tls_dir=options.tls_dir),
    ]
    replay = as_flags(replay_buffer_server_address=",".join(addresses[:shards]))
    variables = as_flags(variable_container_server_address=addresses[shards])
    root = as_flags(root_dir=checked_run.directory.root)
    start = checked_run.start
    learner = [*root, *shared, *replay, *variables]
    learner += as_flags(
        tpu=options.tpu, use_gpu=options.use_gpu, init_from=start.init_from, run_id=start.run_id
    )
    first = [*learner, *as_flags(resume=start.resume, force=start.force)]
    roles = [Role(LEARNER, "learner", first, [*learner, "--resume"], must_claim=start.force)]
    serving = [*as_flags(listen="all" if options.open_ports else "loopback"), *shared]
    for index, listener in enumerate(listeners[:shards]):
        name = f"replay_server-{index}" if shards > 1 else "replay_server"
        roles.append(Role(name, "replay_server", serving, listener=listener))
    roles.append(Role("variable_server", "variable_server", serving, listener=listeners[shards]))
    for index, listener in enumerate(listeners[shards + 1 :]):
        name = f"weights_relay-{index}"
        flags = [*serving, *variables]
        roles.append(Role(name, "weights_relay", flags, listener=listener, is_optional=True))
    is_light = has_light_collectors(config.run.algorithm)
    relays = itertools.cycle(addresses[shards + 1 :])
    for index in range(0 if options.open_ports else config.collectors):
        flags = (
            as_flags(task=index, weights_address=next(relays, None)) + shared + replay + variables
        )
        is_spare = not config.run.deterministic  # That takes a share from every collector.
        name = f"collector-{index}"
        roles.append(Role(name, "collector", flags, is_light=is_light, may_be_dropped=is_spare))
    if config.evaluation.freq:
        roles.append(Role(EVALUATOR, "evaluator", [*root, *shared, *variables], is_optional=True))
    return roles


def _mark_failed(directory: RunDirectory, cause: str) -> None:
    """Does what a learner that was killed, or stopped for another's fault, could not."""
    with contextlib.suppress(OSError):
        if directory.outcome() is None:
            directory.mark("failed", cause)
            directory.update_summary(state="failed")
