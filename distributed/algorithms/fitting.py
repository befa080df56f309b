"""Fits a config to an environment's spaces. It needs no TensorFlow."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from distributed.algorithms.sides import seats_by_policy, with_policies
from distributed.config.errors import SettingsError
from distributed.config.settings.capabilities import check_features
from distributed.config.settings.config import SHARED_SECTIONS, Config, fields_of_one_policy
from distributed.config.settings.sizes import Horizon, Task
from distributed.envs.spec.fields import OBSERVATIONS, EnvSpec
from distributed.envs.spec.interpretation import interpreted
from distributed.envs.spec.seats import SeatView
from distributed.experience.arrays import plane_shape

INHERITED_DEFAULTS = (
    "net_arch",
    "activation_fn",
    "features_dim",
    "detect_grids",
    "pad_images",
    "normalize_images",
    "embed_large_discrete",
    "max_action_range",
    "normalize_layers",
    "assume_unit_scale",
    "normalize_observations",
    "normalize_rewards",
    "critic_activation_fn",
    "center_values",
    "n_atoms",
    "horizon",
)
"""The network's settings whose defaults have changed. Where they are not given, they are taken from
the run that is fine-tuned, which may be older."""


def fit(config: Config, spec: EnvSpec, horizon: Horizon | None = None) -> tuple[Config, EnvSpec]:
    """Returns the config with its defaults filled, and the spaces as its settings read them.

    `horizon` is what the environment's check has measured. With several policies, each one's
    defaults are in its scope, and its spaces in `EnvSpec.by_policy`.
    """
    config = with_policies(config, spec)
    if config.agents.are_several:
        return _fit_each_policy(config, spec)
    return _fit_one(config, spec, horizon)


def by_policy(config: Config, spec: EnvSpec) -> dict[str, tuple[Config, EnvSpec]]:
    """Returns the config and the spaces of each trained policy, given what `fit` has returned."""
    pairs = zip(config.by_policy().items(), spec.by_policy or [spec], strict=True)
    return {name: (own, its_spec) for (name, own), its_spec in pairs}


def _fit_each_policy(config: Config, spec: EnvSpec) -> tuple[Config, EnvSpec]:
    seats = seats_by_policy(config.agents, spec)
    raw = {name: SeatView.of(spec, seats[name][0]).spec for name in config.agents.trained}
    quiet = dataclasses.replace(config, notes=())
    fitted = {}
    for name, own_spec in raw.items():
        try:
            fitted[name] = _fit_one(_planned_for(quiet, name), own_spec)
        except SettingsError as error:
            raise SettingsError(f"For the policy {name}: {error}") from None
    common, _ = _fit_one(dataclasses.replace(quiet, scoped={}), next(iter(raw.values())))
    scoped = {
        name: differing
        for name, (own, _) in fitted.items()
        if (differing := _differing(own, common, config.scoped.get(name, {})))
    }
    notes = [f"{name}: {note}" for name, (own, _) in fitted.items() for note in own.notes]
    specs = tuple(own_spec for _, own_spec in fitted.values())
    last_reward = any(each.last_reward for each in specs)
    return (
        dataclasses.replace(common, scoped=scoped, notes=(*config.notes, *notes)),
        dataclasses.replace(spec, by_policy=specs, last_reward=last_reward),
    )


def _planned_for(config: Config, name: str) -> Config:
    """Returns a policy's config with its own unroll. All policies share the run's budget."""
    own = config.changed("algorithm", **config.planned_from).of_policy(name)
    given = config.scoped.get(name, {})
    has_own_length = "unroll_length" in given.get("collection", ())
    if "n_steps" in given.get("algorithm", ()) and not has_own_length:
        own = own.changed("collection", unroll_length=None)
    own = own.algorithm.planned(own)
    notes = tuple(note for note in own.notes if not note.startswith("Run."))
    return dataclasses.replace(own, run=config.run, notes=notes)


def _differing(
    own: Config, common: Config, given: Mapping[str, Mapping[str, Any]]
) -> dict[str, dict[str, Any]]:
    """Returns a policy's values that its scope was given, or that are not the common ones."""
    differing: dict[str, dict[str, Any]] = {}
    for attribute in (*SHARED_SECTIONS, "algorithm"):
        ours, theirs = getattr(own, attribute), getattr(common, attribute)
        for field in fields_of_one_policy(attribute, ours):
            if field in given.get(attribute, ()) or getattr(ours, field) != getattr(theirs, field):
                differing.setdefault(attribute, {})[field] = getattr(ours, field)
    return differing


