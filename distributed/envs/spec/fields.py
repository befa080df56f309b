"""An environment's spaces as plain values that can be stored, sent and compared."""

import dataclasses
import functools
import itertools
import json
import math
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np
import numpy.typing as npt

from distributed.config.settings.shared import WIDEST_ACTION_RANGE

Array = npt.NDArray[Any]
Observation = dict[str, Array]
"""One array per field of `EnvSpec.inputs`, by name."""

PLAIN_OBSERVATION = "observation"
ACTION_MASK = "action_mask"
LAST_REWARD = "_last_reward"
AGENT_ID = "agent_id"
GLOBAL_STATE = "_global_state"
ACTING = "_acting"
SEAT = "_seat"
"""Beside some rows of a game's observation, which seat each is of."""
ACHIEVED_GOAL = "achieved_goal"
DESIRED_GOAL = "desired_goal"

OBSERVATIONS = "observations"
REWARDS = "rewards"

ImageLayout = Literal["hw", "hwc", "chw", "shwc"]
MOST_GRID_CELLS = 1024
_WIDEST_PIXEL_RANGE = 2**32


@dataclasses.dataclass(frozen=True)
class Field:
    """One leaf of a space, or a Dict or Tuple action as one flat vector.

    Attributes:
        name: "observation" or "action"; within a Dict or Tuple, the path joined by "/".
        kind: The Gymnasium space that the leaf is, or "composite".
        shape: The shape of one value.
        dtype: The NumPy name of its type.
        low: The inclusive lower bounds, flat; a single one when all are alike.
            For discrete kinds this is `start`.
        high: The inclusive upper bounds, likewise.
        image_layout: The order of height, width, channel and stack axes, if it is an image. Like
            the next four, it comes from the `Policy` settings and not from the environment.
        is_grid: It is an image so small that every cell matters.
        is_set: Its rows are a set, in which a row of zeros is absent.
        row_of: For a Discrete action with one choice for each row of a set, that field's name.
        widest_range: Bounds further apart, such as the largest float32's, stand for none.
        parts: The leaves of a composite action, in the order of the vector.
        structure: How they are nested, as JSON. See `distributed.envs.spec.actions`.
    """

    name: str
    kind: Literal["box", "discrete", "multi_discrete", "multi_binary", "composite"]
    shape: tuple[int, ...]
    dtype: str
    low: tuple[float, ...]
    high: tuple[float, ...]
    image_layout: ImageLayout | None = dataclasses.field(default=None, compare=False)
    is_grid: bool = dataclasses.field(default=False, compare=False)
    widest_range: float = dataclasses.field(default=WIDEST_ACTION_RANGE, compare=False)
    parts: tuple["Field", ...] = dataclasses.field(default=(), repr=False)
    structure: str = dataclasses.field(default="", repr=False)
    is_set: bool = dataclasses.field(default=False, compare=False, repr=False)
    row_of: str = dataclasses.field(default="", compare=False, repr=False)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @functools.cached_property
    def numpy_type(self) -> np.dtype[Any]:
        return np.dtype(self.dtype)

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

    def blank(self, batch_size: int) -> Array:
        """Returns a batch of zeros, or of the nearest values that the bounds allow."""
        nearest = np.clip(0, *self.bounds).astype(self.dtype)
        return np.repeat(nearest.reshape(1, *self.shape), batch_size, 0)

    @functools.cached_property
    def choices(self) -> tuple[int, ...]:
        """How many values each discrete element can take."""
        if self.parts:
            return tuple(n for part in self.parts if part.has_choices for n in part.choices)
        low, high = self.bounds
        return tuple(int(count) for count in high - low + 1)

    @property
    def is_categorical(self) -> bool:
        """Whether it is a Discrete or a MultiDiscrete."""
        return self.kind in ("discrete", "multi_discrete")

    @property
    def has_choices(self) -> bool:
        """Whether it has discrete elements, which a mask can apply to."""
        return (self.parts[0] if self.parts else self).kind != "box"

    @property
    def discrete(self) -> "Field | None":
        """Its discrete elements as one leaf, if it has any."""
        if not (self.parts and self.has_choices):
            return self if self.has_choices else None
        return self._elements(slice(len(self.choices)), "multi_discrete", "int64")

    @property
    def continuous(self) -> "Field | None":
        """Its continuous elements as one leaf, if it has any."""
        if not self.parts or self.parts[-1].has_choices:
            return None if self.has_choices else self
        return self._elements(slice(len(self.choices), None), "box", self.dtype)

    @functools.cached_property
    def placed_parts(self) -> list[tuple["Field", slice]]:
        """Each part of a composite action, and where it is in the vector."""
        ends = itertools.accumulate(part.size for part in self.parts)
        parts = (dataclasses.replace(part, widest_range=self.widest_range) for part in self.parts)
        return [(part, slice(end - part.size, end)) for part, end in zip(parts, ends, strict=True)]

    def allows_a_choice(self, masks: Array) -> bool:
        """Whether a flat action mask, or each of a batch, leaves every element a legal choice."""
        if len(self._first_flags) == 1:
            return bool(masks.any() if masks.ndim == 1 else masks.any(-1).all())
        return bool(np.logical_or.reduceat(masks, self._first_flags, axis=-1).all())

    @functools.cached_property
    def _first_flags(self) -> Array:
        return np.cumsum((0, *self.choices[:-1]))

    @functools.cached_property
    def tree(self) -> Any:
        return json.loads(self.structure)

    def _elements(self, place: slice, kind: Any, dtype: str) -> "Field":
        low, high = self.low[place], self.high[place]
        return Field(self.name, kind, (len(low),), dtype, low, high, widest_range=self.widest_range)

    @property
    def sides(self) -> tuple[int, ...]:
        """An image's height and width."""
        first = 1 if self.image_layout in ("chw", "shwc") else 0
        return self.shape[first : first + 2]

    @property
    def pixels(self) -> int:
        """An image's height times its width."""
        return math.prod(self.sides)

    def pixel_bounds(self, given: Sequence[float] | None = None) -> tuple[float, float] | None:
        """Returns what an image is scaled by, or None if its bounds stand for none."""
        low, high = given or (min(self.low), max(self.high))
        return (low, high) if 0 < high - low < _WIDEST_PIXEL_RANGE else None

    def to_json(self) -> dict[str, Any]:
        # JSON has no infinity, so an open bound is null.
        low, high = ([x if math.isfinite(x) else None for x in b] for b in (self.low, self.high))
        data = dataclasses.asdict(self) | {"shape": list(self.shape), "low": low, "high": high}
        data["parts"] = [part.to_json() for part in self.parts]
        rare = ("parts", "structure", "is_set", "row_of")
        return {name: value for name, value in data.items() if value or name not in rare}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "Field":
        low = tuple(-math.inf if x is None else x for x in data["low"])
        high = tuple(math.inf if x is None else x for x in data["high"])
        optional = ("image_layout", "is_grid", "widest_range", "structure", "is_set", "row_of")
        read = {name: data[name] for name in optional if name in data}
        read["parts"] = tuple(map(cls.from_json, data.get("parts", ())))
        shape = tuple(data["shape"])
        return cls(data["name"], data["kind"], shape, data["dtype"], low, high, **read)


