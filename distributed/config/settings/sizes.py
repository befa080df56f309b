"""How large a task's steps and networks are, known before TensorFlow is loaded."""

import dataclasses
import itertools
from collections.abc import Mapping
from typing import Literal, NamedTuple

from distributed.config.settings.shared import Policy

GRID_FILTERS = 16
EMBEDDING_WIDTH = 64
_SCALARS_OF_A_STEP = 16
_COPIES_OF_AN_INPUT = 3
_COPIES_OF_AN_IMAGE = 6
_COPIES_OF_A_LOGIT = 8
_COPIES_OF_A_SET_ROW = 16


Horizon = Literal["short", "medium", "long"]
"""How far ahead the consequences of an action lie."""


@dataclasses.dataclass(frozen=True)
class Task:
    """What defaults and checks need to know of the environment's spaces.

    Attributes:
        bounded_box_action: Every element of the action is continuous and has bounds.
        logits: The choices of a discrete action, with every element padded to the most; else 0.
        has_only_grids: It has images, and all are small grids.
        fields: The leaves of the observation.
        grid_cells: The cells of its grids together.
        action_kind: The `kind` of the action's `Field`.
        planes: The channels or stacked frames of its images together.
        choices: For each Discrete or MultiDiscrete field, the values that each element can take.
        has_agents: Several agents act in it.
        goal_bytes: The size of a desired goal, if the environment can reward other goals; else 0.
        set_rows: The rows of its `Policy.set_fields` together.
        horizon: What random play has shown, if that was measured.
    """

    has_images: bool
    bounded_box_action: bool
    action_size: int
    observation_bytes: int
    image_bytes: int
    newest_frame_bytes: int
    logits: int = 0
    has_only_grids: bool = False
    fields: int = 1
    grid_cells: int = 0
    action_kind: str = "box"
    mask_bytes: int = 0
    grid_bytes: int = 0
    planes: int = 0
    choices: Mapping[str, tuple[int, ...]] = dataclasses.field(default_factory=dict)
    has_agents: bool = False
    goal_bytes: int = 0
    set_rows: int = 0
    horizon: Horizon | None = None

    @property
    def step_bytes(self) -> int:
        return self.observation_bytes + self.mask_bytes + 4 * self.action_size + _SCALARS_OF_A_STEP

    @property
    def sent_step_bytes(self) -> int:
        """A stacked frame is sent only once."""
        return self.step_bytes - self.image_bytes + self.newest_frame_bytes

    def is_for_dense_networks(self, policy: Policy) -> bool:
        """Whether one agent learns it without images or memory, as most defaults assume."""
        return not (self.has_images or self.has_agents or policy.memory)

    def minibatch_row_bytes(self, policy: Policy) -> int:
        """Returns the size of the activations and gradients of one observation."""
        vector_bytes = self.observation_bytes - self.image_bytes + 4 * self._encoded_width(policy)
        vectors = _COPIES_OF_AN_INPUT * vector_bytes
        grids = 4 * _COPIES_OF_AN_IMAGE * GRID_FILTERS * self.grid_cells
        of_a_row = policy.set_width + self.set_rows // 2  # Its encoding, and its attention.
        return (
            vectors
            + grids
            + 4 * _COPIES_OF_A_SET_ROW * (1 + policy.set_layers) * self.set_rows * of_a_row
            + 4 * (_COPIES_OF_AN_IMAGE * self.image_bytes + _COPIES_OF_A_LOGIT * self.logits)
        )

    def weight_bytes(self, policy: Policy, head: str) -> int:
        """Counts the dense layers from the observation to the head 'pi', 'vf' or 'qf', roughly."""
        widths = (*policy.layers(head), self.logits if head == "pi" else 1)
        if policy.has_built_in_encoder and self.has_images:
            # Both CNNs end with about half as many numbers as one frame has pixels.
            outputs = self.newest_frame_bytes // 2 + GRID_FILTERS * self.grid_cells
            widths = (outputs, policy.features_dim or 0, *widths)
        elif policy.has_built_in_encoder:
            widths = (self.observation_bytes // 4, *widths)
        dense = sum(inputs * outputs for inputs, outputs in itertools.pairwise(widths))
        from_choices = self._encoded_width(policy) * (policy.layers(head) or widths[-1:])[0]
        rows = sum(sum(each) for name, each in self.choices.items() if policy.embeds(name, each))
        return 4 * (dense + from_choices + rows * EMBEDDING_WIDTH)

    def largest_discrete(self) -> tuple[str, int]:
        """Returns the discrete field with the most values, and their number; 0 if there is none."""
        sizes = ((name, sum(each)) for name, each in self.choices.items())
        return max(sizes, key=lambda pair: pair[1], default=("", 0))

    def _encoded_width(self, policy: Policy) -> int:
        """Counts the numbers that the discrete fields become."""
        return sum(
            EMBEDDING_WIDTH if policy.embeds(name, each) else sum(each)
            for name, each in self.choices.items()
            if name not in policy.raw_fields
        )


class MemoryNeed(NamedTuple):
    """Memory that one process of a role takes in proportion to a setting."""

    role: str
    setting: str
    value: int
    bytes_each: float

    @property
    def bytes(self) -> float:
        return self.value * self.bytes_each
