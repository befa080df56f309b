"""Finds what would train without an error, and give a wrong or a poor result."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from distributed.envs.adapters.old_gym import layers_of
from distributed.envs.adapters.vector_function import vector_function_of
from distributed.envs.spaces import MISSION_SPACE, space_kind
from distributed.envs.spec import EnvSpec
from distributed.run.settings import Policy

Ranges = Mapping[str, tuple[float, float]]
"""The least and the greatest value that each field has shown."""

_WRAPPERS = {
    "NormalizeObservation": (
        "Evaluation and `play` start it with fresh statistics, and exports lack it, so their "
        "scores are wrong. Remove it: PPO.normalize_observations (or SAC's) does that job, "
        "inside the policy."
    ),
    "NormalizeReward": (
        "Returns and scores are then in its changing units, so they cannot be compared. Remove "
        "it: PPO.normalize_rewards does that job, and leaves the scores as they are."
    ),
}
_NES_BUTTON_COMBINATIONS = 256
_LEAST_USED_SHARE = 0.05
_LARGEST_UNSCALED_PIXEL = 16
_SUSPICIOUS_ACTION_RANGE = 1e6


def env_warnings(env: Any) -> list[str]:
    """Looks at the wrappers and the spaces of a made environment."""
    layers, function = layers_of(env), vector_function_of(env)
    if function:
        layers += layers_of(env.unwrapped.vector)
        layers += [each for sub in getattr(layers[-1], "envs", ()) for each in layers_of(sub)]
    classes = {base.__name__ for layer in layers for base in type(layer).__mro__}
    found = [
        f"The environment has the wrapper {name}. {advice}"
        for name, advice in _WRAPPERS.items()
        if name in classes
    ]
    if function and function.is_pool and not function.remakes_to_seed:
        found.append(
            "EnvPool is seeded only when it is made, so every collector has the same seeds, and "
            "scores do not repeat. Give your function a `seed` parameter, pass that to EnvPool, "
            "and leave it out of Env.kwargs."
        )
    is_raw = getattr(env.action_space, "n", None) == _NES_BUTTON_COMBINATIONS
    if is_raw and "SuperMarioBrosEnv" in classes:
        found.append(
            "This is the raw game, with 256 actions and unprocessed frames, which hardly learns. "
            "Give --gin_files=mario_ppo.gin instead of --env."
        )
    parts = env.observation_space.spaces if space_kind(env.observation_space) == "Dict" else {}
    found += [
        f"The observation's {key!r} is text, which the policy does not see. If the mission "
        "varies, encode it with a wrapper."
        for key, part in parts.items()
        if type(part).__name__ == MISSION_SPACE
    ]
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
        if field.name not in ranges or (field.is_grid and normalizes):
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
                "observation_space, or give the true bounds as Policy.image_bounds = "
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
