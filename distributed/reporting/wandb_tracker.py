"""Checks the settings for Weights & Biases, and starts the reporting to it."""

import importlib.util
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from distributed.config.errors import SettingsError, missing_extra
from distributed.config.settings.shared import Tracking
from distributed.reporting.tracker import Tracker
from distributed.reporting.wandb_run import WandbRun, import_wandb

_LONGEST_TAG = 64


def check_wandb(tracking: Tracking) -> None:
    """Raises `SettingsError` if these settings cannot work. Contacts no server."""
    project = tracking.wandb_project
    if not project:
        return
    # A folder named wandb, which the library leaves wherever it is used, has no origin.
    if not getattr(importlib.util.find_spec("wandb"), "origin", None):
        raise missing_extra("Tracking.wandb_project", "wandb")
    if not (project.strip() and re.fullmatch(r"[^/\\#?%:]{1,128}", project)):
        raise SettingsError(
            "Tracking.wandb_project must be a name of at most 128 characters, without any of "
            f"/ \\ # ? % :, not {project!r:.200}. A team's name goes in Tracking.wandb_entity."
        )
    for tag in tracking.wandb_tags:
        if not 1 <= len(tag) <= _LONGEST_TAG:
            raise SettingsError(
                f"Each of Tracking.wandb_tags needs 1 to {_LONGEST_TAG} characters, "
                f"unlike {tag!r:.200}."
            )


def wandb_tracker(
    tracking: Tracking, root_dir: Path, *, key: str, name: str, parameters: Mapping[str, Any]
) -> Tracker:
    import_wandb()  # In the thread, this would compete with training for the interpreter.
    config = {label: _config_value(value) for label, value in parameters.items()}
    return Tracker(
        "wandb",
        "Weights & Biases",
        lambda: WandbRun(tracking, root_dir, key=key, name=name, config=config),
    )


def _config_value(value: Any) -> Any:
    """Numbers stay numbers, so that W&B can sort and plot by them."""
    is_plain = value is None or isinstance(value, int | float)
    return value if is_plain else str(value)
