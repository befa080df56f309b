"""Sends each image plane once, however many stacked observations show it."""

import numpy as np

from distributed.envs.spec import Array, ImageLayout


def split_planes(images: Array, layout: ImageLayout) -> tuple[Array, Array]:
    """Returns the distinct planes of a batch of images, and the planes of each image.

    Planes are matched by content, so this is exact whatever the environment does with its stack.
    """
    if layout == "hw":
        images = images[:, None]
    elif layout == "hwc":
        images = np.moveaxis(images, -1, 1)
    number_of: dict[bytes, int] = {}
    numbers = [
        number_of.setdefault(plane.tobytes(), len(number_of))
        for image in images
        for plane in np.ascontiguousarray(image)
    ]
    planes = np.frombuffer(b"".join(number_of), images.dtype).reshape(-1, *images.shape[2:])
    return planes, np.array(numbers, np.int32).reshape(images.shape[:2])


def join_planes(planes: Array, numbers: Array, layout: ImageLayout) -> Array:
    """Undoes `split_planes`."""
    if layout == "hw":
        return np.take(planes, numbers[:, 0], axis=0)
    if layout == "hwc":
        return np.stack([planes[column] for column in numbers.T], axis=-1)
    return np.take(planes, numbers, axis=0)


def plane_shape(shape: tuple[int, ...], layout: ImageLayout) -> tuple[int, ...]:
    return {"hw": shape, "hwc": shape[:-1]}.get(layout, shape[1:])
