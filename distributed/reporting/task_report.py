"""The returns and metrics of each task that `Env.task_key` names, for tasks.json."""

import statistics
from collections.abc import Iterable, Mapping
from typing import Any

from distributed.reporting.monitor import Episode

# A task's means follow about this many of its latest training episodes.
_WINDOW = 20
# An episode names its task as it ends, so one that `Evaluation.episode_cap` cuts has none.
_UNKNOWN = "(unknown)"

ByTask = dict[str, dict[str, float]]


def task_means(episodes: Iterable[Episode]) -> ByTask:
    """Returns for each task its number of episodes, and the mean of each of their values."""
    values: dict[str, dict[str, list[float]]] = {}
    for episode in episodes:
        task = _UNKNOWN if episode.task is None else str(episode.task)
        for name, value in episode.values().items():
            values.setdefault(task, {}).setdefault(name, []).append(value)
    if values.keys() == {_UNKNOWN}:
        return {}
    return {
        task: {name: statistics.fmean(each) for name, each in own.items()}
        | {"episodes": len(own["return"])}
        for task, own in sorted(values.items())
    }


class TaskReport:
    """Moving means over training, and the last score's. `saved` is an earlier `to_json`."""

    def __init__(self, saved: Mapping[str, Any]) -> None:
        self._train: ByTask = {task: dict(x) for task, x in saved.get("train", {}).items()}
        self._eval: ByTask = saved.get("eval", {})
        self.has_changed = bool(saved)

    def add(self, episodes: Iterable[Episode]) -> None:
        for episode in (episode for episode in episodes if episode.task is not None):
            means = self._train.setdefault(str(episode.task), {})
            count = means.get("episodes", 0) + 1
            for name, value in episode.values().items():
                mean = means.get(name, value)
                means[name] = mean + (value - mean) / min(count, _WINDOW)
            means["episodes"], self.has_changed = count, True

    def set_score(self, tasks: ByTask) -> None:
        self._eval = tasks
        self.has_changed |= bool(tasks)

    def to_json(self) -> dict[str, Any]:
        return {"train": self._train, "eval": self._eval} if self._train or self._eval else {}
