"""Groups runs by their settings, pools their seeds and ranks the groups."""

import collections
import itertools
import math
import os
import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from distributed.config.errors import SettingsError
from distributed.config.settings.agreement import bindings_of_env, scoring_terms
from distributed.config.values import gin_text
from distributed.reporting.comparison.intervals import bootstrap_interval, iqm
from distributed.reporting.comparison.results import LEAST_SEEDS, Comparison, Group, RunRecord
from distributed.storage.directory import RunDirectory
from distributed.storage.sweep_directory import SweepDirectory, Trial

_LOST = ("failed", "pruned")
_TARGET_SHARE = 0.9
_NEIGHBOURS = 10
# These change neither what is learnt nor how it is scored.
_POOLED = re.compile(
    r"Run\.(seed|save_freq|save_interval_s|keep_checkpoints|log_freq)|Tracking\..*|\w+\.save_replay"
    r"|Evaluation\.(video.*|freq)|Env\.(info_metrics|\w+_timeout_s|max_restarts)"
)


def read_runs(paths: Sequence[str | os.PathLike[str]]) -> list[RunRecord]:
    """Takes run directories and sweeps, and counts a run once however often it is named."""
    if not paths:
        raise SettingsError("Name the run directories or sweeps to compare.")
    records = {run.root.resolve(): run for path in paths for run in _runs_in(path)}
    return list(records.values())


def compare_runs(runs: Sequence[RunRecord], target: float | None = None) -> Comparison:
    """Ranks the runs' settings. The default target is most of the way to the best return."""
    pooled: dict[str, list[RunRecord]] = collections.defaultdict(list)
    for run in runs:
        pooled[repr(sorted(_compared(run).items()))].append(run)
    by_scoring: dict[str, list[list[RunRecord]]] = collections.defaultdict(list)
    for each in sorted(pooled.values(), key=_rank_key):
        by_scoring[_scoring(each[0])].append(each)
    members = [each for alike in by_scoring.values() for each in alike]
    counted = [[run for run in each if run.score is not None] for each in members]
    drawn = [
        [run for run in scored or each if len(run.curve)]
        for scored, each in zip(counted, members, strict=True)
    ]
    ends = [iqm(np.transpose([run.curve[[-1, 0], 2] for run in each])) for each in drawn if each]
    if target is None and ends:
        last, first = max(each.tolist() for each in ends)
        target = _rounded_down(min(last, first + _TARGET_SHARE * (last - first)), last - first)
    names = _differing([_compared(each[0]) for each in members])
    groups = [
        _group(rank, scoring, each, names, target)
        for scoring, alike in enumerate(by_scoring.values(), 1)
        for rank, each in enumerate(alike, 1)
    ]
    for _, alike_groups in itertools.groupby(groups, lambda group: group.scoring):
        _note_overlaps([group for group in alike_groups if group.rank])
    return Comparison(groups, target, drawn)


def sweep_runs(sweep: SweepDirectory, trials: Sequence[Trial]) -> list[RunRecord]:
    """Reads a sweep's runs. One that failed counts as that, whatever it has left on disk."""
    records = []
    for trial in trials:
        folders = {run.seed: sweep.run_directory(trial.number, run.seed) for run in trial.runs}
        started = {
            seed: RunRecord.read(folder)
            for seed, folder in folders.items()
            if folder.description.exists()
        }
        for run in trial.runs:
            record = started.get(run.seed)
            if run.state in _LOST and started:
                alike = record or next(iter(started.values()))
                record = alike._replace(
                    root=folders[run.seed].root,
                    settings=alike.settings | {"Run.seed": run.seed},
                    state=run.state,
                    score=None,
                    curve=record.curve if record else np.zeros((0, 3)),
                )
            if record:
                records.append(record)
    return records


def _runs_in(path: str | os.PathLike[str]) -> list[RunRecord]:
    sweep = SweepDirectory(path)
    run = RunDirectory(path)
    if run.description.exists():
        return [RunRecord.read(run)]
    if sweep.record.exists():
        records = sweep_runs(sweep, sweep.read()[1])
        if not records:
            raise SettingsError(f"The sweep in {path} has trained nothing yet.")
        return records
    holds_runs = any(run.root.glob("*/run.json")) or any(run.root.glob("*/sweep.json"))
    hint = f" For the runs inside it, give {os.path.join(path, '*')}." if holds_runs else ""
    why = "has no run.json or sweep.json" if run.root.is_dir() else "is no directory"
    raise SettingsError(f"{path} is no run and no sweep: it {why}.{hint}")


