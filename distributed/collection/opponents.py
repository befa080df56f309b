"""Who plays the seats of a collector's games that are not trained."""

import functools
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from distributed.collection.inference import Act, ActorStep, Runner
from distributed.config.settings.shared import POLICY, SelfPlay
from distributed.envs.spec.actions import legal_choices, random_action
from distributed.envs.spec.fields import Array, EnvSpec, Observation
from distributed.transport.items import Weights

# Who plays an environment's other seats. 0 and 1 are members of the pool.
_LATEST, _RANDOM = 2, 3


def opponent_name(policy: str) -> str:
    """Returns the name under which a member of this policy's pool is published."""
    return f"{policy}/opponent"


def member_name(policy: str) -> str:
    """Returns the name of an array that holds the step at which that member joined."""
    return f"{policy}/member"


class SelfPlayOpponents:
    """Plays the seats of one policy in the games that do not train them.

    A game keeps its opponent to the end. Two members of the pool are loaded at a time. New games
    meet the newer, and the older is replaced once its last game has ended.

    Args:
        settings: How often each kind of opponent plays.
        spec: The game's spaces.
        envs: How many games run at once.
        latest: Gives the trained policy for a batch size.
        members: Two runners of that policy's network.
        policy: Its name.
    """

    def __init__(
        self,
        settings: SelfPlay,
        spec: EnvSpec,
        envs: int,
        latest: Callable[[int], Act],
        members: Sequence[Runner],
        policy: str = POLICY,
    ) -> None:
        self._policy = policy
        self._joined_at = [0, 0]
        self._settings = settings
        self._spec = spec
        self._members = members
        self._policies = [functools.cache(x) for x in (*(m.for_batch for m in members), latest)]
        self._opponent = np.full(envs, _LATEST)
        self._newest = 0
        self._has_weights = False

    def follow(self, weights: Weights) -> None:
        """Loads the published member, if no game needs the one that it would replace."""
        # The first games were dealt before any weights had come.
        if self._has_weights:
            if (self._opponent == 1 - self._newest).any():
                return
            self._newest = 1 - self._newest
        self._members[self._newest].load(weights.vectors[opponent_name(self._policy)])
        self._joined_at[self._newest] = int(weights.vectors[member_name(self._policy)][0])
        self._has_weights = True

    def deal(self, env: int, draw: float) -> None:
        """Chooses the opponent of a new game, given a uniform number from 0 to 1."""
        if draw < self._settings.latest_share:
            self._opponent[env] = _LATEST
        elif draw < self._settings.latest_share + self._settings.random_share:
            self._opponent[env] = _RANDOM
        else:
            self._opponent[env] = self._newest

    def is_latest(self, env: int) -> bool:
        return bool(self._opponent[env] == _LATEST)

    def member_in(self, env: int) -> int | None:
        """Returns the step at which this game's opponent joined the pool, if it is a member."""
        opponent = int(self._opponent[env])
        return None if opponent in (_LATEST, _RANDOM) else self._joined_at[opponent]

    def players(self, envs: Array, random: np.random.Generator) -> Iterator[tuple[Array, Act]]:
        """Yields each opponent that plays in `envs`, after the places in `envs` where it does."""
        opponents = self._opponent[envs]
        for opponent in sorted(set(opponents.tolist())):
            places = np.flatnonzero(opponents == opponent)
            if opponent == _RANDOM:
                yield places, functools.partial(self._act_at_random, random)
            else:
                yield places, self._policies[opponent](len(places))

    def _act_at_random(
        self, random: np.random.Generator, observation: Observation, state: Array, *_: Array
    ) -> ActorStep:
        masks = [legal_choices(self._spec, observation, row) for row in range(len(state))]
        actions = [random_action(self._spec.action, mask, random) for mask in masks]
        return ActorStep(np.stack(actions), (), (), state, {})
