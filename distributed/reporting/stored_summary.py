"""Reads how a run stands from its directory."""

import contextlib
from typing import Any

from distributed.config import formats
from distributed.config.errors import SettingsError
from distributed.storage.atomic_files import read_json
from distributed.storage.directory import RunDirectory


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
