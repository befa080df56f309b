"""Turns a collector's unrolls into replay rows, and sampled rows into an agent's minibatches."""

import abc
import zlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from distributed.envs.spec.fields import Array, EnvSpec
from distributed.experience.arrays import joined
from distributed.experience.blocks import HEADING_BYTES, BlockFormat
from distributed.experience.rewards import n_step_returns
from distributed.experience.tf_agents_layout import (
    LAST_STEP,
    TrajectorySteps,
    as_trajectories,
    info_name,
)
from distributed.experience.unroll import FIRST, STATE, ChoiceSpec, Unroll

NEXT_STATE = "next_state"
"""An extra of the unroll. A step follows another only if it was given this state."""
_TRAJECTORY_SCALARS = {
    "step_type": "<i4",
    "next_step_type": "<i4",
    "reward": "<f4",
    "discount": "<f4",
    "is_taken": "?",
}


class Transitions(NamedTuple):
    """Minibatches for one call, with the axes [gradient step, batch], or one of them.

    Attributes:
        observation: By field, with any action mask and what only critics see.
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


class Sequences(NamedTuple):
    """Minibatches for a policy with memory, with the axes [gradient step, sequence, time].

    Time starts with the burn-in. A sequence may hold parts of several episodes.

    Attributes:
        steps: Transitions of one step each. Their `weight` leaves out the burn-in.
        first: The step starts an episode.
        restart: It does not follow the step before it.
        state: What the policy was given, at a sequence's start and where `restart`; else zeros.
    """

    steps: Transitions
    first: Any
    restart: Any
    state: Any


class ReplayRows(abc.ABC):
    """What an algorithm keeps in the replay. A collector's instance takes its unrolls in order.

    Attributes:
        format: Of the blocks.
        signature: The numbers that a saved replay must have been made with.
        sample: The NumPy type of what is shuffled and put in a minibatch: a row, or a whole block.
        burn_in: The rows at a block's start that repeat the end of the block before.
    """

    burn_in = 0

    def __init__(self, format: BlockFormat, signature: list[float]) -> None:
        self.format = format
        self.signature = signature
        self.sample = format.row
        self._unfinished: dict[int, tuple[Array, Array]] = {}

    def blocks(self, unroll: Unroll, errors: Array | None = None) -> tuple[list[bytes], Array]:
        """Returns the blocks that this unroll completes, and their errors as [block, step].

        The limiter counts items, so every block is full and the remaining rows wait.
        """
        length = self.format.length - self.burn_in
        blocks = []
        block_errors = []
        for stream, (rows, row_errors) in enumerate(self._streams(unroll, errors)):
            earlier, earlier_errors = self._unfinished.get(stream) or self._no_past()
            rows = joined([earlier, rows])
            row_errors = np.concatenate([earlier_errors, row_errors])
            full = (len(rows) - self.burn_in) // length * length
            for start in range(0, full, length):
                blocks.append(self.format.pack(rows[start : start + self.format.length]))
            block_errors.append(row_errors[:full])
            self._unfinished[stream] = rows[full:].copy(), row_errors[full:]
        return blocks, np.concatenate(block_errors).reshape(-1, length)

    def samples(self, blocks: Sequence[bytes]) -> Array:
        return self.format.unpack(blocks).view(self.sample)

    @abc.abstractmethod
    def rows(self, unroll: Unroll) -> Array:
        """Returns the unroll's rows, a column after another so that blocks share frames."""

    @abc.abstractmethod
    def minibatches(self, samples: Array, weights: Array) -> Any:
        """Returns what the agent takes. Both arguments start with [gradient step, batch]."""

    def _streams(self, unroll: Unroll, errors: Array | None) -> list[tuple[Array, Array]]:
        """Returns the rows and their errors, in as many parts as must not share a block."""
        rows = self.rows(unroll)
        return [(rows, np.zeros(len(rows)) if errors is None else errors.T[unroll.valid.T])]

    def _no_past(self) -> tuple[Array, Array]:
        rows = np.zeros(self.burn_in, self.format.row)
        if self.burn_in:
            rows["first"] = rows["restart"] = True
        return rows, np.zeros(0)


