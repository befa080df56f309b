"""Decides what the `Policy` settings make of the spaces, such as which fields are images."""

import dataclasses
from collections.abc import Mapping, Sequence

import numpy as np

from distributed.config.errors import SettingsError, did_you_mean
from distributed.config.settings.shared import Policy
from distributed.envs.spec.fields import LAST_REWARD, MOST_GRID_CELLS, EnvSpec, Field, ImageLayout

_RANKS = {"hw": 2, "hwc": 3, "chw": 3, "shwc": 4}
_SMALLEST_IMAGE_SIDE, _SMALLEST_GRID_SIDE = 16, 3
_MOST_IMAGE_CHANNELS, _MOST_GRID_CHANNELS = 32, 256
Ranges = Mapping[str, tuple[float, float]]
"""The least and the greatest value that each field has shown."""
_LEAST_USED_SHARE = 0.05
_LARGEST_UNSCALED_PIXEL = 16
_SUSPICIOUS_ACTION_RANGE = 1e6


def interpreted(spec: EnvSpec, policy: Policy) -> EnvSpec:
    """Returns the spaces with what the `Policy` settings make of them."""
    spec = spec.hiding(policy.critic_fields)
    names = [field.name for field in (*spec.observation, *spec.critic_fields)]
    groups = [name.partition("/")[0] for name in names]
    for setting in ("images", "raw_fields", "quantile_fields", "set_fields", "critic_fields"):
        known = names + groups if setting == "critic_fields" else names
        unknown = [name for name in getattr(policy, setting) if name not in known]
        if unknown:
            raise SettingsError(
                f"Policy.{setting} names the field {unknown[0]!r}."
                f"{did_you_mean(unknown[0], names)} The observation has: {', '.join(names)}."
            )
    if not spec.own_observation:
        raise SettingsError("Policy.critic_fields leaves the policy nothing to see. Name fewer.")
    widest = policy.max_action_range or spec.action.widest_range
    row_of = _chosen_set(spec, policy.set_fields)
    action = dataclasses.replace(spec.action, widest_range=widest, row_of=row_of)
    last_reward = "reward" in policy.memory_inputs
    if last_reward and LAST_REWARD in names:
        raise SettingsError(
            f"Policy.memory_inputs needs the name {LAST_REWARD!r}. Rename the field."
        )
    return dataclasses.replace(
        spec,
        observation=tuple(_interpreted(field, policy) for field in spec.observation),
        critic_fields=tuple(_interpreted(field, policy) for field in spec.critic_fields),
        action=action,
        last_reward=last_reward,
    )


def with_chosen_sets(spec: EnvSpec, set_fields: Sequence[str]) -> EnvSpec:
    """Returns the spaces in which each action knows the set, if any, that it chooses a row of."""
    action = dataclasses.replace(spec.action, row_of=_chosen_set(spec, set_fields))
    kinds = tuple(with_chosen_sets(kind, set_fields) for kind in spec.kinds)
    return dataclasses.replace(spec, action=action, kinds=kinds)


def _chosen_set(spec: EnvSpec, set_fields: Sequence[str]) -> str:
    """Returns the first of these fields that has a row for each choice of the action, or ""."""
    rows = {field.name: field.shape[0] for field in spec.observation if len(field.shape) == 2}
    choices = spec.action.choices[0] if spec.action.kind == "discrete" else 0
    return next((name for name in set_fields if rows.get(name) == choices), "")


def _as_set(field: Field, policy: Policy) -> Field:
    if field.kind != "box" or len(field.shape) != 2:
        raise SettingsError(
            f"Policy.set_fields needs a Box of the shape [items, features], and {field.name!r} is "
            f"a {field.kind} of the shape {list(field.shape)}."
        )
    if field.name in policy.images:
        raise SettingsError(f"Policy.images and Policy.set_fields both name {field.name!r}.")
    return dataclasses.replace(field, image_layout=None, is_grid=False, is_set=True)


