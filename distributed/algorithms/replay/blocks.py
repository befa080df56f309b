"""Replay items: short blocks of n-step transitions, as fixed records plus distinct planes."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from distributed.algorithms.frame_deduplication import join_planes, plane_shape, split_planes
from distributed.algorithms.heads import ChoiceSpec
from distributed.algorithms.replay.shuffle_buffer import joined
from distributed.algorithms.shared_arrays import aligned_copy
from distributed.algorithms.unroll import Unroll
from distributed.envs.spec import Array, EnvSpec, Field

BLOCKS = "blocks"


class Transitions(NamedTuple):
    """Minibatches for one call, with the axes [gradient step, batch], or one of them.

    Attributes:
        observation: By field. An action mask is among them.
        choice: The policy's own form of the action.
        reward: The discounted sum of up to `n_step_returns` rewards.
        discount: Of the value of `next_observation`; 0 where the episode terminated.
        next_observation: What followed the last of those rewards.
        weight: Corrects for priorities; 1 without them.
    """

    observation: dict[str, Any]
    choice: Any
    reward: Any
    discount: Any
    next_observation: dict[str, Any]
    weight: Any


class Cut(NamedTuple):
    """The blocks that an unroll completes, and their errors with the axes [block, transition]."""

    blocks: list[bytes]
    errors: Array


Cutter = Callable[[Unroll, Array | None], Cut]
"""Takes a collector's unrolls in order, each perhaps with an estimate of its steps' errors."""


class BlockFormat:
    """Packs and unpacks transitions, which are rows of a structured array.

    A transition has `choice`, `reward` and `discount`, and for the i-th leaf of the observation
    `leaf_i`, which holds the pair of before and after. An action mask is one of the leaves.
    """

    def __init__(
        self, spec: EnvSpec, block_length: int, choice: ChoiceSpec, further: Sequence[Any] = ()
    ) -> None:
        """`further` are columns for a subclass to fill."""
        shared = [("choice", choice.dtype, (choice.size,)), ("reward", "<f4"), ("discount", "<f4")]
        self._lay_out(spec, block_length, [*shared, *further], span=2)

    def _lay_out(self, spec: EnvSpec, block_length: int, shared: Sequence[Any], span: int) -> None:
        """A row has the `shared` columns, and `span` observations."""
        self.rows_per_block, self._span = block_length, span
        self.leaves = {f"leaf_{index}": field for index, field in enumerate(spec.inputs)}
        self._images = {key: field for key, field in self.leaves.items() if field.image_layout}
        whole = {key: (key, f.dtype, (span, *f.shape)) for key, f in self.leaves.items()}
        numbered = {key: (key, "<i4", (span, _planes_in(f))) for key, f in self._images.items()}
        self.transition = np.dtype([*shared, *whole.values()], align=True)
        self._record = np.dtype([*shared, *(whole | numbered).values()], align=True)

    def cutter(self, gamma: float, n_steps: int) -> Cutter:
        length = self.rows_per_block
        left, errors_left = np.zeros(0, self.transition), np.zeros(0)

        def cut(unroll: Unroll, errors: Array | None) -> Cut:
            # The limiter counts items, so every block is full and the rest waits.
            nonlocal left, errors_left
            fresh = self.transitions(unroll, gamma, n_steps)
            rows = joined([left, fresh]) if len(left) else fresh
            errors = np.zeros(len(fresh)) if errors is None else errors.T[unroll.valid.T]
            errors = np.concatenate([errors_left, errors])
            full = len(rows) // length * length
            blocks = [self.pack(rows[start : start + length]) for start in range(0, full, length)]
            left, errors_left = rows[full:], errors[full:]
            return Cut(blocks, errors[:full].reshape(-1, length))

        return cut

    def transitions(self, unroll: Unroll, gamma: float, n_steps: int) -> Array:
        """Returns the valid steps, one environment after another so that blocks share frames."""
        before, after = unroll.rows()
        reward, discount, last = n_step_returns(unroll, gamma, n_steps)
        env, step = np.nonzero(unroll.valid.T)
        transitions = np.zeros(len(step), self.transition)
        transitions["choice"] = unroll.choice[step, env]
        transitions["reward"], transitions["discount"] = reward[step, env], discount[step, env]
        rows = np.stack([before[step, env], after[last[step, env], env]], axis=1)
        for key, field in self.leaves.items():
            transitions[key] = unroll.observation[field.name][rows]
        return transitions

    def pack(self, transitions: Array) -> bytes:
        """Returns one block."""
        records, planes = np.zeros(self.rows_per_block, self._record), []
        for key in self._record.names or ():
            if (field := self._images.get(key)) and field.image_layout:
                images = transitions[key].reshape(-1, *field.shape)
                distinct, numbers = split_planes(images, field.image_layout)
                records[key] = numbers.reshape(self.rows_per_block, self._span, -1)
                planes.append(distinct.tobytes())
            else:
                records[key] = transitions[key]
        return b"".join([records.tobytes(), *planes])

    def unpack(self, blocks: Sequence[bytes]) -> Array:
        if not self._images:
            return np.frombuffer(b"".join(blocks), self.transition)
        transitions = np.zeros((len(blocks), self.rows_per_block), self.transition)
        for block, into in zip(blocks, transitions, strict=True):
            self._unpack_into(block, into)
        return transitions.reshape(-1)

    def minibatches(self, rows: Array) -> Any:
        """Returns what an agent takes, from rows with the axes [gradient step, batch]."""
        before, after = (
            {field.name: aligned_copy(rows[key][:, :, side]) for key, field in self.leaves.items()}
            for side in (0, 1)
        )
        choice, reward, discount = (rows[key].copy() for key in ("choice", "reward", "discount"))
        return Transitions(before, choice, reward, discount, after, np.ones_like(reward))

    def _unpack_into(self, block: bytes, transitions: Array) -> None:
        records = np.frombuffer(block, self._record, self.rows_per_block)
        offset = records.nbytes
        for key in self._record.names or ():
            if (field := self._images.get(key)) and field.image_layout:
                numbers = records[key].reshape(self._span * self.rows_per_block, -1)
                shape = (numbers.max() + 1, *plane_shape(field.shape, field.image_layout))
                planes = np.frombuffer(block, field.dtype, math.prod(shape), offset).reshape(shape)
                offset += planes.nbytes
                images = join_planes(planes, numbers, field.image_layout)
                transitions[key] = images.reshape(self.rows_per_block, self._span, *field.shape)
            else:
                transitions[key] = records[key]


def _planes_in(field: Field) -> int:
    return field.size // math.prod(plane_shape(field.shape, field.image_layout or "hw"))


def n_step_returns(unroll: Unroll, gamma: float, n_steps: int) -> tuple[Array, Array, Array]:
    """Returns, per step, the summed reward, the discount after it, and the last step summed.

    A sum stops at the end of its episode, and at the end of the unroll.
    """
    length, width = unroll.reward.shape
    envs = np.arange(width)
    goes_on = np.zeros_like(unroll.valid)
    goes_on[:-1] = unroll.valid[1:] & ~(unroll.terminated | unroll.truncated)[:-1]
    last = np.repeat(np.arange(length)[:, None], width, axis=1)
    reward, discount = unroll.reward.astype(np.float64), np.full((length, width), gamma)
    for _ in range(n_steps - 1):
        longer = goes_on[last, envs]
        last += longer
        reward += longer * discount * unroll.reward[last, envs]
        discount[longer] *= gamma
    return reward, discount * ~unroll.terminated[last, envs], last
