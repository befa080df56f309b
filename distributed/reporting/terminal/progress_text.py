"""Where a run stands, and how its numbers are put into words."""

import math
import re
import time
from collections.abc import Mapping
from typing import Any

_MOST_RETURNS = 512
ENDED = ("finished", "pruned", "failed", "interrupted")


class ProgressState:
    """The newest summary of a run, and its training returns so far."""

    def __init__(self, total_timesteps: int, title: str) -> None:
        self.total = total_timesteps
        self.title = " ".join(printable(title).split())
        self.returns: list[float] = []
        self._summary: Mapping[str, Any] = {}
        self._started = time.monotonic()
        self._stride = 1
        self._seen = 0

    def update(self, summary: Mapping[str, Any]) -> None:
        before = self.steps
        self._summary = dict(summary)
        train_return = self._number("train_return")
        if train_return is None or self.steps == before:
            return
        if self._seen % self._stride == 0:
            self.returns = [*self.returns, train_return]
        self._seen += 1
        if len(self.returns) >= _MOST_RETURNS:
            self.returns = self.returns[::2]
            self._stride = 2 * self._stride

    @property
    def state(self) -> str:
        return printable(str(self._summary.get("state") or "starting"))

    @property
    def steps(self) -> int:
        return int(self._number("env_steps") or 0)

    @property
    def collected(self) -> int:
        """The steps that collectors have taken while the learner awaits its first update."""
        collected = 0 if self.state in ENDED else int(self._number("collected_steps") or 0)
        return max(0, min(collected, self.total - self.steps))

    @property
    def percent(self) -> str:
        return percent_text(self.steps, self.total)

    @property
    def fraction(self) -> float:
        return min(1.0, self.steps / max(1, self.total))

    def line(self, *more: str) -> str:
        """Returns all of it on one line, with further phrases at the end."""
        scores = {
            "return": self.score("train_return"),
            "evaluation": self.score("eval_return", "last_eval_return"),
            "best": self.score("best_eval_return"),
        }
        known = [f"{label} {score}" for label, score in scores.items() if score]
        known += [f"{name} {train_return}" for name, train_return, _ in self.sides()]
        phrases = [self.percent, *self.pace(), *known, *more]
        return f"{self.title}: " + " | ".join(filter(None, phrases))

    def pace(self) -> list[str]:
        """Returns phrases for the steps, the rate and the time, as far as they are known."""
        phrases = [steps_text(self.steps, self.total, "/")]
        if self.collected:
            which = "next" if self.steps else "first"
            phrases.append(f"{self.collected:,} collected for the {which} update")
        if curriculum := self._summary.get("curriculum"):
            phrases.append(level_text(curriculum))
        rate = self._number("steps_per_s")
        updates = self._number("updates")
        if updates:
            phrases.append(f"{updates:,.0f} update{'' if updates == 1 else 's'}")
        if rate:
            phrases.append(f"{rate:,.{0 if rate >= 10 else 1}f} steps/s")
        if rate and self.state not in ENDED and self.steps < self.total:
            phrases.append(f"{duration((self.total - self.steps) / rate)} left")
        return phrases

    def elapsed(self) -> str:
        return duration(time.monotonic() - self._started)

    def score(self, *names: str) -> str | None:
        """Returns the first of these returns that the summary has."""
        for value in map(self._number, names):
            if value is not None:
                return score_text(value)
        return None

    def sides(self) -> list[tuple[str, str, str]]:
        """Returns each of several policies' name, its training return, and words on its scores."""
        return [side_texts(name, own) for name, own in self._summary.get("policies", {}).items()]

    def _number(self, name: str) -> float | None:
        value = self._summary.get(name)
        return None if value is None or not math.isfinite(value) else float(value)


def printable(text: str) -> str:
    """Returns `text` with the characters that would steer a terminal spelt out."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], text)


def percent_text(steps: int, total: int) -> str:
    return f"{min(100, 100 * steps // max(1, total))}%"


def steps_text(steps: int, total: int, between: str) -> str:
    """Returns the steps and the budget, or the steps alone once they have passed it."""
    return f"{steps:,} steps" if steps > total else f"{steps:,}{between}{total:,} steps"


def side_texts(name: str, figures: Mapping[str, Any]) -> tuple[str, str, str]:
    """Returns a policy's name, its training return, and words on its updates and scores."""
    labels = {"last_eval_return": "evaluation", "best_eval_return": "best"}
    scores = [
        f"{label} {score_text(figures[key])}" for key, label in labels.items() if key in figures
    ]
    train_return = figures["train_return"]
    shown = "-" if train_return is None else score_text(train_return)
    return printable(name), shown, ", ".join([f"{figures['updates']:,} updates", *scores])


def level_text(curriculum: Mapping[str, Any]) -> str:
    of_all = f" of {curriculum['levels']:,}" if curriculum["levels"] else ""
    return f"level {curriculum['level']:,}{of_all}"


def score_text(value: float) -> str:
    return f"{value:,.1f}" if abs(value) >= 10 else f"{value:.3g}"


def duration(seconds: float) -> str:
    minutes, seconds = divmod(math.ceil(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    if hours:
        return f"{hours}h {minutes:02d}m"
    return f"{minutes}m {seconds:02d}s" if minutes else f"{seconds}s"
