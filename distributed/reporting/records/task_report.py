"""The returns and metrics of each task that `Env.task_key` names, for tasks.json."""

import collections
import logging
import statistics
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

from distributed.reporting.records.monitor import Episode

# Every checkpoint holds the report, and a run may have a new task in each episode.
MOST_TASKS = 10_000
_TASKS_PER_SECOND = 250
# A task's means follow about this many of its latest training episodes.
_WINDOW = 20
# An episode names its task as it ends, so one that `Evaluation.episode_cap` cuts has none.
_UNKNOWN = "(unknown)"

ByTask = dict[str, dict[str, float]]
_Value = TypeVar("_Value")
_log = logging.getLogger(__name__)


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


class LatestTasks(collections.OrderedDict[str, _Value]):
    """A value for each task, up to `most` of them or as many as were `saved`."""

    def __init__(self, saved: Mapping[str, _Value], most: int) -> None:
        super().__init__(saved)
        self.most = max(most, len(saved))

    def put(self, task: str, value: _Value) -> bool:
        """Returns whether the task that was put longest ago had to make room."""
        self[task] = value
        self.move_to_end(task)
        return len(self) > self.most and bool(self.popitem(last=False))


class TaskReport:
    """Moving means over training, and the last score's. `saved` is an earlier `to_json`."""

    def __init__(self, saved: Mapping[str, Any]) -> None:
        train = {task: dict(means) for task, means in saved.get("train", {}).items()}
        self._train = LatestTasks(train, MOST_TASKS)
        self._eval: ByTask = saved.get("eval", {})
        self._has_forgotten = False
        self.has_changed = bool(saved)

    @property
    def write_interval_s(self) -> float:
        """The pause between writes that keeps their share of the time small."""
        return len(self._train) // _TASKS_PER_SECOND

    def add(self, episodes: Iterable[Episode]) -> None:
        for episode in (episode for episode in episodes if episode.task is not None):
            means = self._train.get(str(episode.task), {})
            count = means.get("episodes", 0) + 1
            for name, value in episode.values().items():
                mean = means.get(name, value)
                means[name] = mean + (value - mean) / min(count, _WINDOW)
            means["episodes"] = count
            self.has_changed = True
            if self._train.put(str(episode.task), means) and not self._has_forgotten:
                self._has_forgotten = True
                _log.warning("tasks.json keeps only the latest %s tasks.", f"{self._train.most:,}")

    def set_score(self, tasks: ByTask) -> None:
        self._eval = tasks
        self.has_changed |= bool(tasks)

    def to_json(self) -> dict[str, Any]:
        return {"train": dict(self._train), "eval": self._eval} if self._train or self._eval else {}
