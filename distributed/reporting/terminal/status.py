"""What `status` shows of one run or of several, from their summaries."""

import contextlib
import dataclasses
import io
import time
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

from rich.console import Console
from rich.table import Table

from distributed.config import formats
from distributed.config.errors import SettingsError
from distributed.reporting.terminal.progress_text import (
    ENDED,
    level_text,
    percent_text,
    printable,
    score_text,
    side_texts,
    steps_text,
)
from distributed.storage.atomic_files import read_json
from distributed.storage.directory import RunDirectory
from distributed.storage.leases import LEASE_S, LIVE_STATES, is_gone

_WITHOUT_LEARNER = {
    "dead": "Its learner has ended without saying why; --resume goes on.",
    "unresponsive": "Its learner is suspended, cut off or dead.",
}
_HEADINGS = ("Role", "Identity", "Last heartbeat", "Steps/s", "Policy lag", "Memory")
_COLUMNS = ("Run", "State", "Done", "Steps", "Steps/s", "Collectors", "Return", "Score", "Best")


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
    collected_steps: int | None
    eval_return: float | None
    last_eval_return: float | None
    best_eval_return: float | None
    cause: str | None
    findings: list[str]
    score_metric: str | None
    curriculum: dict[str, Any] | None
    changes: dict[str, str]
    policies: dict[str, dict[str, Any]]
    format_version: int = formats.STATUS_REPORT.version

    @classmethod
    def of(cls, summary: Mapping[str, Any]) -> Self:
        gauges = summary.get("gauges", {})
        steps = summary.get("steps", {})
        state = _state(summary)
        has_ended = state in ENDED  # The summary still has the roles of the run's last moment.
        return cls(
            state=state,
            env_steps=summary.get("env_steps", 0),
            total_timesteps=summary.get("total_timesteps", 0),
            steps_per_s=summary.get("steps_per_s", 0.0),
            train_return=summary.get("train_return"),
            roles=[] if has_ended else _roles(summary),
            queue_fill=gauges.get("queue_fill"),
            steps=steps,
            dropped_steps=steps.get("stale", 0) + steps.get("duplicate", 0),
            bottleneck=gauges.get("bottleneck"),
            collectors=0 if has_ended else gauges.get("collectors", 0),
            useful_collectors=gauges.get("useful_collectors"),
            n_steps_for_all_collectors=gauges.get("n_steps_for_all_collectors"),
            non_finite_unrolls=gauges.get("non_finite_unrolls", 0),
            dropped_collectors=summary.get("dropped_collectors", {}),
            collected_steps=None if has_ended else summary.get("collected_steps"),
            eval_return=summary.get("eval_return"),
            last_eval_return=summary.get("last_eval_return"),
            best_eval_return=summary.get("best_eval_return"),
            cause=(summary.get("cause") or None) if state == "failed" else None,
            findings=summary.get("findings", []),
            score_metric=summary.get("score_metric"),
            curriculum=summary.get("curriculum"),
            changes=summary.get("changes", {}),
            policies=summary.get("policies", {}),
        )

    @property
    def is_live(self) -> bool:
        return self.state in LIVE_STATES

    def to_text(self) -> str:
        roles = table_lines(_HEADINGS, [role.cells() for role in self.roles]) if self.roles else []
        flow = self._flow() if self.steps or self.roles else []
        return "\n\n".join("\n".join(part) for part in (self._heading(), roles, flow) if part)

    def _heading(self) -> list[str]:
        phrases = [f"The run {'has' if self.state == 'failed' else 'is'} {printable(self.state)}"]
        if self.total_timesteps:
            phrases.append(f"at {steps_text(self.env_steps, self.total_timesteps, ' of ')}")
        if self.train_return is not None:
            phrases.append(f"with a training return of {self.train_return:,.4g}")
        lines = [", ".join(phrases) + "."]
        if curriculum := self.curriculum:
            attributes = _listed({name: repr(x) for name, x in curriculum["attributes"].items()})
            lines.append(f"The curriculum is on {level_text(curriculum)}: {attributes}.")
        if self.changes:
            lines.append(f"`rollcast set` has changed: {_listed(self.changes)}.")
        if self.collected_steps:
            lines.append(f"{self.collected_steps:,} steps are collected for the next update.")
        if self.eval_return is not None:
            lines.append(self._scores("The final policy's score", self.eval_return))
        elif self.last_eval_return is not None:
            lines.append(self._scores("Its last score", self.last_eval_return))
        for name, figures in self.policies.items():
            lines.append("{}: training return {}, {}.".format(*side_texts(name, figures)))
        lines += map(printable, self.findings)
        if self.state == "failed":
            lines.append(printable(f"The cause: {self.cause or 'not recorded; see its logs.'}"))
        if self.state == "interrupted":
            lines.append("Give `train` or `learner` --resume and this directory to go on.")
        if self.state in _WITHOUT_LEARNER:
            lines.append(
                f"{_WITHOUT_LEARNER[self.state]} This is how it stood at its last heartbeat."
            )
        return lines

    def _scores(self, subject: str, score: float) -> str:
        best = self.best_eval_return
        more = "" if best is None else f", and the best is {score_text(best)}"
        metric = f" ({printable(self.score_metric)})" if self.score_metric else ""
        return f"{subject}{metric} is {score_text(score)}{more}."

    def _flow(self) -> list[str]:
        stale, duplicate, received = (
            self.steps.get(name, 0) for name in ("stale", "duplicate", "received")
        )
        lines = [
            f"Dropped:    {self.dropped_steps:,} of {received:,} steps "
            f"({stale:,} stale, {duplicate:,} duplicate)",
            f"Bottleneck: {printable(self.bottleneck or 'not known')}",
        ]
        if self.roles:
            lines.insert(0, f"Queue:      {_shown(self.queue_fill, '{:.0%}')} full")
            lines.append(
                f"Collectors: {self.collectors} {'alive' if self.is_live else 'at that time'}; "
                f"the learner could use {_shown(self.useful_collectors, '{:,}')}"
            )
        if self.non_finite_unrolls:
            lines.append(
                f"{self.non_finite_unrolls:,} unroll(s) were dropped for a NaN or an infinity."
            )
        for name, cause in self.dropped_collectors.items():
            lines.append(printable(f"{name} is dropped. {cause}"))
        if self.roles and (n_steps := self.n_steps_for_all_collectors):
            lines.append(
                f"--n_steps={n_steps} at this Collection.unroll_length lets all "
                f"{self.collectors} work at once."
            )
        return lines


