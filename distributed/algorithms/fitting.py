"""Fits a config to an environment's spaces. It needs no TensorFlow."""

import dataclasses
import math

import numpy as np

from distributed.config.errors import SettingsError
from distributed.config.settings.capabilities import check_features
from distributed.config.settings.config import Config
from distributed.config.settings.sizes import Horizon, Task
from distributed.envs.spec.fields import OBSERVATIONS, EnvSpec
from distributed.envs.spec.interpretation import interpreted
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

    `horizon` is what the environment's check has measured.
    """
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
    """Returns the kinds and sizes of spaces that have been interpreted."""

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