def _fit_one(
    config: Config, spec: EnvSpec, horizon: Horizon | None = None
) -> tuple[Config, EnvSpec]:
    spec = interpreted(spec, config.policy)
    check_features(config, spec=spec)
    for signal in spec.replaced_normalizers:
        config = _normalizing(config, signal)
    return config.fitted(dataclasses.replace(space_sizes(spec), horizon=horizon)), spec


def _normalizing(config: Config, signal: str) -> Config:
    """Has the algorithm normalise "observations" or "rewards" in place of a wrapper."""
    setting = f"normalize_{signal}"
    name = f"{type(config.algorithm).__name__}.{setting}"
    refusal = (
        f"A wrapper of {config.env_name} normalises its {signal} by statistics that evaluation "
        "and exports would lack, and Rollcast cannot do that in its place"
    )
    if setting not in config.algorithm.field_names():
        raise SettingsError(f"{refusal}, as there is no {name}. Remove the wrapper.")
    if signal == OBSERVATIONS:
        if config.policy.raw_fields:
            raise SettingsError(f"{refusal} for Policy.raw_fields. Remove one of the two.")
        config = config.with_defaults("policy", normalize_images=True)
    return config.changed("algorithm", **{setting: True}).noting(
        f"The wrapper that normalises {signal} is switched off, with any clipping after it, and "
        f"{name} does its job. Scores and exports use the environment's own {signal}."
    )


def space_sizes(spec: EnvSpec) -> Task:
    """Returns the kinds and sizes of spaces that have been interpreted, or the largest policy's."""
    if spec.by_policy:
        return max(map(space_sizes, spec.by_policy), key=lambda task: task.step_bytes)

    def size(shape: tuple[int, ...], dtype: str) -> int:
        return math.prod(shape) * np.dtype(dtype).itemsize

    images = [(f, f.image_layout) for f in spec.recorded if f.image_layout]
    choices = spec.action.choices if spec.action.has_choices else ()
    return Task(
        has_images=any(field.image_layout for field in spec.observation),
        bounded_box_action=not spec.action.has_choices and bool(spec.action.bounded.all()),
        action_size=spec.action.size,
        observation_bytes=sum(size(f.shape, f.dtype) for f in spec.observation + spec.privileged),
        image_bytes=sum(size(f.shape, f.dtype) for f, _ in images),
        newest_frame_bytes=sum(size(plane_shape(f.shape, way), f.dtype) for f, way in images),
        logits=len(choices) * max(choices, default=0),
        has_only_grids=spec.has_images and all(f.is_grid for f, _ in images),
        fields=len(spec.observation),
        grid_cells=sum(f.pixels for f, _ in images if f.is_grid),
        action_kind=spec.action.kind,
        mask_bytes=sum(choices) if spec.masked else 0,
        grid_bytes=sum(size(f.shape, f.dtype) for f, _ in images if f.is_grid),
        planes=sum(f.size // math.prod(plane_shape(f.shape, way)) for f, way in images),
        choices={f.name: f.choices for f in spec.observation if f.is_categorical},
        has_agents=bool(spec.agents),
        goal_bytes=sum(size(desired.shape, desired.dtype) for desired, _ in spec.goal_fields),
        set_rows=sum(field.shape[0] for field in spec.recorded if field.is_set),
    )
