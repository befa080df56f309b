"""The stretch of a run over which a rate is taken, the same for Rollcast and for its peers."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple


class Mark(NamedTuple):
    """A run's clock just after an update, and the steps it had trained on by then."""

    seconds: float
    steps: int


@dataclasses.dataclass(frozen=True)
class Window:
    """Opens once start-up and compilation are over, and closes on a whole update."""

    warmup_steps: int
    seconds: float
    least_steps: int
    warmup_marks: int = 0

    def find(self, marks: Sequence[Mark]) -> tuple[Mark, Mark] | None:
        """Returns the marks at its two ends, or None while the run has not gone far enough."""
        late = marks[self.warmup_marks :]
        first = next((mark for mark in late if mark.steps >= self.warmup_steps), None)
        if first is None:
            return None
        last = marks[-1]
        long_enough = last.seconds - first.seconds >= self.seconds
        return (
            (first, last) if long_enough and last.steps - first.steps >= self.least_steps else None
        )


def steps_per_s(first: Mark, last: Mark) -> float:
    return (last.steps - first.steps) / (last.seconds - first.seconds)
