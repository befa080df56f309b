"""Rollcast: distributed actor/learner training for reinforcement learning.

The names are imported on first use, because environment workers load this package under other
interpreters, where only the standard library and NumPy are at hand.
"""

import importlib
import os
import sys
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from distributed.api.callbacks import Callback, Event, Result
    from distributed.api.functions import (
        change,
        compare,
        evaluate,
        load_policy,
        pretrain,
        sweep,
        train,
    )
    from distributed.api.sweeps.runner import SweepResult
    from distributed.config.errors import RollcastError, SettingsError
    from distributed.reporting.comparison.results import Comparison

# ONNX Runtime reads this when it is imported; nothing later stops its uploads.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
# TF-Agents imports the old Gym, which would print this package's advice to leave it.
sys.modules.setdefault("gym_notices", None)  # type: ignore[arg-type]

__all__ = [
    "Callback",
    "Comparison",
    "Event",
    "Result",
    "RollcastError",
    "SettingsError",
    "SweepResult",
    "change",
    "compare",
    "evaluate",
    "load_policy",
    "pretrain",
    "sweep",
    "train",
]
_MODULES = (
    "config.errors",
    "api.callbacks",
    "api.functions",
    "reporting.comparison.results",
    "api.sweeps.runner",
)


def __getattr__(name: str) -> Any:
    for module in _MODULES if name in __all__ else ():
        if found := getattr(importlib.import_module(f"{__name__}.{module}"), name, None):
            return found
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
