"""Compares runs and sweeps, for `rollcast compare` and `distributed.compare`."""

import math
import numbers
import os
from collections.abc import Sequence
from typing import Any

from distributed.config.errors import SettingsError, option
from distributed.config.user_code import absolute_path
from distributed.reporting.comparison.curves import draw_comparison
from distributed.reporting.comparison.ranking import compare_runs, read_runs
from distributed.reporting.comparison.results import Comparison
from distributed.reporting.plots.style import is_own_picture
from distributed.storage.atomic_files import unwritable_part


def compare_here(
    paths: Sequence[str | os.PathLike[str]], target: Any, by: Any, output: str | None
) -> Comparison:
    if target is not None and not (isinstance(target, numbers.Real) and math.isfinite(target)):
        raise SettingsError(f"{option('target')} must be a finite number, not {target!r}.")
    if by not in ("steps", "time"):
        raise SettingsError(f"{option('by')} must be steps or time, not {by!r}.")
    picture = absolute_path(output) if output else None
    if picture and (picture.suffix.lower() != ".png" or picture.is_dir()):
        raise SettingsError(f"{option('output')} must name a .png file, not {output!r}.")
    if picture and (nearest := unwritable_part(picture.parent)):
        raise SettingsError(f"Cannot write {picture}: {nearest} is no writable folder.")
    if picture and picture.exists() and picture.stat().st_size and not is_own_picture(picture):
        raise SettingsError(
            f"Rollcast did not draw {picture}, and leaves it as it is. Remove it, or give another "
            f"{option('output')}."
        )
    comparison = compare_runs(read_runs(paths), None if target is None else float(target))
    if picture:
        picture.parent.mkdir(parents=True, exist_ok=True)
        draw_comparison(comparison, picture, by)
    return comparison
