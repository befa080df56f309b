"""What the built-in algorithms send for an unroll."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from distributed.envs.spec import Array, EnvSpec
from distributed.experience.blocks import BLOCKS
from distributed.experience.messages import Packer, Shipment
from distributed.experience.replay_rows import ReplayRows
from distributed.experience.returns import DISCOUNTED_RETURN, RunningReturns, returns_to_go
from distributed.experience.unroll import Unroll
from distributed.transport.items import Arrays

FIRST_PRIORITIES = "priorities"
"""Among the arrays of an unroll's message, beside the blocks to be saved."""
LEAST_PRIORITY = 1e-6
_MOST_PRIORITY = 1e12


def packer_with_returns(spec: EnvSpec, gamma: float, whole_episodes: bool) -> Packer:
    """Returns a packer that sends each unroll whole, with the extra `DISCOUNTED_RETURN`."""
    running = RunningReturns(gamma)

    def pack(unroll: Unroll) -> Shipment:
        returns = returns_to_go(unroll, gamma) if whole_episodes else running.of(unroll)
        unroll = dataclasses.replace(unroll, extras=unroll.extras | {DISCOUNTED_RETURN: returns})
        return Shipment(unroll.to_arrays(spec))

    return pack


def replay_packer(
    rows: ReplayRows, settings: Any, estimate_errors: Callable[[Unroll], Array]
) -> Packer:
    """Returns a packer that sends blocks to the replay, and a copy to a learner that saves it."""
    gives_priorities = settings.has_first_priorities and settings.priority_exponent

    def pack(unroll: Unroll) -> Shipment:
        blocks, errors = rows.blocks(unroll, estimate_errors(unroll) if gives_priorities else None)
        arrays = blocks_as_arrays(blocks) if settings.save_replay else {}
        if not gives_priorities:
            return Shipment(arrays, tuple((BLOCKS, block) for block in blocks))
        priorities = block_priorities(errors, settings.priority_max_share)
        if settings.save_replay:
            arrays[FIRST_PRIORITIES] = priorities
        pairs = zip(blocks, priorities.tolist(), strict=True)
        return Shipment(arrays, tuple((BLOCKS, *pair) for pair in pairs))

    return pack


def block_priorities(errors: Array, max_share: float) -> Array:
    """Returns a finite priority for each block, from errors with the axes [block, step]."""
    sizes = np.abs(errors, dtype=np.float64)
    mixed = max_share * sizes.max(1) + (1 - max_share) * sizes.mean(1)
    return np.asarray(np.clip(np.nan_to_num(mixed), LEAST_PRIORITY, _MOST_PRIORITY))


def blocks_as_arrays(blocks: Sequence[bytes]) -> Arrays:
    lengths = np.array([len(block) for block in blocks], np.int64)
    return {"blocks": np.frombuffer(b"".join(blocks), np.uint8), "lengths": lengths}


def blocks_from_arrays(arrays: Arrays) -> list[bytes]:
    ends = np.cumsum(arrays["lengths"])
    return [part.tobytes() for part in np.split(arrays["blocks"], ends)[:-1]]
