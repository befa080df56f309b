"""Finds what would train without an error, and give a wrong or a poor result."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from distributed.config.settings.shared import Env, Policy
from distributed.envs.adapters.old_gym import layers_of
from distributed.envs.normalizers import normalized_signals
from distributed.envs.spec import EnvSpec

Ranges = Mapping[str, tuple[float, float]]
"""The least and the greatest value that each field has shown."""

_NES_BUTTON_COMBINATIONS = 256
_LEAST_USED_SHARE = 0.05
_LARGEST_UNSCALED_PIXEL = 16
_SUSPICIOUS_ACTION_RANGE = 1e6


def env_warnings(env: Any, settings: Env) -> list[str]:
    """Looks at the wrappers and the spaces of a made environment."""
    found = []
    if "normalizers" in settings.tolerate and (signals := normalized_signals(env)):
        found.append(
            f"A wrapper normalises the {' and '.join(signals)} by statistics that evaluation and "
            "exports lack, so scores are wrong. Train a new run without 'normalizers' in "
            "Env.tolerate."
        )
    classes = {base.__name__ for layer in layers_of(env) for base in type(layer).__mro__}
    is_raw = getattr(env.action_space, "n", None) == _NES_BUTTON_COMBINATIONS
    if is_raw and "SuperMarioBrosEnv" in classes:
        found.append(
            "This is the raw game, with 256 actions and unprocessed frames, which hardly learns. "
            "Give --gin_files=mario_ppo.gin instead of --env."
        )
    return found


def space_notes(spec: EnvSpec, policy: Policy, normalizes: bool, ranges: Ranges) -> list[str]:
    """Says how the interpreted spaces are read, and warns of bounds that mislead."""
    notes = []
    for field in (
        f for f in spec.observation if f.image_layout and f.name not in policy.raw_fields
    ):
        if field.name not in policy.images:
            notes.append(
                f"The field '{field.name}' {list(field.shape)} is read as "
                f"{'a grid' if field.is_grid else 'an image'} of the layout "
                f"{field.image_layout!r}; Policy.images can say otherwise."
            )
        if field.name not in ranges or policy.normalize_images or (field.is_grid and normalizes):
            continue
        (least, most), bounds = ranges[field.name], field.pixel_bounds(policy.image_bounds)
        if bounds:
            is_misleading = most > least and most - bounds[0] <= _LEAST_USED_SHARE * (
                bounds[1] - bounds[0]
            )
        else:
            is_misleading = max(-least, most) > _LARGEST_UNSCALED_PIXEL
        if is_misleading:
            scaled = f"is scaled by its bounds of {bounds[0]:g} and {bounds[1]:g}" if bounds else ""
            notes.append(
                f"Warning: the image '{field.name}' {scaled or 'has no bounds to be scaled by'}, "
                f"and its pixels ran from {least:g} to {most:g}. It may learn nothing. Correct "
                "observation_space, set Policy.normalize_images = True, or give the true bounds as "
                "Policy.image_bounds = "
                f"[{min(least, 0):g}, {1 if most <= 1 else 255 if most > 16 else round(most)}]."
            )
    return notes + _action_notes(spec)


def _action_notes(spec: EnvSpec) -> list[str]:
    if not (box := spec.action.continuous):
        return []
    low, high = (bound[box.bounded] for bound in box.bounds)
    if not np.any((high == -low) & (high - low > _SUSPICIOUS_ACTION_RANGE)):
        return []
    return [
        f"Warning: actions are scaled to their bounds of ±{high.max():g}. If those stand for no "
        "bounds, make them infinite, or set Policy.max_action_range = 1e6."
    ]
