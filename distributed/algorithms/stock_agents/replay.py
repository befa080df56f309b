"""A replay whose samples are windows of consecutive `Trajectory` steps."""

import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.trajectories.time_step import StepType

from distributed.algorithms.heads import ChoiceSpec
from distributed.algorithms.replay.blocks import BlockFormat
from distributed.algorithms.replay.dataset import ReplayDataset
from distributed.algorithms.rollout import Rollout
from distributed.algorithms.shared_arrays import aligned_copy
from distributed.algorithms.stock_agents.trajectories import Steps, info_name, sequences
from distributed.algorithms.unroll import Unroll
from distributed.envs.spec import Array, EnvSpec
from distributed.run.errors import SettingsError

_SCALARS = {
    "step_type": "<i4",
    "next_step_type": "<i4",
    "reward": "<f4",
    "discount": "<f4",
    "is_taken": "?",
}


class WindowFormat(BlockFormat):
    """A row is a window of the agent's `train_sequence_length` steps.

    Attributes:
        checksum: Of the layout. It starts each block, since the layout comes from the user's
            code, which may have changed since a server's blocks were written.
    """

    def __init__(self, spec: EnvSpec, block_length: int, agent: Any) -> None:
        span = self._span = agent.train_sequence_length
        choice = ChoiceSpec.of(spec.action)
        leaves = tf.nest.flatten(agent.collect_policy.info_spec)
        self._info = {info_name(index): leaf for index, leaf in enumerate(leaves)}
        columns = [
            ("choice", choice.dtype, (choice.size,)),
            *((name, dtype, ()) for name, dtype in _SCALARS.items()),
            *((n, x.dtype.as_numpy_dtype, tuple(x.shape)) for n, x in self._info.items()),
        ]
        self._lay_out(spec, block_length, [(n, kind, (span, *s)) for n, kind, s in columns], span)
        self._step = np.dtype([*columns, *((k, f.dtype, f.shape) for k, f in self.leaves.items())])
        self._unfinished: dict[int, Array] = {}
        self.checksum = zlib.crc32(str(self.transition.descr).encode())

    def transitions(self, unroll: Unroll, gamma: float, n_steps: int) -> Array:
        """Returns the windows that this unroll completes. It takes a collector's in order."""
        steps = sequences(Rollout.of([unroll]))
        table = np.zeros(steps.reward.shape, self._step)
        for name in ("choice", *_SCALARS):
            table[name] = getattr(steps, name)
        for name in self._info:
            table[name] = steps.info[name]
        for key, field in self.leaves.items():
            table[key] = unroll.observation[field.name][steps.observation]
        windows = np.concatenate([self._windows(env, row) for env, row in enumerate(table)])
        rows = np.zeros(len(windows), self.transition)
        for name in self._step.names or ():
            rows[name] = windows[name]
        return rows

    def pack(self, transitions: Array) -> bytes:
        return self._heading + super().pack(transitions)

    def unpack(self, blocks: Sequence[bytes]) -> Array:
        heading = self._heading
        if not all(block.startswith(heading) for block in blocks):
            raise SettingsError(
                "The replay server holds samples for an agent with another train_sequence_length "
                "or policy_info. Restart that server, which empties it."
            )
        return super().unpack([block[len(heading) :] for block in blocks])

    def minibatches(self, rows: Array) -> Steps:
        return Steps(
            observation={f.name: aligned_copy(rows[key]) for key, f in self.leaves.items()},
            info={name: rows[name].copy() for name in self._info},
            **{name: rows[name].copy() for name in ("choice", *_SCALARS)},
        )

    @property
    def _heading(self) -> bytes:
        return self.checksum.to_bytes(8, "little")

    def _windows(self, env: int, row: Array) -> Array:
        """Continues one environment's steps, and keeps those whose windows are not yet whole."""
        row = row[np.logical_or.accumulate(row["is_taken"])]
        # The next unroll has this observation again, with the action that was really taken.
        row = row[row["is_taken"] | (row["step_type"] == StepType.LAST)]
        earlier = self._unfinished.get(env, row[:0])
        if len(earlier) and not (len(row) and earlier["next_step_type"][-1] == row["step_type"][0]):
            earlier = row[:0]  # The rest of their episode was lost.
        row = np.concatenate([earlier, row])
        count = max(0, len(row) - self._span + 1)
        self._unfinished[env] = row[count:].copy()
        windows = row[np.arange(count)[:, None] + np.arange(self._span)]
        # Stock agents sum rewards across a boundary unless a zero discount comes before it, and
        # only some of them leave out a window that starts with one.
        is_discounted_away = np.cumprod(windows["discount"], axis=1) == 0
        is_sound = (windows["is_taken"] | is_discounted_away)[:, :-1].all(axis=1)
        kept: Array = windows[windows["is_taken"][:, 0] & is_sound]
        return kept


class WindowDataset(ReplayDataset):
    """Delivers `Steps`, with the axes [gradient step, batch, time]."""

    _format: WindowFormat

    def _block_shape(self) -> list[float]:
        return [self._settings.block_length, self._format.checksum]
