"""The unrolls of one on-policy update, side by side, and their advantages."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from distributed.experience.arrays import empty_aligned
from distributed.experience.unroll import PER_STEP, Unroll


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
        """Lays unrolls of one length side by side."""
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
        rows = [
            (u.before + start, u.after + start) for u, start in zip(unrolls, starts, strict=False)
        ]
        before, after = np.concatenate(rows, axis + 1)
        return cls(
            {name: _joined(parts) for name, parts in tables.items()},
            before,
            after,
            **{n: np.concatenate([getattr(u, n) for u in unrolls], axis) for n in PER_STEP},
            extras={n: np.concatenate([u.extras[n] for u in unrolls], axis) for n in first.extras},
        )


def _joined(parts: list[Any]) -> Any:
    """Concatenates tables. What has been prefetched stays on its device."""
    if tf.is_tensor(parts[0]):
        return tf.concat(parts, 0)
    shape = (sum(map(len, parts)), *parts[0].shape[1:])
    return np.concatenate(parts, out=empty_aligned(shape, parts[0].dtype))


class RolloutAssembler:
    """Makes one update's rollout from its unrolls, each of which must have these `extras`."""

    def __init__(self, extras: Collection[str] = ()) -> None:
        self.extras = extras

    def rollout(self, unrolls: Sequence[Unroll]) -> Rollout:
        if unrolls[0].tasks:  # They are whole episodes.
            return Rollout.end_to_end(unrolls, 1)
        return Rollout.of(unrolls)

    def save(self) -> dict[str, Any]:
        """Returns plain values to keep in a checkpoint."""
        return {}


def estimate_advantages(
    rollout: Rollout, value: tf.Tensor, next_value: tf.Tensor, gamma: float, gae_lambda: float
) -> tf.Tensor:
    """Returns generalised advantage estimates, which bootstrap through time limits.

    Args:
        rollout: The steps.
        value: [T, N], the estimate for each step's observation.
        next_value: The same for the observation that followed.
        gamma: The discount.
        gae_lambda: From 0, which trusts the estimates, to 1, which sums the rewards.
    """
    bootstrap = tf.where(rollout.terminated, 0.0, next_value)
    advantage = tf.where(rollout.valid, rollout.reward + gamma * bootstrap - value, 0.0)
    goes_on = rollout.valid & ~(rollout.terminated | rollout.truncated)
    decay = gamma * gae_lambda * tf.cast(goes_on, tf.float32)

    def double(span: Any, advantage: tf.Tensor, decay: tf.Tensor) -> tuple[Any, ...]:
        return 2 * span, advantage + decay * _later(advantage, span), decay * _later(decay, span)

    # Each round doubles the steps summed, so there are log T rounds, and no loop if T is known.
    rounds = (1, advantage, decay)
    if advantage.shape[0] is None:
        length = tf.shape(advantage)[0]
        return tf.while_loop(lambda span, *_: span < length, double, rounds)[1]
    while rounds[0] < advantage.shape[0]:
        rounds = double(*rounds)
    return rounds[1]


def _later(values: tf.Tensor, steps: int) -> tf.Tensor:
    return tf.ensure_shape(tf.pad(values[steps:], [[0, steps], [0, 0]]), values.shape)