def _scoring(run: RunRecord) -> str:
    """Returns a key that is the same for the runs whose scores are in the same units."""
    terms = scoring_terms(run.settings)
    made_by = terms["Evaluation.env_id"], terms["Evaluation.wrappers"]
    bindings = bindings_of_env(run.settings, *made_by)
    # What the evaluation gives as an argument takes the place of a binding.
    given = terms["Evaluation.env_kwargs"] + terms["Evaluation.wrappers"]
    bound = {n: x for n, x in bindings.items() if f"{n.rpartition('.')[2]!r}:" not in given}
    return repr(sorted((terms | bound).items()))


def _compared(run: RunRecord) -> dict[str, str]:
    settings = run.settings.items()
    return {name: gin_text(_ordered(x)) for name, x in settings if not _POOLED.fullmatch(name)}


def _ordered(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _ordered(value[key]) for key in sorted(value, key=str)}
    return value


def _differing(settings: Sequence[dict[str, str]]) -> list[str]:
    """Names the settings that differ, but for those that only one of the algorithms has."""
    by_algorithm = collections.defaultdict(list)
    for each in settings:
        by_algorithm[each.get("Run.algorithm")].append(each)
    return [
        name
        for name in dict.fromkeys(name for each in settings for name in each)
        if len({each[name] for each in settings if name in each}) > 1
        or any(len({name in each for each in alike}) > 1 for alike in by_algorithm.values())
    ]


def _scores(runs: Sequence[RunRecord]) -> list[float]:
    return [run.score for run in runs if run.score is not None]


def _seeds(runs: Iterable[RunRecord]) -> set[str]:
    return {repr(run.settings.get("Run.seed")) for run in runs}


def _lost_seeds(runs: Sequence[RunRecord]) -> int:
    """Counts the seeds that failed or were pruned, and have not been repeated with success."""
    lost = _seeds(run for run in runs if run.state in _LOST)
    return len(lost - _seeds(run for run in runs if run.score is not None))


def _rank_key(runs: Sequence[RunRecord]) -> tuple[float, float]:
    """Ranks by the share of lost seeds first, as those that are left are the luckier ones."""
    scores = _scores(runs)
    if not scores:
        return math.inf, math.inf
    lost = _lost_seeds(runs)
    scored = len(_seeds(run for run in runs if run.score is not None))
    return lost / (lost + scored), -float(iqm(scores))


def _group(
    rank: int, scoring: int, runs: list[RunRecord], names: list[str], target: float | None
) -> Group:
    settings = _compared(runs[0])
    scores = _scores(runs)
    counted = [run for run in runs if run.score is not None]
    times = np.array([run.first_at(target) for run in counted if target is not None])
    steps, seconds = np.median(times, axis=0).tolist() if len(times) else (math.inf, math.inf)
    return Group(
        rank=rank if scores else None,
        scoring=scoring,
        settings={name: settings[name] for name in names if name in settings},
        runs=[str(run.root) for run in counted],
        seeds=len(_seeds(counted)),
        lost_seeds=_lost_seeds(runs),
        scores=scores,
        left_out=dict(collections.Counter(run.state for run in runs if run.score is None)),
        iqm=float(iqm(scores)) if scores else None,
        interval=tuple(bootstrap_interval(scores).tolist()) if len(scores) > 1 else None,
        reached=sum(math.isfinite(each[0]) for each in times),
        steps_to_target=steps if math.isfinite(steps) else None,
        seconds_to_target=seconds if math.isfinite(seconds) else None,
        not_told_from=[],
    )


def _note_overlaps(ranked: Sequence[Group]) -> None:
    """Compares each group with the best and with its neighbours. All pairs would be too many."""
    for place, group in enumerate(ranked):
        near = range(max(1, place - _NEIGHBOURS), min(len(ranked), place + _NEIGHBOURS + 1))
        others = [0, *near] if place else range(len(ranked))
        group.not_told_from.extend(
            other + 1 for other in others if other != place and _overlap(group, ranked[other])
        )


def _overlap(one: Group, other: Group) -> bool:
    if min(one.seeds, other.seeds) < LEAST_SEEDS or not (one.interval and other.interval):
        return True
    return one.interval[0] <= other.interval[1] and other.interval[0] <= one.interval[1]


def _rounded_down(value: float, spread: float) -> float:
    """Keeps the digits that matter on the scale of `spread`."""
    if not spread:
        return value
    digits = 1 - math.floor(math.log10(abs(spread)))
    return round(math.floor(value * 10**digits) / 10**digits, digits)
