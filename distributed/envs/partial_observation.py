"""Makes a standard task one that needs memory."""

from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np


class HideElements(gymnasium.ObservationWrapper[Any, Any, Any]):
    """Removes the elements at `indices` from a flat Box observation, such as its velocities."""

    def __init__(self, env: gymnasium.Env[Any, Any], indices: Sequence[int]) -> None:
        super().__init__(env)
        space = env.observation_space
        if not isinstance(space, gymnasium.spaces.Box) or len(space.shape) != 1:
            raise ValueError(f"HideElements needs a Box observation with one axis, not {space}.")
        self._shown = np.delete(np.arange(space.shape[0]), list(indices))
        low, high = space.low[self._shown], space.high[self._shown]
        self.observation_space = gymnasium.spaces.Box(low, high, dtype=space.dtype.type)

    def observation(self, observation: Any) -> Any:
        return observation[self._shown]
