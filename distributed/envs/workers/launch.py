"""Spreads environments over worker processes."""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator, Mapping

from distributed.config.errors import SettingsError
from distributed.config.settings.shared import Env
from distributed.envs.batches.batch import EnvBatch
from distributed.envs.workers.executable_link import ExecutableLink
from distributed.envs.workers.link import Link
from distributed.envs.workers.process import WorkerFailure
from distributed.envs.workers.python_link import PythonLink
from distributed.envs.workers.worker_batch import CLOSE_GRACE_S, WorkerBatch


def open_workers(
    settings: Env, count: int, *, render: bool = False, user_gin: str = "", first_index: int = 0
) -> list[EnvBatch]:
    """Starts `count` environments in `Env.workers` processes, and returns one batch for each.

    There is always one process, and never more than `count`. A simulator build that hosts fewer
    environments than it is asked for is started more often, so there can be more batches than
    `Env.workers`.

    Args:
        settings: The environment, and where it runs.
        count: How many environments there are in all.
        render: Whether the first batch will be asked for pictures.
        user_gin: The user's own gin imports and bindings, for Python workers to apply.
        first_index: What `{worker}` stands for in the first process. The others count up from
            it and stay below `first_index + count`.

    Raises:
        SettingsError: A worker did not start within `Env.start_timeout_s`. None is left running.
    """
    if settings.executable and settings.python:
        raise SettingsError("Env.executable and Env.python exclude each other. Set only one.")

    def launch(index: int, size: int) -> Link:
        renders = render and index == first_index
        try:
            if settings.executable:
                return ExecutableLink(settings, size, renders, index)
            return PythonLink(settings, size, renders, user_gin)
        except OSError as error:
            raise WorkerFailure(f"could not be set up: {error}. Try fewer Env.workers.") from None

    links: dict[int, Link] = {}
    with contextlib.ExitStack() as on_failure:
        missing = count
        processes = min(count, max(1, settings.workers))
        while missing:
            sizes = dict(enumerate(_shares(missing, processes), first_index + len(links)))
            links |= _start(settings, launch, sizes, on_failure)
            hosted = [link.size for link in links.values()]
            missing = count - sum(hosted)
            processes = math.ceil(missing / max(hosted))
        for index, link in links.items():
            if link.spec != links[first_index].spec:
                raise SettingsError(
                    f"{_name(settings, index)} has other spaces than worker {first_index}: "
                    f"{link.spec}, not {links[first_index].spec}. All must have the same."
                )
        on_failure.pop_all()
    return [
        WorkerBatch(
            _name(settings, index), link, functools.partial(launch, index), settings.max_restarts
        )
        for index, link in links.items()
    ]


def instances_share_state(settings: Env, user_gin: str = "") -> bool:
    """Tells whether two instances disturb each other in one process, by trying it in a worker.

    It waits for at most `Env.start_timeout_s`. If the worker fails, the answer is no: whatever is
    wrong with the environment is reported where it is used.
    """
    try:
        link = PythonLink(settings, 1, False, user_gin, probes=True)
    except (WorkerFailure, SettingsError, OSError):
        return False
    try:
        link.connect()
        link.await_spaces()
    except WorkerFailure:
        return False
    finally:
        link.close(CLOSE_GRACE_S)
    return link.shares_state


def _shares(count: int, parts: int) -> list[int]:
    return [count // parts + (part < count % parts) for part in range(parts)]


def _name(settings: Env, index: int) -> str:
    return f"Environment worker {index} ({settings.executable or settings.id})"


def _start(
    settings: Env,
    launch: Callable[[int, int], Link],
    sizes: Mapping[int, int],
    on_failure: contextlib.ExitStack,
) -> dict[int, Link]:
    """Starts a worker for each index in `sizes`, side by side."""
    links: dict[int, Link] = {}

    @contextlib.contextmanager
    def explained(index: int) -> Iterator[None]:
        try:
            yield
        except WorkerFailure as failure:
            report = links[index].post_mortem(failure) if index in links else failure
            raise SettingsError(f"{_name(settings, index)} did not start. It {report}") from None

    for index, size in sizes.items():
        with explained(index):
            links[index] = launch(index, size)
        on_failure.callback(links[index].close)
    for index, link in links.items():
        with explained(index):
            link.connect()
    for index, link in links.items():
        with explained(index):
            link.await_spaces()
    return links
