"""Turns what an environment renders into the one form that videos and windows take."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from distributed.config.errors import EnvError


def as_rgb(frame: ArrayLike) -> NDArray[np.uint8]:
    """Returns a grey, RGB or RGBA image as bytes of shape [height, width, 3].

    Floats that all lie within [0, 1] are scaled to [0, 255].
    """
    image = np.asarray(frame)
    if image.ndim == 2:
        image = image[..., None]
    is_image = image.ndim == 3 and image.size and image.shape[2] in (1, 3, 4)
    if not is_image or image.dtype.kind not in "buif":
        raise EnvError(
            f"The environment rendered {type(frame).__name__} of shape {image.shape}, not an "
            "image. With render_mode='rgb_array', render() must return [height, width, 3] pixels."
        )
    if image.dtype != np.uint8:
        scale = 255 if image.dtype.kind in "bf" and np.nanmax(image) <= 1 else 1
        image = np.clip(np.nan_to_num(image * float(scale)).round(), 0, 255).astype(np.uint8)
    return np.ascontiguousarray(image.repeat(3, axis=2) if image.shape[2] == 1 else image[..., :3])
