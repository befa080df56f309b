"""Fits a config to an environment's spaces. It needs no TensorFlow."""

import math

import numpy as np

from distributed.algorithms.frame_deduplication import plane_shape
from distributed.envs.images import interpreted
from distributed.envs.spec import EnvSpec
from distributed.run.config import Config
from distributed.run.sizes import Task

INHERITED_DEFAULTS = (
    "net_arch",
    "activation_fn",
    "features_dim",
    "detect_grids",
    "pad_images",
    "max_action_range",
)
"""The `Policy` settings whose defaults have changed. Where they are not given, they are taken from
the run that is fine-tuned, which may be older."""


def fit(config: Config, spec: EnvSpec) -> tuple[Config, EnvSpec]:
    """Returns the config with its defaults filled, and the spaces as its settings read them."""
    spec = interpreted(spec, config.policy)
    return config.fitted(task_of(spec)), spec


def task_of(spec: EnvSpec) -> Task:
    """`spec` is one that has been interpreted."""

    def size(shape: tuple[int, ...], dtype: str) -> int:
        return math.prod(shape) * np.dtype(dtype).itemsize

    images = [(f, f.image_layout) for f in spec.observation if f.image_layout]
    choices = spec.action.choices if spec.action.has_choices else ()
    return Task(
        has_images=spec.has_images,
        bounded_box_action=spec.action.kind == "box" and bool(spec.action.bounded.all()),
        action_size=spec.action.size,
        observation_bytes=sum(
            size(f.shape, f.dtype) for f in (*spec.observation, spec.global_state) if f
        ),
        image_bytes=sum(size(f.shape, f.dtype) for f, _ in images),
        newest_frame_bytes=sum(size(plane_shape(f.shape, way), f.dtype) for f, way in images),
        logits=len(choices) * max(choices, default=0),
        has_only_grids=spec.has_images and all(f.is_grid for f, _ in images),
        fields=len(spec.observation),
        grid_cells=sum(f.pixels for f, _ in images if f.is_grid),
        action_kind=spec.action.kind,
        has_continuous_actions=spec.action.continuous is not None,
        agents=len(spec.agents),
        mask_bytes=sum(choices) if spec.masked else 0,
        grid_bytes=sum(size(f.shape, f.dtype) for f, _ in images if f.is_grid),
        planes=sum(f.size // math.prod(plane_shape(f.shape, way)) for f, way in images),
    )
