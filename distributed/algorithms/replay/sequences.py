"""Replay for a policy with memory: each block is one sequence, with its burn-in and its state."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from distributed.algorithms.heads import ChoiceSpec
from distributed.algorithms.replay.blocks import BlockFormat, Cut, Cutter
from distributed.algorithms.replay.dataset import ReplayDataset
from distributed.algorithms.shared_arrays import aligned_copy
from distributed.algorithms.unroll import FIRST, STATE, Unroll
from distributed.envs.spec import Array, EnvSpec

NEXT_STATE = "next_state"
"""An extra that the actor must record. A step follows another only if it was given this state."""


class Sequences(NamedTuple):
    """Minibatches for one call, with the axes [gradient step, sequence, time], or one of them.

    Time starts with the burn-in. A sequence may hold parts of several episodes.

    Attributes:
        observation: By field. An action mask is among them.
        choice: The policy's own form of the action.
        reward: Of that one step.
        discount: Of the value of `next_observation`; 0 where the episode terminated.
        next_observation: What followed the step.
        weight: Corrects for priorities; 1 without them. Its time leaves out the burn-in.
        first: The step starts an episode.
        restart: It does not follow the step before it.
        state: What the policy was given, at a sequence's start and where `restart`; else zeros.
    """

    observation: dict[str, Any]
    choice: Any
    reward: Any
    discount: Any
    next_observation: dict[str, Any]
    weight: Any
    first: Any
    restart: Any
    state: Any


class _StepFormat(BlockFormat):
    def __init__(self, spec: EnvSpec, span: int) -> None:
        flags = [("first", "?"), ("restart", "?")]
        super().__init__(spec, span, ChoiceSpec.of(spec.action), flags)


class SequenceFormat(BlockFormat):
    """A row is a whole block: `steps`, which are one-step transitions, and their `state`."""

    def __init__(self, spec: EnvSpec, block_length: int, burn_in: int, state_size: int) -> None:
        self.block_length, self.burn_in, self.state_size = block_length, burn_in, state_size
        self.rows_per_block, span = 1, burn_in + block_length
        self.steps = _StepFormat(spec, span)
        self.leaves = self.steps.leaves
        columns = [("steps", self.steps.transition, (span,)), ("state", "<f4", (span, state_size))]
        self.transition = np.dtype(columns, align=True)

    def cutter(self, gamma: float, n_steps: int) -> Cutter:
        """The learner sums the returns."""
        return _SequenceCutter(self, gamma)

    def pack_sequence(self, steps: Array, state: Array) -> bytes:
        """Keeps only the states that the learner cannot compute."""
        kept = state[_has_state(steps)]
        return len(kept).to_bytes(8, "little") + kept.tobytes() + self.steps.pack(steps)

    def unpack(self, blocks: Sequence[bytes]) -> Array:
        rows = np.zeros(len(blocks), self.transition)
        for index, block in enumerate(blocks):
            count = int.from_bytes(block[:8], "little")
            kept = np.frombuffer(block, "<f4", count * self.state_size, 8)
            steps = rows["steps"][index] = self.steps.unpack([block[8 + kept.nbytes :]])
            rows["state"][index, _has_state(steps)] = kept.reshape(count, self.state_size)
        return rows

    def minibatches(self, rows: Array) -> Sequences:
        steps = rows["steps"]
        before, after = (
            {f.name: aligned_copy(steps[key][:, :, :, side]) for key, f in self.leaves.items()}
            for side in (0, 1)
        )
        names = ("choice", "reward", "discount", "first", "restart")
        return Sequences(
            observation=before,
            next_observation=after,
            weight=np.ones((*rows.shape, self.block_length), np.float32),
            state=aligned_copy(rows["state"]),
            **{name: steps[name].copy() for name in names},
        )


class SequenceDataset(ReplayDataset):
    """Delivers `Sequences`."""

    _format: SequenceFormat

    def _block_shape(self) -> list[float]:
        return [*super()._block_shape(), self._format.burn_in]


def _has_state(steps: Array) -> Array:
    is_needed = steps["restart"].copy()
    is_needed[0] = True
    return np.asarray(is_needed & ~steps["first"])


class _Stream(NamedTuple):
    """The steps of one column of the unrolls that a sequence still needs."""

    steps: Array
    state: Array
    errors: Array


class _SequenceCutter:
    """Lays each column's steps end to end. Nothing is padded, so the limiter's ratio is exact."""

    def __init__(self, form: SequenceFormat, gamma: float) -> None:
        self._format, self._gamma = form, gamma
        # A column's first sequence has no past to burn in on.
        blank = np.zeros(form.burn_in, form.steps.transition)
        blank["first"] = blank["restart"] = True
        state = np.zeros((form.burn_in, form.state_size), np.float32)
        self._no_past = _Stream(blank, state, np.zeros(form.burn_in))
        self._streams: dict[int, _Stream] = {}
        self._awaited_state: dict[int, Array] = {}
        self._last_env: dict[int, int] = {}

    def __call__(self, unroll: Unroll, errors: Array | None) -> Cut:
        form, length = self._format, self._format.block_length
        errors = np.zeros(unroll.reward.shape) if errors is None else errors
        steps = form.steps.transitions(unroll, self._gamma, 1)
        columns = np.split(steps, np.cumsum(unroll.valid.sum(0))[:-1])
        blocks, block_errors = [], []
        for column, own in enumerate(columns):
            stream = self._continued(column, own, unroll, errors)
            full = (len(stream.steps) - form.burn_in) // length * length
            for start in range(0, full, length):
                part = slice(start, start + form.burn_in + length)
                blocks.append(form.pack_sequence(stream.steps[part], stream.state[part]))
            block_errors.append(stream.errors[form.burn_in :][:full])
            self._streams[column] = _Stream(*(each[full:].copy() for each in stream))
        return Cut(blocks, np.concatenate(block_errors).reshape(-1, length))

    def _continued(self, column: int, steps: Array, unroll: Unroll, errors: Array) -> _Stream:
        earlier, valid = self._streams.get(column, self._no_past), unroll.valid[:, column]
        if not len(steps):
            return earlier
        first, state, awaited = (
            unroll.extras[n][valid, column] for n in (FIRST, STATE, NEXT_STATE)
        )
        awaited[(unroll.terminated | unroll.truncated)[valid, column]] = np.nan
        before = self._awaited_state.get(column, np.full_like(state[0], np.nan))
        follows = (state == np.vstack([before, awaited[:-1]])).all(1)
        self._awaited_state[column] = awaited[-1]
        if unroll.env is not None:  # Two environments that start alike may have equal states.
            envs = unroll.env[valid, column]
            follows[0] &= self._last_env.get(column) == envs[0]
            self._last_env[column] = envs[-1]
        steps["first"], steps["restart"] = first, first | ~follows
        fresh = (steps, state, errors[valid, column])
        pairs = zip(earlier, fresh, strict=True)
        return _Stream(*(np.concatenate(pair, dtype=pair[1].dtype) for pair in pairs))
