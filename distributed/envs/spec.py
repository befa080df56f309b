"""An environment's spaces as plain values that can be stored, sent and compared."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np
import numpy.typing as npt

from distributed.run.settings import WIDEST_ACTION_RANGE

Array = npt.NDArray[Any]
Observation = dict[str, Array]
"""One array per field of `EnvSpec.inputs`, by name."""

PLAIN_OBSERVATION = "observation"
ACTION_MASK = "action_mask"

ImageLayout = Literal["hw", "hwc", "chw", "shwc"]
MOST_GRID_CELLS = 1024
_WIDEST_PIXEL_RANGE = 2**32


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
        image_layout: The order of height, width, channel and stack axes, if it is an image. Like
            the next two, it comes from the `Policy` settings and not from the environment.
        is_grid: It is an image so small that every cell matters.
        widest_range: Bounds further apart, such as the largest float32's, stand for none.
    """

    name: str
    kind: Literal["box", "discrete", "multi_discrete", "multi_binary"]
    shape: tuple[int, ...]
    dtype: str
    low: tuple[float, ...]
    high: tuple[float, ...]
    image_layout: ImageLayout | None = dataclasses.field(default=None, compare=False)
    is_grid: bool = dataclasses.field(default=False, compare=False)
    widest_range: float = dataclasses.field(default=WIDEST_ACTION_RANGE, compare=False)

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
        return np.asarray(high / 2 - low / 2 <= self.widest_range / 2)

    @property
    def choices(self) -> tuple[int, ...]:
        """How many values each element of a discrete kind can take."""
        low, high = self.bounds
        return tuple(int(count) for count in high - low + 1)

    @property
    def pixels(self) -> int:
        """An image's height times its width."""
        first = 1 if self.image_layout in ("chw", "shwc") else 0
        return self.shape[first] * self.shape[first + 1]

    def pixel_bounds(self, given: Sequence[float] | None = None) -> tuple[float, float] | None:
        """Returns what an image is scaled by, or None if its bounds stand for none."""
        low, high = given or (min(self.low), max(self.high))
        return (low, high) if 0 < high - low < _WIDEST_PIXEL_RANGE else None

    def to_json(self) -> dict[str, Any]:
        # JSON has no infinity, so an open bound is null.
        low, high = ([x if math.isfinite(x) else None for x in b] for b in (self.low, self.high))
        return dataclasses.asdict(self) | {"shape": list(self.shape), "low": low, "high": high}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "Field":
        low = tuple(-math.inf if x is None else x for x in data["low"])
        high = tuple(math.inf if x is None else x for x in data["high"])
        read = {
            name: data[name] for name in ("image_layout", "is_grid", "widest_range") if name in data
        }
        shape = tuple(data["shape"])
        return cls(data["name"], data["kind"], shape, data["dtype"], low, high, **read)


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
            "action": self.action.to_json() | {"scaled": int(self.action.bounded.sum())},
            "masked": self.masked,
        }

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "EnvSpec":
        observation = tuple(Field.from_json(field) for field in data["observation"])
        return cls(observation, Field.from_json(data["action"]), data["masked"])
