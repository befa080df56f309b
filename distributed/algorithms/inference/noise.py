"""The random numbers that a policy samples with. With zeros instead, it acts greedily."""

from typing import Literal, NamedTuple

import numpy as np

from distributed.envs.spec import Array


class Noise(NamedTuple):
    kind: Literal["normal", "gumbel"]
    size: int

    def draw(self, random: np.random.Generator, *batch_shape: int) -> Array:
        shape = (*batch_shape, self.size)
        if self.kind == "normal":
            return random.standard_normal(shape, np.float32)
        values = random.standard_exponential(shape, np.float32)
        values += np.float32(1e-20)
        gumbel: Array = np.negative(np.log(values, out=values), out=values)
        return gumbel
