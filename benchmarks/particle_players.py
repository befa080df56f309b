"""Scripts for mpe2's simple_tag, and the measures of its tasks. They need no TensorFlow."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

Player = Callable[[Any, str], Any]
"""Takes an agent's observation and its name."""

# By action, less the first, which stands still.
_DIRECTIONS = np.array([[-1, 0], [1, 0], [0, -1], [0, 1]])
_OTHERS = slice(8, 14)


def chase(observation: Any, _: Any = None) -> int:
    """Goes straight for the prey, which is the last of the others."""
    return _towards(observation[_OTHERS].reshape(-1, 2)[-1])


def flee(observation: Any, _: Any = None) -> int:
    """Goes straight away from the nearest hunter."""
    hunters = observation[_OTHERS].reshape(-1, 2)
    return _towards(-hunters[np.linalg.norm(hunters, axis=1).argmin()])


def tag_returns(hunter: Player, prey: Player, seeds: range) -> dict[str, float]:
    """Returns the mean return of a hunter, and that of the prey."""
    from mpe2 import simple_tag_v4

    env = simple_tag_v4.parallel_env()
    players = {agent: prey if agent == "agent_0" else hunter for agent in env.possible_agents}
    games = [_played(env, players, seed) for seed in seeds]
    return {
        side: float(np.mean([game[agent] for game in games]))
        for side, agent in (("hunter", "adversary_0"), ("prey", "agent_0"))
    }


def share_at_right_landmark(player: Player, seeds: range) -> float:
    """Returns how often simple_speaker_listener's listener ends nearest to the named landmark."""
    from mpe2 import simple_speaker_listener_v4

    env = simple_speaker_listener_v4.parallel_env()
    right = 0
    for seed in seeds:
        _played(env, dict.fromkeys(env.possible_agents, player), seed)
        world = env.unwrapped.world
        speaker, listener = world.agents
        distances = [np.linalg.norm(x.state.p_pos - listener.state.p_pos) for x in world.landmarks]
        right += world.landmarks[np.argmin(distances)] is speaker.goal_b
    return right / len(seeds)


def _played(env: Any, players: Mapping[str, Player], seed: int) -> dict[str, float]:
    seen, _ = env.reset(seed=seed)
    returns = dict.fromkeys(env.agents, 0.0)
    while env.agents:
        seen, rewards, *_ = env.step({name: players[name](seen[name], name) for name in env.agents})
        for name, reward in rewards.items():
            returns[name] += reward
    return returns


def _towards(offset: Any) -> int:
    return 1 + int((_DIRECTIONS @ offset).argmax())
