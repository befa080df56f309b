"""Chooses each trial's settings, from a grid or by Optuna's search, and which trials to prune.

Both go by the recorded trials alone, so a resumed sweep needs no other state.
"""

import collections
import heapq
import itertools
import json
import math
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from distributed.api.sweeps.search_space import Range, SearchSpace
from distributed.config.errors import SettingsError, missing_extra, option
from distributed.storage.sweep_directory import Trial

MOST_TRIALS = 10_000
_RANDOM_TRIALS = 10
_TRIALS_BEFORE_PRUNING = 3
_ATTEMPTS = 200
# What the sampler learns from, since its cost for each new trial grows with that.
_LATEST_TRIALS = 200
_BEST_TRIALS = 50


class _History:
    """Follows a list of trials as it grows, at a cost for each that does not.

    Attributes:
        tried: The settings of all of them.
        instructive: The latest ones, and the best of the others.
    """

    def __init__(self) -> None:
        self.tried: set[str] = set()
        self.instructive: list[Trial] = []
        self._count = 0

    def follow(self, trials: Sequence[Trial]) -> None:
        added = trials[self._count :]
        self._count = len(trials)
        self.tried.update(_key(trial.settings) for trial in added)
        known = [*self.instructive, *added]
        finished = [trial for trial in known[:-_LATEST_TRIALS] if trial.fitness is not None]
        best = heapq.nlargest(_BEST_TRIALS, finished, key=lambda trial: trial.fitness or 0.0)
        self.instructive = sorted(best, key=lambda trial: trial.number) + known[-_LATEST_TRIALS:]


class Grid:
    """Every combination, in order. It prunes nothing.

    Attributes:
        count: How many trials there will be.
    """

    def __init__(self, space: SearchSpace) -> None:
        if ranges := [name for name, values in space.items() if isinstance(values, Range)]:
            raise SettingsError(
                f"{ranges[0]} is a range, so give the number of {option('trials')} to draw."
            )
        self.count = math.prod(map(len, space.values()))
        if self.count > MOST_TRIALS:
            raise SettingsError(
                f"The grid has {self.count:,} settings, and the most is {MOST_TRIALS:,}. Give the "
                f"number of {option('trials')} to draw from it."
            )
        combinations = itertools.product(*space.values())
        self._untried = collections.deque(dict(zip(space, x, strict=True)) for x in combinations)
        self._history = _History()

    def propose(self, trials: Sequence[Trial]) -> dict[str, Any] | None:
        """Returns settings that have not been tried, if any are left."""
        self._history.follow(trials)
        while self._untried and _key(self._untried[0]) in self._history.tried:
            self._untried.popleft()
        return self._untried[0] if self._untried else None

    def should_prune(self, trial: Trial, trials: Sequence[Trial]) -> bool:
        return False


class OptunaSearch:
    """Optuna's TPE sampler, which is never let repeat a setting, and its median pruner."""

    def __init__(self, space: SearchSpace, count: int, *, prunes: bool) -> None:
        try:
            import optuna
        except ImportError as error:
            raise missing_extra(f"{option('trials')}", "sweep") from error
        if not space:
            raise SettingsError(
                f"{option('trials')} needs a {option('search')} to draw from. For repeats, give "
                f"{option('seeds')}."
            )
        self._optuna, self._space, self._prunes = optuna, space, prunes
        self._distributions = {name: self._distribution(each) for name, each in space.items()}
        self._places = {
            name: {_key(value): place for place, value in enumerate(values)}
            for name, values in space.items()
            if not isinstance(values, Range)
        }
        self._history = _History()
        self.count = min(count, math.prod(map(_size, space.values())))

    def propose(self, trials: Sequence[Trial]) -> dict[str, Any] | None:
        if len(trials) >= self.count:
            return None
        self._history.follow(trials)
        samplers = self._optuna.samplers
        with warnings.catch_warnings(action="ignore"):  # Optuna calls constant_liar experimental.
            guided = samplers.TPESampler(
                n_startup_trials=min(_RANDOM_TRIALS, max(3, self.count // 3)),
                seed=len(trials),
                constant_liar=True,
            )
        study = self._study(self._history.instructive, guided)
        for _ in range(_ATTEMPTS + 10 * len(trials)):
            drawn = study.ask(self._distributions).params
            settings = {name: _value(each, drawn[name]) for name, each in self._space.items()}
            if _key(settings) not in self._history.tried:
                return settings
            if study.sampler is guided:
                study.sampler = samplers.RandomSampler(seed=len(trials))
        return None

    def should_prune(self, trial: Trial, trials: Sequence[Trial]) -> bool:
        """Whether its best score so far is below the finished trials' median at that point."""
        if not self._prunes:
            return False
        pruner = self._optuna.pruners.MedianPruner(_TRIALS_BEFORE_PRUNING, n_warmup_steps=2)
        study = self._study(trials[-_LATEST_TRIALS:], self._optuna.samplers.RandomSampler())
        return bool(pruner.prune(study, self._frozen(trial)))

    def _distribution(self, values: list[Any] | Range) -> Any:
        """Returns Optuna's form of the values. A list goes by index, as choices are scalars."""
        kinds = self._optuna.distributions
        if not isinstance(values, Range):
            return kinds.CategoricalDistribution(range(len(values)))
        if isinstance(values.low, int):
            return kinds.IntDistribution(
                values.low, int(values.high), values.log, int(values.step or 1)
            )
        return kinds.FloatDistribution(*values)

    def _study(self, trials: Sequence[Trial], sampler: Any) -> Any:
        verbosity = self._optuna.logging.get_verbosity()
        self._optuna.logging.set_verbosity(self._optuna.logging.WARNING)
        study = self._optuna.create_study(direction="maximize", sampler=sampler)
        self._optuna.logging.set_verbosity(verbosity)
        study.add_trials([self._frozen(trial) for trial in trials])
        return study

    def _param(self, name: str, value: Any) -> Any:
        return self._places[name][_key(value)] if name in self._places else value

    def _frozen(self, trial: Trial) -> Any:
        states = self._optuna.trial.TrialState
        ended = {"finished": states.COMPLETE, "pruned": states.PRUNED, "failed": states.FAIL}
        return self._optuna.trial.create_trial(
            state=ended.get(trial.state, states.RUNNING),
            value=trial.fitness,
            params={name: self._param(name, trial.settings[name]) for name in self._space},
            distributions=self._distributions,
            intermediate_values={int(number): score for number, score in trial.scores},
        )


def _key(value: Any | Mapping[str, Any]) -> str:
    """Tells 1 from true, as `==` does not."""
    return json.dumps(value, sort_keys=True)


def _size(values: list[Any] | Range) -> int:
    if not isinstance(values, Range):
        return len(values)
    step = values.step or isinstance(values.low, int)
    return round((values.high - values.low) / step) + 1 if step else MOST_TRIALS


def _value(values: list[Any] | Range, param: Any) -> Any:
    if not isinstance(values, Range):
        return values[param]
    if isinstance(param, int):
        return param
    # A person will read it, and digits below a ten-thousandth of the range change nothing.
    scale = param if values.log else values.high - values.low
    digits = 12 if values.step else 4 - math.floor(math.log10(min(scale, values.high - values.low)))
    return min(max(round(param, digits), values.low), values.high)
