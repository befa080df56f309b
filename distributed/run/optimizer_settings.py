"""The settings of an algorithm's optimiser and of its learning rate."""

import dataclasses
from typing import Literal

from distributed.run.errors import SettingsError
from distributed.run.references import Reference
from distributed.run.section import Section, setting
from distributed.run.settings import Schedule

SCHEDULE_DOC = "A name, a function of the share of the run done, or a Keras schedule."


@dataclasses.dataclass(frozen=True)
class OptimizerSettings(Section):
    """A second base for an algorithm's settings, which `make_optimizer` reads."""

    optimizer: Literal["adam", "adamw", "rmsprop", "sgd"] | Reference = setting(
        "adam", "A name, or a reference to a Keras optimiser."
    )
    weight_decay: float | None = setting(None, "For 'adamw'. None: 0.01.", least=0)
    learning_rate: float = setting(3e-4, "The step size at the start.", above=0, most=10)
    learning_rate_schedule: Schedule | Reference = setting("constant", SCHEDULE_DOC)
    learning_rate_warm_up: float = setting(
        0.0, "The share of the run in which a named schedule first rises.", least=0, most=0.99
    )
    learning_rate_floor: float = setting(
        0.0, "The share of learning_rate that it rises from and falls to.", least=0, most=1
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.weight_decay is not None and self.optimizer != "adamw":
            name = type(self).__name__
            raise SettingsError(f"{name}.weight_decay needs {name}.optimizer = 'adamw'.")
        self.check_schedule("learning_rate")

    def check_schedule(self, of: str) -> None:
        """Refuses a warm-up or a floor that would have no effect."""
        name, kind = type(self).__name__, getattr(self, f"{of}_schedule")
        warm_up, floor = (getattr(self, f"{of}_{part}") for part in ("warm_up", "floor"))
        if (warm_up or floor) and isinstance(kind, Reference):
            raise SettingsError(
                f"{name}.{of}_warm_up and {name}.{of}_floor are for named schedules, and "
                f"{name}.{of}_schedule is {kind.path}."
            )
        if floor and not warm_up and kind == "constant":
            raise SettingsError(
                f"{name}.{of}_floor needs {name}.{of}_schedule = 'linear' or 'cosine'."
            )