@dataclasses.dataclass(frozen=True)
class EnvSpec:
    """What a policy sees and does in the wrapped environment.

    Attributes:
        observation: The leaves of the observation space.
        action: The action space.
        masked: Whether the environment says which actions are legal.
        last_reward: Whether the policy is also given the last reward, as its settings say.
        agents: The agents that share these spaces, by seat. Empty if there is no choice of agent.
        agent_id: Whether the last leaf of `observation` is the seat, which Rollcast adds.
        global_state: What critics see besides, as `Env.global_state` says.
        critic_fields: The leaves that only critics see. They are not in `observation`.
        replaced_normalizers: Which of "observations" and "rewards" the environment's wrappers
            would normalise. They have been switched off, so the algorithm must do it.
        time_limit: The steps after which a `TimeLimit` wrapper ends an episode, if there is one.
        kinds: If the agents' spaces differ, each distinct pair. `seats.joined` says what
            `observation` and `action` are then.
        kind_by_seat: Which of those each agent has.
        by_policy: With several policies, the spaces of those that are trained, as interpreted.
        computes_rewards: The environment has `compute_reward`, as a goal environment does.
    """

    observation: tuple[Field, ...]
    action: Field
    masked: bool = False
    last_reward: bool = dataclasses.field(default=False, compare=False)
    agents: tuple[str, ...] = ()
    agent_id: bool = False
    global_state: Field | None = None
    replaced_normalizers: tuple[str, ...] = dataclasses.field(default=(), compare=False)
    time_limit: int | None = dataclasses.field(default=None, compare=False)
    critic_fields: tuple[Field, ...] = ()
    computes_rewards: bool = dataclasses.field(default=False, compare=False)
    kinds: tuple["EnvSpec", ...] = ()
    kind_by_seat: tuple[int, ...] = ()
    by_policy: tuple["EnvSpec", ...] = dataclasses.field(default=(), compare=False)

    def hiding(self, names: Sequence[str]) -> "EnvSpec":
        """Returns the spaces with these fields, and those nested in them, left to the critics."""
        prefixes = tuple(f"{name}/" for name in names)
        hidden = tuple(f for f in self.own_observation if f"{f.name}/".startswith(prefixes))
        seen = tuple(field for field in self.observation if field not in hidden)
        critic_fields = self.critic_fields + hidden
        return dataclasses.replace(self, observation=seen, critic_fields=critic_fields)

    @property
    def own_observation(self) -> tuple[Field, ...]:
        """The leaves that the environment itself gives."""
        return self.observation[:-1] if self.agent_id else self.observation

    @property
    def rows_per_env(self) -> int:
        return len(self.agents) or 1

    @property
    def inputs(self) -> tuple[Field, ...]:
        """The observation's leaves, then the action mask and the last reward if there are any.

        The mask is flat: one flag per choice of each discrete element of the action, in order.
        """
        inputs = self.observation
        if self.masked:
            flags = (sum(self.action.choices),)
            inputs += (Field(ACTION_MASK, "multi_binary", flags, "bool", (0,), (1,)),)
        if self.last_reward:
            inputs += (Field(LAST_REWARD, "box", (), "float32", (-math.inf,), (math.inf,)),)
        return inputs

    @property
    def privileged(self) -> tuple[Field, ...]:
        """The fields that only critics see."""
        return (*self.critic_fields, self.global_state) if self.global_state else self.critic_fields

    @property
    def recorded(self) -> tuple[Field, ...]:
        """The fields that an unroll holds."""
        return self.inputs + self.privileged

    @property
    def stepped(self) -> tuple[Field, ...]:
        """The fields that a batch of environments gives."""
        acting = Field(ACTING, "multi_binary", (), "bool", (0,), (1,))
        return (*self.recorded, acting) if self.agents else self.recorded

    @property
    def goal_fields(self) -> list[tuple[Field, Field]]:
        """Each leaf of the desired goal with that of the achieved one, if goals can be changed."""
        if not self.computes_rewards:
            return []
        by_name = {field.name: field for field in self.recorded}
        pairs = []
        for desired in self.recorded:
            key, slash, path = desired.name.partition("/")
            if key == DESIRED_GOAL:
                achieved = by_name.get(ACHIEVED_GOAL + slash + path)
                if not achieved or achieved.shape != desired.shape:
                    return []
                pairs.append((desired, achieved))
        return pairs

    @property
    def has_images(self) -> bool:
        return any(f.image_layout for spec in self.by_policy or [self] for f in spec.recorded)

    def to_json(self) -> dict[str, Any]:
        optional = {
            "last_reward": self.last_reward,
            "agents": list(self.agents),
            "agent_id": self.agent_id,
            "global_state": self.global_state and self.global_state.to_json(),
            "replaced_normalizers": list(self.replaced_normalizers),
            "time_limit": self.time_limit,
            "critic_fields": [field.to_json() for field in self.critic_fields],
            "computes_rewards": self.computes_rewards,
            "kinds": [kind.to_json() for kind in self.kinds],
            "kind_by_seat": list(self.kind_by_seat),
        }
        return {
            "observation": [field.to_json() for field in self.observation],
            "action": self.action.to_json() | {"scaled": int(self.action.bounded.sum())},
            "masked": self.masked,
        } | {name: value for name, value in optional.items() if value}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "EnvSpec":
        observation = tuple(Field.from_json(field) for field in data["observation"])
        return cls(
            observation,
            Field.from_json(data["action"]),
            data["masked"],
            data.get("last_reward", False),
            tuple(data.get("agents", ())),
            data.get("agent_id", False),
            Field.from_json(data["global_state"]) if "global_state" in data else None,
            tuple(data.get("replaced_normalizers", ())),
            data.get("time_limit"),
            tuple(map(Field.from_json, data.get("critic_fields", ()))),
            data.get("computes_rewards", False),
            tuple(map(cls.from_json, data.get("kinds", ()))),
            tuple(data.get("kind_by_seat", ())),
        )
