"""The unrolls of one on-policy update, side by side."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from distributed.algorithms.shared_arrays import empty_aligned
from distributed.algorithms.unroll import PER_STEP, Unroll


class Rollout(NamedTuple):
    """T steps of N environments. Per-step arrays start with [T, N], and are as in `Unroll`.

    Attributes:
        observation: A table of observations, whose length varies from one update to the next.
        before: Per step, the row of its observation.
        after: Per step, the row of what followed: after a time limit, the true last observation.
    """

    observation: dict[str, Any]
    before: Any
    after: Any
    choice: Any
    log_prob: Any
    reward: Any
    terminated: Any
    truncated: Any
    valid: Any
    extras: dict[str, Any]

    @classmethod
    def of(cls, unrolls: Sequence[Unroll]) -> "Rollout":
        return cls._of(unrolls, 1)

    @classmethod
    def end_to_end(cls, unrolls: Sequence[Unroll], multiple: int) -> "Rollout":
        """Joins columns of whole episodes into one, and pads it with steps that are not valid."""
        rollout = cls._of(unrolls, 0)
        missing = -len(rollout.valid) % multiple

        def padded(values: Any) -> Any:
            return np.pad(values, [(0, missing)] + [(0, 0)] * (values.ndim - 1))

        per_step = tf.nest.map_structure(padded, rollout._replace(observation={}))
        return cls(rollout.observation, *per_step[1:])

    @classmethod
    def _of(cls, unrolls: Sequence[Unroll], axis: int) -> "Rollout":
        first = unrolls[0]
        tables = {name: [u.observation[name] for u in unrolls] for name in first.observation}
        starts = np.cumsum([0, *map(len, next(iter(tables.values())))], dtype=np.int32)
        rows = [np.add(u.rows(), start) for u, start in zip(unrolls, starts, strict=False)]
        before, after = np.concatenate(rows, axis + 1)
        return cls(
            {name: _joined(parts) for name, parts in tables.items()},
            before,
            after,
            **{n: np.concatenate([getattr(u, n) for u in unrolls], axis) for n in PER_STEP},
            extras={n: np.concatenate([u.extras[n] for u in unrolls], axis) for n in first.extras},
        )


def _joined(parts: list[Any]) -> Any:
    """What has been prefetched stays on its device."""
    if tf.is_tensor(parts[0]):
        return tf.concat(parts, 0)
    shape = (sum(map(len, parts)), *parts[0].shape[1:])
    return np.concatenate(parts, out=empty_aligned(shape, parts[0].dtype))