def table_lines(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> list[str]:
    """Returns aligned columns, in which no text is cut, wrapped or read as markup."""
    table = Table(*headings, box=None, pad_edge=False)
    for cells in rows:
        table.add_row(*map(printable, cells))
    return plain_lines(table, width=10_000)


def plain_console(**options: Any) -> Console:
    """Returns a console that reads no text as markup."""
    return Console(force_jupyter=False, markup=False, emoji=False, highlight=False, **options)


def plain_lines(table: Table, width: int) -> list[str]:
    """Draws a table without colour or markup."""
    drawn = io.StringIO()
    plain_console(file=drawn, width=width, color_system=None).print(table)
    return [line.rstrip() for line in drawn.getvalue().splitlines()]


def _state(summary: Mapping[str, Any]) -> str:
    """Returns the run's state, which is "dead" if its learner was killed."""
    state = str(summary["state"])
    learner = summary.get("learner", {})
    if state in LIVE_STATES and is_gone(learner):
        return "dead"
    if state in LIVE_STATES and time.time() - learner["heartbeat"] > LEASE_S:
        return "unresponsive"
    return state


def _roles(summary: Mapping[str, Any]) -> list[RoleStatus]:
    """Lists the roles. The others' ages count from the learner's last heartbeat."""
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


def _listed(values: Mapping[str, str]) -> str:
    return printable(", ".join(f"{name} = {text:.80}" for name, text in values.items()))


def _shown(value: float | None, form: str) -> str:
    return "-" if value is None else form.format(value)


def status_table(runs: Mapping[str, Status]) -> str:
    """Returns a row for each run, by the path that the user gave, and why any has failed."""
    lines = table_lines(_COLUMNS, [_cells(path, run) for path, run in runs.items()])
    for path, run in runs.items():
        if run.cause:
            lines += ["", printable(f"{path} has failed: {_headline(run.cause)}")]
    return "\n".join(lines)


def _cells(path: str, run: Status) -> list[str]:
    score = run.last_eval_return if run.eval_return is None else run.eval_return
    returns = (run.train_return, score, run.best_eval_return)
    return [
        path.replace("\n", r"\n"),
        run.state,
        percent_text(run.env_steps, run.total_timesteps) if run.total_timesteps else "-",
        f"{run.env_steps:,}",
        f"{run.steps_per_s:,.0f}" if run.is_live else "-",
        str(run.collectors) if run.is_live else "-",
        *("-" if value is None else score_text(value) for value in returns),
    ]


def _headline(cause: str) -> str:
    """Shortens a cause to its first line and, for a traceback's error, its last."""
    first, *rest = cause.splitlines()
    return f"{first} ... {rest[-1]}" if rest else first


def stored_summary(directory: RunDirectory) -> dict[str, Any]:
    """Returns summary.json, with the `state` and the `cause` that the run's marker gives.

    A marker can be written on a full disk, where summary.json cannot. It is also all that is left
    of a run that was pruned, or has failed, before its learner began.
    """
    directory = directory.current()
    summary = read_json(directory.summary) if directory.summary.exists() else {}
    if "learner" in summary:
        formats.SUMMARY.version_of(summary, directory.summary)
    elif not directory.outcome():
        raise SettingsError(f"No learner has trained in {directory.root} yet. Check the path.")
    elif directory.pretrain_report.exists():
        summary = {"eval_return": read_json(directory.pretrain_report).get("eval_return")}
    if outcome := directory.outcome():
        summary["state"] = outcome
        with contextlib.suppress(FileNotFoundError):  # A resume removes it.
            cause = (directory.root / outcome).read_text("utf-8", errors="replace").strip()
            summary["cause"] = cause or summary.get("cause")
    return summary
