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
        first = unrolls[0]
        tables = {name: [u.observation[name] for u in unrolls] for name in first.observation}
        starts = np.cumsum([0, *map(len, next(iter(tables.values())))], dtype=np.int32)
        rows = [np.add(u.rows(), start) for u, start in zip(unrolls, starts, strict=False)]
        before, after = np.concatenate(rows, axis=2)
        return cls(
            {name: _joined(parts) for name, parts in tables.items()},
            before,
            after,
            **{name: np.hstack([getattr(u, name) for u in unrolls]) for name in PER_STEP},
            extras={name: np.hstack([u.extras[name] for u in unrolls]) for name in first.extras},
        )


def _joined(parts: list[Any]) -> Any:
    """What has been prefetched stays on its device."""
    if tf.is_tensor(parts[0]):
        return tf.concat(parts, 0)
    shape = (sum(map(len, parts)), *parts[0].shape[1:])
    return np.concatenate(parts, out=empty_aligned(shape, parts[0].dtype))
