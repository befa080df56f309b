"""Made-up unrolls, with every mix of endings and of steps that are no transitions."""

import numpy as np
from hypothesis import strategies as st

from distributed.algorithms.unroll import Unroll
from distributed.envs.spec import EnvSpec, Field

BOX_ACTION = Field("action", "box", (1,), "float32", (-1,), (1,))
NUMBERED = EnvSpec((Field("observation", "box", (1,), "float32", (0,), (1e6,)),), BOX_ACTION)


def unroll_of(length, width, seed=0, endings=0.0, invalid=0.0):
    """Each observation is the number of its row in the table. The last two are probabilities."""
    random, shape = np.random.default_rng(seed), (length, width)
    valid = random.random(shape) >= invalid
    ended, truly = valid & (random.random(shape) < endings), random.random(shape) < 0.5
    rows = (length + 1) * width + (ended & ~truly).sum()
    return Unroll(
        observation={"observation": np.arange(rows, dtype=np.float32)[:, None]},
        choice=random.uniform(-1, 1, (*shape, 1)).astype(np.float32),
        log_prob=np.zeros(shape, np.float32),
        reward=random.normal(size=shape).astype(np.float32) * valid,
        terminated=ended & truly,
        truncated=ended & ~truly,
        valid=valid,
    )


def row_after(unroll, t, env):
    """The row of what followed a step, worked out from the documented layout."""
    length, width = unroll.reward.shape
    if not unroll.truncated[t, env]:
        return (t + 1) * width + env
    return (length + 1) * width + unroll.truncated.flat[: t * width + env].sum()


def unrolls(length=st.integers(1, 20), width=st.integers(1, 3)):  # noqa: B008
    chances = st.sampled_from([0.0, 0.1, 0.5, 1.0])
    return st.builds(unroll_of, length, width, st.integers(0, 2**32), chances, chances)
