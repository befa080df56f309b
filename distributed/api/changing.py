"""Asks a live run's learner for changes, for `rollcast set` and `distributed.change`."""

import contextlib
import time
import uuid
from collections.abc import Callable, Mapping
from typing import Any

from distributed.config.errors import DeadlineError, RollcastError, SettingsError
from distributed.config.gin.parser import Binding, read_text
from distributed.config.values import gin_text, storable
from distributed.coordination.messages import ChangeRequest
from distributed.process.deadlines import Countdown
from distributed.reporting.terminal.status import Status, stored_summary
from distributed.storage.atomic_files import write_atomically
from distributed.storage.directory import RunDirectory
from distributed.transport.addresses import Address
from distributed.transport.connection import Connection
from distributed.transport.items import unpack
from distributed.transport.tables import CHANGES, STATUS

TIMEOUT_S = 180.0
"""Enough to make an environment, in which new attributes are tried."""
_SERVER_TIMEOUT_S = 10.0
_POLL_S = 0.1
Summary = Mapping[str, Any]


def parse_changes(bindings: tuple[str, ...]) -> dict[str, Any]:
    """Reads arguments such as `PPO.learning_rate=1e-4`, and returns the values by name."""
    values = {}
    for text in bindings:
        for statement in read_text(text, repr(text)):
            if not (isinstance(statement, Binding) and statement.field):
                raise SettingsError(
                    f"{text!r} is no change. Write PPO.ent_coef=0.01, or env.size=6."
                )
            values[f"{statement.selector}.{statement.field}"] = statement.value
    return values


def change_in(directory: RunDirectory, values: Mapping[str, Any], timeout_s: float) -> int:
    """Changes the run through its directory. Returns the step from which the values hold."""
    request = _request(values, stored_summary(directory))
    path = directory.current().change_request(request.id)
    write_atomically(path, request.packed())
    try:
        return _await_answer(request, lambda: stored_summary(directory), timeout_s)
    finally:
        path.unlink(missing_ok=True)


def change_at(address: Address, values: Mapping[str, Any], timeout_s: float) -> int:
    """Changes the run through its variable server. Returns as `change_in` does."""
    variables = Connection("set", "variable", address, min(timeout_s, _SERVER_TIMEOUT_S))
    with contextlib.closing(variables):
        variables.wait_until_answering()
        reader = variables.reader(STATUS, unpack)

        def summary() -> Summary:
            if not (item := variables.sizes[STATUS] and reader.read(_SERVER_TIMEOUT_S)):
                raise RollcastError(
                    f"set: no learner is heard on the variable server at {address}."
                )
            return item.header

        request = _request(values, summary())
        variables.writer().put(CHANGES, request.packed())
        return _await_answer(request, summary, timeout_s)


def _request(values: Mapping[str, Any], summary: Summary) -> ChangeRequest:
    if not (isinstance(values, Mapping) and values and all(isinstance(n, str) for n in values)):
        raise SettingsError("Name what to change, such as PPO.learning_rate, and its value.")
    texts = {name: gin_text(storable(value)) for name, value in values.items()}
    if (state := Status.of(summary).state) not in ("starting", "running"):
        raise SettingsError(
            f"The run is {state}, and only one that is training can be changed. A resume takes "
            "other settings as flags."
        )
    return ChangeRequest(uuid.uuid4().hex, summary["learner"]["generation"], texts)


def _await_answer(request: ChangeRequest, summary: Callable[[], Summary], timeout_s: float) -> int:
    countdown = Countdown(timeout_s)
    while countdown.left_s:
        latest = summary()
        if answer := latest.get("change_answers", {}).get(request.id):
            if answer["refusal"]:
                raise SettingsError(f"Nothing is changed. {answer['refusal']}")
            return int(answer["env_steps"])
        is_replaced = latest["learner"]["generation"] != request.generation
        if is_replaced or not Status.of(latest).is_live:
            raise RollcastError(
                "The learner ended before it answered. `rollcast status` shows what is changed."
            )
        time.sleep(_POLL_S)
    raise DeadlineError(
        f"The learner has not answered in {timeout_s:g} s, and may yet make the change. "
        "`rollcast status` shows what is changed."
    )