class TransitionRows(ReplayRows):
    """A row is an n-step transition. Its minibatches are `Transitions`."""

    def __init__(
        self,
        spec: EnvSpec,
        choice: ChoiceSpec,
        length: int,
        gamma: float,
        n_steps: int,
        more_columns: Sequence[Any] = (),
    ) -> None:
        format = BlockFormat(spec, length, 2, [*_transition_columns(choice), *more_columns])
        super().__init__(format, [length, n_steps, gamma])
        self._gamma = gamma
        self._n_steps = n_steps

    def rows(self, unroll: Unroll) -> Array:
        return _transition_rows(self.format, unroll, self._gamma, self._n_steps)

    def minibatches(self, samples: Array, weights: Array) -> Transitions:
        return _transitions(self.format, samples, weights)


class SequenceRows(ReplayRows):
    """A row is one step, and a block is sampled whole. Its minibatches are `Sequences`.

    Each column's steps are laid end to end. Nothing is padded, so the limiter's ratio is exact.
    The learner sums the returns.
    """

    def __init__(self, spec: EnvSpec, choice: ChoiceSpec, state_size: int, settings: Any) -> None:
        self.burn_in = settings.burn_in
        length = self.burn_in + settings.block_length
        columns = [*_transition_columns(choice), ("first", "?", ()), ("restart", "?", ())]
        signature = [settings.block_length, settings.n_step_returns, settings.gamma, self.burn_in]
        super().__init__(BlockFormat(spec, length, 2, columns, state_size), signature)
        self.sample = np.dtype((np.void, length * self.format.row.itemsize))
        self._gamma = settings.gamma
        self._last_step: dict[int, tuple[int, Array]] = {}
        """By column, the environment of its last step and the state that this left."""

    def rows(self, unroll: Unroll) -> Array:
        rows = _transition_rows(self.format, unroll, self._gamma, 1)
        rows[STATE] = unroll.extras[STATE].swapaxes(0, 1)[unroll.valid.T]
        rows["first"] = unroll.extras[FIRST].T[unroll.valid.T]
        follows = [self._follows(unroll, column) for column in range(unroll.valid.shape[1])]
        rows["restart"] = rows["first"] | ~np.concatenate(follows)
        return rows

    def minibatches(self, samples: Array, weights: Array) -> Sequences:
        rows = samples[..., None].view(self.format.row)
        steps = _transitions(self.format, rows, weights.reshape(*samples.shape, -1))
        return Sequences(steps, rows["first"].copy(), rows["restart"].copy(), rows[STATE].copy())

    def _streams(self, unroll: Unroll, errors: Array | None) -> list[tuple[Array, Array]]:
        ((rows, row_errors),) = super()._streams(unroll, errors)
        starts = np.cumsum(unroll.valid.sum(0))[:-1]
        return list(zip(np.split(rows, starts), np.split(row_errors, starts), strict=True))

    def _follows(self, unroll: Unroll, column: int) -> Array:
        """Returns whether each valid step of a column goes on from the one before."""
        valid = unroll.valid[:, column]
        if not valid.any():
            return valid[:0]
        given = unroll.extras[STATE][valid, column]
        left = unroll.extras[NEXT_STATE][valid, column]
        left[unroll.ended[valid, column]] = np.nan
        # Two environments that start alike may have equal states.
        envs = [column] if unroll.env is None else unroll.env[valid, column]
        last_env, last_left = self._last_step.get(column, (-1, left[0]))
        follows: Array = (given == np.vstack([last_left, left[:-1]])).all(1)
        follows[0] &= envs[0] == last_env
        self._last_step[column] = envs[-1], left[-1]
        return follows


