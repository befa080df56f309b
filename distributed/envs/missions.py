"""Makes sure that MiniGrid's mission, which the policy does not see, is always the same."""

from typing import Any

from distributed.config.errors import EnvError
from distributed.config.settings.shared import Env
from distributed.envs.spaces import mission_keys


class ConstantMissions:
    """Remembers the first observation's missions.

    Attributes:
        keys: Those of the observation to watch; for most environments, none.
    """

    def __init__(self, settings: Env, observation_space: Any) -> None:
        is_tolerated = "varying_mission" in settings.tolerate
        self.keys = [] if is_tolerated else mission_keys(observation_space)
        self._first: dict[str, Any] = {}

    def check(self, observation: Any) -> None:
        """Raises `EnvError` if a mission is another than before."""
        for key in self.keys:
            mission = observation.get(key)
            first = self._first.setdefault(key, mission)
            if mission != first:
                raise EnvError(
                    f"The observation's {key!r} was {first!r} and then {mission!r}, and a policy "
                    "cannot see text. Encode it, with Env.wrappers = "
                    "['minigrid.wrappers:DictObservationSpaceWrapper']. If the task can be solved "
                    "without it, set Env.tolerate = ['varying_mission']."
                )
