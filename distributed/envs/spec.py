"""An environment's spaces as plain values that can be stored, sent and compared."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
import numpy.typing as npt

Array = npt.NDArray[Any]
Observation = dict[str, Array]
"""One array per field of `EnvSpec.inputs`, by name."""

PLAIN_OBSERVATION = "observation"
ACTION_MASK = "action_mask"

ImageLayout = Literal["hw", "hwc", "chw", "shwc"]
_SMALLEST_IMAGE_SIDE = 16
_MOST_CHANNELS = 32
# Wider bounds, such as the largest float32, stand for no bounds.
_WIDEST_RANGE = 1e6


@dataclasses.dataclass(frozen=True)
class Field:
    """One leaf of a space.

    Attributes:
        name: "observation" or "action"; within a Dict or Tuple, the path joined by "/".
        kind: The Gymnasium space that the leaf is.
        shape: The shape of one value.
        dtype: The NumPy name of its type.
        low: The inclusive lower bounds, flat; a single one when all are alike.
            For discrete kinds this is `start`.
        high: The inclusive upper bounds, likewise.
    """

    name: str
    kind: Literal["box", "discrete", "multi_discrete", "multi_binary"]
    shape: tuple[int, ...]
    dtype: str
    low: tuple[float, ...]
    high: tuple[float, ...]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def bounds(self) -> tuple[Array, Array]:
        """The lower and upper bound of every element, flat."""
        low, high = (np.broadcast_to(bound, self.size) for bound in (self.low, self.high))
        return low, high

    @property
    def bounded(self) -> Array:
        """Whether each element has true bounds, flat."""
        low, high = self.bounds
        return np.asarray(high / 2 - low / 2 <= _WIDEST_RANGE / 2)

    @property
    def choices(self) -> tuple[int, ...]:
        """How many values each element of a discrete kind can take."""
        low, high = self.bounds
        return tuple(int(count) for count in high - low + 1)

    @property
    def image_layout(self) -> ImageLayout | None:
        """The order of height, width, channel and stack axes, if this is an image."""
        shape = self.shape
        if self.kind != "box":
            return None
        if len(shape) == 2 and self.dtype == "uint8" and min(shape) >= _SMALLEST_IMAGE_SIDE:
            return "hw"
        if len(shape) == 3:
            first = shape[0] < shape[2]
            channels, sides = (shape[0], shape[1:]) if first else (shape[2], shape[:2])
            if channels <= _MOST_CHANNELS and min(sides) >= _SMALLEST_IMAGE_SIDE:
                return "chw" if first else "hwc"
        if len(shape) == 4 and shape[3] <= 4 and min(shape[1:3]) >= _SMALLEST_IMAGE_SIDE:
            return "shwc"
        return None

    def to_json(self) -> dict[str, Any]:
        # JSON has no infinity, so an open bound is null.
        low, high = ([x if math.isfinite(x) else None for x in b] for b in (self.low, self.high))
        return dataclasses.asdict(self) | {"shape": list(self.shape), "low": low, "high": high}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "Field":
        low = tuple(-math.inf if x is None else x for x in data["low"])
        high = tuple(math.inf if x is None else x for x in data["high"])
        return cls(data["name"], data["kind"], tuple(data["shape"]), data["dtype"], low, high)


@dataclasses.dataclass(frozen=True)
class EnvSpec:
    """What a policy sees and does in the wrapped environment.

    Attributes:
        observation: The leaves of the observation space.
        action: The action space, which is a single leaf.
        masked: Whether the environment says which actions are legal.
    """

    observation: tuple[Field, ...]
    action: Field
    masked: bool = False

    @property
    def inputs(self) -> tuple[Field, ...]:
        """The observation's leaves, then the action mask if there is one.

        The mask is flat: one flag per choice of each element of the action, in order.
        """
        if not self.masked:
            return self.observation
        mask = Field(ACTION_MASK, "multi_binary", (sum(self.action.choices),), "bool", (0,), (1,))
        return (*self.observation, mask)

    @property
    def has_images(self) -> bool:
        return any(field.image_layout for field in self.observation)

    def to_json(self) -> dict[str, Any]:
        return {
            "observation": [field.to_json() for field in self.observation],
            "action": self.action.to_json(),
            "masked": self.masked,
        }

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "EnvSpec":
        observation = tuple(Field.from_json(field) for field in data["observation"])
        return cls(observation, Field.from_json(data["action"]), data["masked"])
