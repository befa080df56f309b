"""Who plays the seats of a collector's games that are not trained."""

import functools
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from distributed.collection.inference import Act, ActorStep, Runner
from distributed.config.settings.shared import SelfPlay
from distributed.envs.spec.actions import legal_choices, random_action
from distributed.envs.spec.fields import Array, EnvSpec, Observation
from distributed.transport.items import Weights

OPPONENT = "opponent"
"""The name under which a member of the pool is published."""
# Who plays an environment's other seats. 0 and 1 are members of the pool.
_LATEST, _RANDOM = 2, 3


class SelfPlayOpponents:
    """Trains one seat of each game, while a frozen policy or a random player takes the others.

    A game keeps its opponent to the end. Two members of the pool are loaded at a time. New games
    meet the newer, and the older is replaced once its last game has ended.

    Args:
        settings: How often each kind of opponent plays.
        spec: The game's spaces.
        envs: How many games run at once.
        latest: Gives the trained policy for a batch size.
        members: Two runners of that policy's network.
    """

    def __init__(
        self,
        settings: SelfPlay,
        spec: EnvSpec,
        envs: int,
        latest: Callable[[int], Act],
        members: Sequence[Runner],
    ) -> None:
        self._settings = settings
        self._spec = spec
        self._members = members
        self._policies = [functools.cache(x) for x in (*(m.for_batch for m in members), latest)]
        self._opponent = np.full(envs, _LATEST)
        self._newest = 0
        self._has_weights = False

    def follow(self, weights: Weights) -> None:
        """Loads the published member, if no game needs the one that it would replace."""
        if not self._has_weights:  # The first games were dealt before any weights had come.
            self._members[self._newest].load(weights.vectors[OPPONENT])
        elif not (self._opponent == 1 - self._newest).any():
            self._newest = 1 - self._newest
            self._members[self._newest].load(weights.vectors[OPPONENT])
        self._has_weights = True

    def deal(self, env: int, random: np.random.Generator) -> int:
        """Chooses the opponent of a new game, and returns the seat that is trained."""
        draw = random.random()
        if draw < self._settings.latest_share:
            self._opponent[env] = _LATEST
        elif draw < self._settings.latest_share + self._settings.random_share:
            self._opponent[env] = _RANDOM
        else:
            self._opponent[env] = self._newest
        return int(random.integers(len(self._spec.agents)))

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