class TrajectoryRows(ReplayRows):
    """A row is a window of consecutive TF-Agents steps. Its minibatches are `TrajectorySteps`.

    Args:
        spec: The spaces.
        length: The rows in a block.
        window: The agent's `train_sequence_length`.
        info: The NumPy type and the shape of each leaf of its policy_info.
    """

    def __init__(self, spec: EnvSpec, length: int, window: int, info: Sequence[Any]) -> None:
        choice = ChoiceSpec.of(spec.action)
        self._info = [info_name(index) for index in range(len(info))]
        step: list[Any] = [
            ("choice", choice.dtype, (choice.size,)),
            *((name, dtype, ()) for name, dtype in _TRAJECTORY_SCALARS.items()),
            *((name, *leaf) for name, leaf in zip(self._info, info, strict=True)),
        ]
        columns = [(name, dtype, (window, *shape)) for name, dtype, shape in step]
        format = BlockFormat(spec, length, window, columns)
        # The layout comes from the user's code, which may change while a server keeps its blocks.
        checksum = zlib.crc32(str(format.row.descr).encode())
        format.heading = checksum.to_bytes(HEADING_BYTES, "little")
        super().__init__(format, [length, checksum])
        self._window = window
        self._step = np.dtype([*step, *((k, f.dtype, f.shape) for k, f in format.leaves.items())])
        self._latest_steps: dict[int, Array] = {}

    def rows(self, unroll: Unroll) -> Array:
        trajectories = as_trajectories(unroll)
        steps = np.zeros(trajectories.reward.shape, self._step)
        for name in ("choice", *_TRAJECTORY_SCALARS):
            steps[name] = getattr(trajectories, name)
        for name in self._info:
            steps[name] = trajectories.info[name]
        for key, field in self.format.leaves.items():
            steps[key] = unroll.observation[field.name][trajectories.observation]
        windows = np.concatenate([self._windows(env, own) for env, own in enumerate(steps)])
        rows = np.zeros(len(windows), self.format.row)
        for name in self._step.names or ():
            rows[name] = windows[name]
        return rows

    def minibatches(self, samples: Array, weights: Array) -> TrajectorySteps:
        return TrajectorySteps(
            observation=self.format.observations(samples, slice(None)),
            info={name: samples[name].copy() for name in self._info},
            **{name: samples[name].copy() for name in ("choice", *_TRAJECTORY_SCALARS)},
        )

    def _windows(self, env: int, steps: Array) -> Array:
        """Continues one environment's steps, and keeps those whose windows are not yet whole."""
        steps = steps[np.logical_or.accumulate(steps["is_taken"])]
        # The next unroll has this observation again, with the action that was really taken.
        steps = steps[steps["is_taken"] | (steps["step_type"] == LAST_STEP)]
        earlier = self._latest_steps.get(env, steps[:0])
        if np.array_equal(earlier["next_step_type"][-1:], steps["step_type"][:1]):
            steps = np.concatenate([earlier, steps])  # Otherwise the rest of their episode is lost.
        count = max(0, len(steps) - self._window + 1)
        self._latest_steps[env] = steps[count:].copy()
        windows = steps[np.arange(count)[:, None] + np.arange(self._window)]
        # Stock agents sum rewards across a boundary unless a zero discount comes before it, and
        # only some of them leave out a window that starts with one.
        is_discounted_away = np.cumprod(windows["discount"], axis=1) == 0
        is_sound = (windows["is_taken"] | is_discounted_away)[:, :-1].all(axis=1)
        return np.asarray(windows[windows["is_taken"][:, 0] & is_sound])


def _transition_columns(choice: ChoiceSpec) -> list[Any]:
    return [("choice", choice.dtype, (choice.size,)), ("reward", "<f4"), ("discount", "<f4")]


def _transition_rows(format: BlockFormat, unroll: Unroll, gamma: float, n_steps: int) -> Array:
    reward, discount, last = n_step_returns(unroll, gamma, n_steps)
    env, step = np.nonzero(unroll.valid.T)
    rows = np.zeros(len(step), format.row)
    rows["choice"] = unroll.choice[step, env]
    rows["reward"] = reward[step, env]
    rows["discount"] = discount[step, env]
    places = np.stack([unroll.before[step, env], unroll.after[last[step, env], env]], axis=1)
    for key, field in format.leaves.items():
        rows[key] = unroll.observation[field.name][places]
    return rows


def _transitions(format: BlockFormat, rows: Array, weights: Array) -> Transitions:
    before, after = (format.observations(rows, place) for place in (0, 1))
    choice, reward, discount = (rows[key].copy() for key in ("choice", "reward", "discount"))
    return Transitions(before, choice, reward, discount, after, weights)