def _interpreted(field: Field, policy: Policy) -> Field:
    if field.name in policy.set_fields:
        return _as_set(field, policy)
    given = policy.images.get(field.name)
    detects_grids = policy.detects_grids
    is_quantile = field.name in policy.quantile_fields
    if is_quantile and field.kind != "box":
        raise SettingsError(
            f"Policy.quantile_fields needs a Box, and {field.name!r} is a {field.kind}."
        )
    if is_quantile or (field.name in policy.raw_fields and policy.has_built_in_encoder):
        if given not in (None, "vector"):
            raise SettingsError(
                f"Policy.images makes {field.name!r} an image, which is not prepared by quantiles "
                "and is raw only for your own encoder or model."
            )
        given = "vector"
    layout = (_grid_layout(field) if detects_grids else None) or _image_layout(field, detects_grids)
    if given:
        layout = None if given == "vector" else given
    if layout and (len(field.shape) != _RANKS[layout] or field.kind not in ("box", "multi_binary")):
        raise SettingsError(
            f"Policy.images makes '{field.name}' an image of the layout {layout!r}, which needs a "
            f"Box with {_RANKS[layout]} axes. It is a {field.kind} of the shape {field.shape}."
        )
    field = dataclasses.replace(field, image_layout=layout)
    is_grid = bool(layout and detects_grids and field.pixels <= MOST_GRID_CELLS)
    return dataclasses.replace(field, is_grid=is_grid)


def _grid_layout(field: Field) -> ImageLayout | None:
    shape = field.shape
    if field.kind not in ("box", "multi_binary"):
        return None
    if len(shape) == 2:
        # A small matrix of floats is more often a list of vectors than a board.
        is_large_square = shape[0] == shape[1] >= _SMALLEST_IMAGE_SIDE
        is_board = field.numpy_type.kind != "f" and _is_grid(shape)
        return "hw" if is_board or is_large_square else None
    if len(shape) != 3:
        return None
    layout, channels, sides = _channel_axis(shape, True)
    return layout if _is_grid(sides) and channels <= _MOST_GRID_CHANNELS else None


def _image_layout(field: Field, prefers_square: bool) -> ImageLayout | None:
    shape = field.shape
    if field.kind != "box":
        return None
    if len(shape) == 2 and field.dtype == "uint8" and min(shape) >= _SMALLEST_IMAGE_SIDE:
        return "hw"
    if len(shape) == 3:
        layout, channels, sides = _channel_axis(shape, prefers_square)
        most = (
            _MOST_GRID_CHANNELS if prefers_square and len(set(sides)) == 1 else _MOST_IMAGE_CHANNELS
        )
        if channels <= most and min(sides) >= _SMALLEST_IMAGE_SIDE:
            return layout
    if len(shape) == 4 and shape[3] <= 4 and min(shape[1:3]) >= _SMALLEST_IMAGE_SIDE:
        return "shwc"
    return None


def _channel_axis(
    shape: tuple[int, ...], prefers_square: bool
) -> tuple[ImageLayout, int, tuple[int, ...]]:
    """Returns the layout, the channels and the sides. Channels are the shorter outer axis, unless
    the other two are a square."""
    is_first = shape[0] < shape[2]
    if prefers_square and (shape[0] == shape[1]) != (shape[1] == shape[2]):
        square_side = shape[1]
        # Three rows of three channels are no square.
        if square_side > _SMALLEST_GRID_SIDE or max(shape) < _SMALLEST_IMAGE_SIDE:
            is_first = shape[1] == shape[2]
    return ("chw", shape[0], shape[1:]) if is_first else ("hwc", shape[2], shape[:2])


def _is_grid(sides: tuple[int, ...]) -> bool:
    return min(sides) >= _SMALLEST_GRID_SIDE and sides[0] * sides[1] <= MOST_GRID_CELLS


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
        (least, most) = ranges[field.name]
        bounds = field.pixel_bounds(policy.image_bounds)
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
    if spec.masked:
        notes.append("The environment has an action mask, which the policy obeys.")
    return notes + _set_notes(spec) + _action_notes(spec)


def _set_notes(spec: EnvSpec) -> list[str]:
    if spec.action.row_of:
        return [f"The action chooses a row of the set '{spec.action.row_of}'."]
    if not any(field.is_set for field in spec.observation):
        return []
    return [
        "The policy does not see the order of a set's rows, so an action cannot name one. For "
        "that, make it a Discrete with exactly one choice for each row."
    ]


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
