"""Takes the requests of `rollcast set`, checks them, and carries them out between updates."""

import ast
import contextlib
import dataclasses
import queue
from collections.abc import Callable, Mapping
from typing import Any

from distributed.config.credentials import hide_credentials, secrets_in
from distributed.config.errors import RollcastError, SettingsError, did_you_mean
from distributed.config.settings.config import Config
from distributed.config.values import from_gin
from distributed.coordination.lease import DirectoryLease
from distributed.coordination.messages import ChangeRequest
from distributed.envs.batches.vector import has_vector_form
from distributed.envs.checker import Probes, examine_env
from distributed.process.launcher_link import announce
from distributed.process.threads import start_thread
from distributed.storage.changes import ENV_PREFIX, Change, in_force, read_changes, write_changes
from distributed.transport.connection import Connection
from distributed.transport.items import ForeignItem
from distributed.transport.tables import CHANGES

_POLL_S = 0.5
_MOST_ANSWERS = 20


class LiveChanges:
    """What has been changed in a run. Making it applies the changes from before a resume.

    Args:
        config: As the learner was started.
        disk_lease: Leads to the run directory.
        setters: What changes each setting that this run can change, by gin name.

    Attributes:
        attributes: Of the environments.
    """

    def __init__(
        self,
        config: Config,
        disk_lease: DirectoryLease,
        setters: Mapping[str, Callable[[Any], None]],
    ) -> None:
        self.attributes: dict[str, Any] = {}
        self._config = config
        self._disk_lease = disk_lease
        self._sections = {type(section).__name__: section for section in config.sections()}
        self._setters = {
            n: x for n, x in setters.items() if n.rpartition("/")[2] in self._live_names()
        }
        self._answers: dict[str, dict[str, Any]] = {}
        self._checked: queue.Queue[tuple[ChangeRequest, str]] = queue.Queue()
        self._changes = read_changes(disk_lease.directory.changes)
        for name, text in in_force(self._changes).items():
            # The resume may have taken away what was changed, such as the curriculum.
            with contextlib.suppress(SettingsError):
                self._apply(name, text)

    def listen(self, variables: Connection) -> None:
        """Takes requests from the server and the run directory, on a thread of its own."""
        requests: queue.Queue[ChangeRequest] = queue.Queue()
        variables.subscribe(CHANGES, requests.put, ChangeRequest.unpacked)
        start_thread("live-changes", self._check_all, requests)

    def carry_out(self, env_steps: int) -> None:
        """Records and applies the requests that have passed their check, and answers all."""
        while not self._checked.empty():
            request, refusal = self._checked.get()
            refusal = refusal or self._record(request, env_steps)
            if not refusal:
                for name, text in request.values.items():
                    self._apply(name, text)
                    announce(f"From step {env_steps:,}, {name} is {text}.")
            self._answers[request.id] = {"env_steps": env_steps, "refusal": refusal}
            self._answers = dict(list(self._answers.items())[-_MOST_ANSWERS:])

    def described(self) -> dict[str, Any]:
        """Returns what summary.json says of them."""
        described = {"changes": in_force(self._changes), "change_answers": dict(self._answers)}
        return {name: value for name, value in described.items() if value}

    def _record(self, request: ChangeRequest, env_steps: int) -> str:
        """Returns why the request is refused after all, or nothing."""
        added = [Change(env_steps, name, text) for name, text in request.values.items()]
        self._disk_lease.confirm()
        try:
            write_changes(self._disk_lease.directory.changes, [*self._changes, *added])
        except OSError as error:
            return f"The change cannot be recorded: {error}"
        self._changes += added
        return ""

    def _apply(self, name: str, text: str) -> None:
        value = self._value_of(name, text)
        if name.startswith(ENV_PREFIX):
            self.attributes = self.attributes | {name.removeprefix(ENV_PREFIX): value}
        else:
            self._setters[name](value)

    def _check_all(self, requests: queue.Queue[ChangeRequest]) -> None:
        lease = self._disk_lease.lease
        while lease.state.is_live:
            try:
                arrived = [requests.get(timeout=_POLL_S)]
            except queue.Empty:
                arrived = self._take_files()
            for request in arrived:
                if request.generation == lease.state.generation:
                    self._checked.put((request, self._refusal(request)))

    def _take_files(self) -> list[ChangeRequest]:
        requests = []
        with contextlib.suppress(OSError, ForeignItem, TypeError):
            for path in self._disk_lease.directory.change_requests():
                content = path.read_bytes()
                path.unlink()  # Fails if the sender has given up meanwhile.
                requests.append(ChangeRequest.unpacked(content))
        return requests

    def _refusal(self, request: ChangeRequest) -> str:
        """Returns why a request cannot be carried out, or nothing."""
        try:
            values = {name: self._value_of(name, text) for name, text in request.values.items()}
            self._try_attributes(
                {
                    n.removeprefix(ENV_PREFIX): x
                    for n, x in values.items()
                    if n.startswith(ENV_PREFIX)
                }
            )
        except RollcastError as error:
            return hide_credentials(str(error))
        return ""

    def _value_of(self, name: str, text: str) -> Any:
        """Returns the checked value, or raises `SettingsError` if this cannot be changed to it."""
        try:
            value = from_gin(ast.literal_eval(text))
        except (SyntaxError, ValueError):
            raise SettingsError(
                f"{name} can only be changed to a plain value, not {text}."
            ) from None
        if name.startswith(ENV_PREFIX):
            self._check_attribute(name.removeprefix(ENV_PREFIX), value)
            return value
        if name not in self._setters:
            raise SettingsError(self._why_fixed(name))
        if value is None:
            raise SettingsError(f"{name} needs a value, and None asks for a default.")
        section, field = name.rpartition("/")[2].split(".")
        return getattr(dataclasses.replace(self._sections[section], **{field: value}), field)

    def _check_attribute(self, name: str, value: Any) -> None:
        if self._config.env.executable:
            raise SettingsError("A simulator build has no attributes that can be set.")
        if any(name in level for level in self._config.curriculum.milestones()):
            raise SettingsError(f"The curriculum sets {name!r}, so it cannot be changed by hand.")
        if secrets_in(value, name):
            raise SettingsError(
                f"The value of {name!r} holds a password or token, and changes are recorded. Write "
                "it as ${env:NAME}, which is read from that environment variable."
            )

    def _try_attributes(self, attributes: Mapping[str, Any]) -> None:
        """Takes a few steps with them, so that a bad value cannot end the run's collectors."""
        if not attributes:
            return
        config = self._config
        env = config.env
        if not has_vector_form(env):  # Which a worker would not use.
            env = dataclasses.replace(env, workers=max(1, env.workers))
        levels = config.curriculum.milestones() or [{}]
        tried = [{**level, **self.attributes, **attributes} for level in levels]
        probes = Probes(attributes=tried, set_fields=config.policy.set_fields)
        examine_env(env, probes, user_gin=config.user_gin, count=config.envs_per_collector)

    def _live_names(self) -> list[str]:
        return [
            f"{n}.{field}" for n, each in self._sections.items() for field in each.live_fields()
        ]

    def _why_fixed(self, name: str) -> str:
        known = list(self._config.bindings())
        if name.rpartition("/")[2] in self._live_names():
            cause = f"{name} can change only in a run that started with it."
        elif name in known:
            cause = (
                f"{name} cannot change while a run goes on. Stop the run, and give it to a resume."
            )
        else:
            cause = f"This run has no setting {name}.{did_you_mean(name, known)}"
        return f"{cause} These can change: {', '.join([*self._setters, f'{ENV_PREFIX}NAME'])}."
