"""What `status` shows of a run, from its summary."""

import dataclasses
import io
import time
from collections.abc import Mapping
from typing import Any, Self

from rich.console import Console
from rich.table import Table

from distributed.reporting.progress_text import printable
from distributed.run.storage import formats
from distributed.run.storage.directory import LEASE_S, is_gone

_LIVE = ("starting", "running", "finishing")
_WITHOUT_LEARNER = {
    "dead": "Its learner has ended without saying why; --resume goes on.",
    "unresponsive": "Its learner is suspended, cut off or dead.",
}
_HEADINGS = ("Role", "Identity", "Last heartbeat", "Steps/s", "Policy lag", "Memory")


@dataclasses.dataclass(frozen=True)
class RoleStatus:
    role: str
    identity: str
    heartbeat_age_s: float
    lost: bool
    steps_per_s: float | None = None
    policy_lag: int | None = None
    memory_mb: int | None = None

    def cells(self) -> list[str]:
        return [
            self.role,
            self.identity,
            f"{self.heartbeat_age_s:,.1f} s ago" + (", LOST" if self.lost else ""),
            _shown(self.steps_per_s, "{:,.0f}"),
            _shown(self.policy_lag, "{}"),
            _shown(self.memory_mb, "{:,} MB"),
        ]


@dataclasses.dataclass(frozen=True)
class Status:
    """The fields are those of `status --json`. None is not known yet, or does not apply."""

    state: str
    env_steps: int
    total_timesteps: int
    steps_per_s: float
    train_return: float | None
    roles: list[RoleStatus]
    queue_fill: float | None
    steps: dict[str, int]
    dropped_steps: int
    bottleneck: str | None
    collectors: int
    useful_collectors: int | None
    n_steps_for_all_collectors: int | None
    non_finite_unrolls: int
    dropped_collectors: dict[str, str]
    format_version: int = formats.STATUS_REPORT.version

    @classmethod
    def of(cls, summary: Mapping[str, Any]) -> Self:
        gauges, steps = summary.get("gauges", {}), summary.get("steps", {})
        return cls(
            state=_state(summary),
            env_steps=summary.get("env_steps", 0),
            total_timesteps=summary.get("total_timesteps", 0),
            steps_per_s=summary.get("steps_per_s", 0.0),
            train_return=summary.get("train_return"),
            roles=_roles(summary),
            queue_fill=gauges.get("queue_fill"),
            steps=steps,
            dropped_steps=steps.get("stale", 0) + steps.get("duplicate", 0),
            bottleneck=gauges.get("bottleneck"),
            collectors=gauges.get("collectors", 0),
            useful_collectors=gauges.get("useful_collectors"),
            n_steps_for_all_collectors=gauges.get("n_steps_for_all_collectors"),
            non_finite_unrolls=gauges.get("non_finite_unrolls", 0),
            dropped_collectors=summary.get("dropped_collectors", {}),
        )

    def to_text(self) -> str:
        table = Table(*_HEADINGS, box=None, pad_edge=False)
        for role in self.roles:
            table.add_row(*map(printable, role.cells()))
        drawn = io.StringIO()
        Console(file=drawn, width=200, markup=False, emoji=False, color_system=None).print(table)
        rows = [row.rstrip() for row in drawn.getvalue().splitlines()]
        return "\n".join([*self._heading(), "", *rows, "", *self._findings()])

    def _heading(self) -> list[str]:
        lines = [
            f"The run is {printable(self.state)}, at {self.env_steps:,} of "
            f"{self.total_timesteps:,} steps, with a training return of "
            f"{_shown(self.train_return, '{:,.4g}')}."
        ]
        if self.state in _WITHOUT_LEARNER:
            lines.append(
                f"{_WITHOUT_LEARNER[self.state]} This is how it stood at its last heartbeat."
            )
        return lines

    def _findings(self) -> list[str]:
        stale, duplicate, received = (
            self.steps.get(name, 0) for name in ("stale", "duplicate", "received")
        )
        lines = [
            f"Queue:      {_shown(self.queue_fill, '{:.0%}')} full",
            f"Dropped:    {self.dropped_steps:,} of {received:,} steps "
            f"({stale:,} stale, {duplicate:,} duplicate)",
            f"Bottleneck: {printable(self.bottleneck or 'not known yet')}",
            f"Collectors: {self.collectors} alive; the learner could use "
            f"{_shown(self.useful_collectors, '{:,}')}",
        ]
        if self.non_finite_unrolls:
            lines.append(
                f"{self.non_finite_unrolls:,} unroll(s) were dropped for a NaN or an infinity."
            )
        for name, cause in self.dropped_collectors.items():
            lines.append(printable(f"{name} is dropped. {cause}"))
        if n_steps := self.n_steps_for_all_collectors:
            lines.append(
                f"--n_steps={n_steps} at this Collection.unroll_length lets all "
                f"{self.collectors} work at once."
            )
        return lines


def _state(summary: Mapping[str, Any]) -> str:
    """A learner that is killed cannot say so."""
    state, learner = str(summary["state"]), summary["learner"]
    if state in _LIVE and is_gone(learner):
        return "dead"
    if state in _LIVE and time.time() - learner["heartbeat"] > LEASE_S:
        return "unresponsive"
    return state


def _roles(summary: Mapping[str, Any]) -> list[RoleStatus]:
    """The learner has heard the others, so their ages count from its own last heartbeat."""
    holder = summary["learner"]
    age_s = round(max(0.0, time.time() - holder["heartbeat"]), 1)
    learner = RoleStatus(
        "learner",
        f"{holder['host']}, process {holder['pid']}",
        age_s,
        lost=_state(summary) in _WITHOUT_LEARNER,
        steps_per_s=summary.get("steps_per_s"),
        memory_mb=summary.get("gauges", {}).get("learner_memory_mb"),
    )
    others = [
        RoleStatus(**each | {"heartbeat_age_s": round(each["heartbeat_age_s"] + age_s, 1)})
        for each in (*summary.get("servers", ()), *summary.get("roles", ()))
    ]
    return [learner, *others]


def _shown(value: float | None, form: str) -> str:
    return "-" if value is None else form.format(value)
