"""Collects the steps of one seat, while frozen policies play the others."""

import functools
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from distributed.algorithms.actor import Actor
from distributed.algorithms.inference.runners import Act, InferenceRunner
from distributed.algorithms.multi_agent_unroller import MultiAgentUnroller
from distributed.envs.actions import random_action
from distributed.envs.batch import EnvBatch, Game
from distributed.envs.episode_results import seat_episode
from distributed.envs.spec import ACTION_MASK, Array
from distributed.reporting.monitor import Episode
from distributed.run.settings import SelfPlay
from distributed.transport.weights import Weights

# Who plays an environment's other seats. 0 and 1 are members of the pool.
_LATEST, _RANDOM = 2, 3


class SelfPlayUnroller(MultiAgentUnroller):
    """A game keeps its opponent to the end.

    Two members of the pool are loaded at a time. New games meet the newer, and the older is
    replaced once its last game has ended.
    """

    def __init__(
        self,
        batches: Sequence[EnvBatch],
        *shared: Any,
        settings: SelfPlay,
        make_actor: Callable[[], Actor],
    ) -> None:
        super().__init__(batches, *shared)
        actors = [make_actor(), make_actor()]
        self._settings, self._noise = settings, actors[0].head.noise
        self._members = [InferenceRunner(actor) for actor in actors]
        self._players: list[Callable[[int], Act]] = [
            *(functools.cache(member.for_batch) for member in self._members),
            self._act_for,
        ]
        self._opponent = np.full(self._width, _LATEST)
        self._newest = 0
        self._has_weights = False

    def follow(self, weights: Weights) -> None:
        assert weights.opponent is not None
        if not self._has_weights:  # The first games were dealt before any weights had come.
            self._members[self._newest].load(weights.opponent)
        elif not (self._opponent == 1 - self._newest).any():
            self._newest = 1 - self._newest
            self._members[self._newest].load(weights.opponent)
        self._has_weights = True

    def _start_game(self, env: int) -> None:
        draw, settings = self._random.random(), self._settings
        is_pool = draw >= settings.latest_share + settings.random_share
        other = _LATEST if draw < settings.latest_share else _RANDOM
        self._opponent[env] = self._newest if is_pool else other
        first = env * self._seats
        self._is_trained[first : first + self._seats] = False
        self._is_trained[first + self._random.integers(self._seats)] = True

    def _act_for_others(self, is_acting: Array) -> None:
        start = time.perf_counter()
        others = np.flatnonzero(is_acting & ~self._is_trained)
        opponents = self._opponent[others // self._seats]
        for opponent in sorted(set(opponents.tolist())):
            slots = others[opponents == opponent]
            if opponent == _RANDOM:
                self._act_at_random(slots)
                continue
            memory = self._state[slots], self._first[slots]
            noise = self._noise.draw(self._random, len(slots))
            step = self._players[opponent](len(slots))(self._observation_of(slots), *memory, noise)
            self._actions[slots] = step.action
            if self._has_state:
                self._state[slots], self._first[slots] = step.state, False
        self._inference_s += time.perf_counter() - start

    def _act_at_random(self, slots: Array) -> None:
        for slot in slots.tolist():
            mask = self._seen[ACTION_MASK][slot] if self._spec.masked else None
            self._actions[slot] = random_action(self._spec.action, mask, self._random)

    def _episode_of(self, game: Game, env: int) -> Episode:
        seat = int(self._is_trained[env * self._seats :].argmax())
        return seat_episode(game, self._spec.agents, seat)
