"""What `train`, `pretrain` and `evaluate` return."""

import dataclasses
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from distributed.api.callbacks import HookError, call_hook


@dataclasses.dataclass(frozen=True)
class Result:
    """How a run or an evaluation ended.

    Attributes:
        root_dir: The run directory.
        state: "finished" or "pruned".
        fitness: What `fitness_fn` returned; by default `eval_return`; -inf if pruned.
        eval_return: The mean return of the final policy, or of the policy evaluated. If it
            was scored against opponents, its Elo.
        summary: The content of summary.json, pretrain.json or, for `evaluate`, play.json.
    """

    root_dir: Path
    state: str
    fitness: float
    eval_return: float | None
    summary: Mapping[str, Any] = dataclasses.field(repr=False)


FitnessFn = Callable[[Result], float]


def with_fitness(result: Result, fitness_fn: FitnessFn | None) -> Result:
    if fitness_fn is None:
        return result
    value = call_hook("fitness_fn", fitness_fn, result, has_trained=True)
    try:
        return dataclasses.replace(result, fitness=float(value))
    except (TypeError, ValueError) as error:
        raise HookError(f"fitness_fn must return a number, not {value!r}.") from error
