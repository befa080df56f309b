"""One episode under way, with its own seed and state, so that a score repeats exactly."""

import copy
import math
import statistics
from collections.abc import Sequence

import numpy as np

from distributed.collection.exported import BatchPolicy
from distributed.collection.players import Match
from distributed.config.errors import NonFiniteError
from distributed.config.settings.shared import Evaluation
from distributed.envs.batches.batch import Game, Step
from distributed.envs.spec.fields import ACTING, Array, EnvSpec, Observation
from distributed.experience.episodes import episode_of, seat_episode, team_episode
from distributed.reporting.records.monitor import Episode
from distributed.roles.collector.seeding import seed_global_generators

Players = BatchPolicy | Match
_SELECTION_OFFSET = 10_000_000
_RECORDING_OFFSET = 20_000_000
_SEED_RANGE = 2**31


class SeededEpisode:
    """It is cut after `cap` steps, and starts over if its worker is lost."""

    def __init__(self, policy: BatchPolicy, seed: int, cap: int) -> None:
        self._policy, self.seed, self._cap = policy, seed, cap
        self.start()

    def start(self) -> None:
        self._policy.seed(self.seed)
        self._policy.reset()
        seed_global_generators(self.seed)
        self._total, self._length = 0.0, 0

    def seen(self, observation: Observation) -> Observation:
        """Returns what a policy is given of the batch's observation."""
        return {field.name: observation[field.name] for field in self._policy.spec.inputs}

    def act(self, observation: Observation) -> Array:
        return self._policy.act(observation)

    def add(self, step: Step) -> Episode | None:
        """Returns the episode once it has ended or is cut."""
        self._count(float(step.reward[0]))
        for ending in step.endings:
            return episode_of(ending, self._total, self._length)
        return Episode(self._total, self._length, {}) if self._length >= self._cap else None

    def _count(self, reward: float) -> None:
        self._total, self._length = self._total + reward, self._length + 1
        if not math.isfinite(self._total):
            raise NonFiniteError(
                f"The reward at step {self._length} of the episode seeded {self.seed} was not "
                "finite."
            )


class _SeededGame(SeededEpisode):
    """In a `Match`, the policy takes the seats in turn as the seed counts up."""

    def __init__(self, players: Players, spec: EnvSpec, seed: int, cap: int) -> None:
        self._spec, count = spec, len(spec.agents)
        self._seat = seed % count if isinstance(players, Match) else None
        policy, opponent = players if isinstance(players, Match) else (players, players)
        self._seated = [copy.copy(policy if s == self._seat else opponent) for s in range(count)]
        super().__init__(policy, seed, cap)

    def start(self) -> None:
        super().start()
        for seat, player in enumerate(self._seated):
            player.seed(self.seed * len(self._seated) + seat)
            player.reset()
        self._returns = np.zeros(len(self._seated))
        self._absent = set(range(len(self._seated)))

    def seen(self, observation: Observation) -> Observation:
        return {f.name: observation[f.name][observation[ACTING]] for f in self._policy.spec.inputs}

    def act(self, observation: Observation) -> Array:
        field = self._spec.action
        actions = np.zeros((len(self._seated), *field.shape), field.dtype)
        for seat in np.flatnonzero(observation[ACTING]).tolist():
            self._absent.discard(seat)
            player = self._seated[seat]
            own = {f.name: observation[f.name][seat : seat + 1] for f in player.spec.inputs}
            actions[seat] = player.act(own)[0]
        return actions

    def add(self, step: Step) -> Episode | None:
        self._returns += step.reward
        self._count(sum(step.games[0].returns) if step.games else float(step.reward.sum()))
        for ending in step.endings:
            self._seated[ending.env].reset()
        if not step.games and self._length < self._cap:
            return None
        cut = Game(0, self._returns.tolist(), self._length, {}, absent=sorted(self._absent))
        game = step.games[0] if step.games else cut
        if self._seat is None:
            return team_episode(game, self._spec.agents)
        return seat_episode(game, self._spec.agents, self._seat)


def seeded_episode(players: Players, spec: EnvSpec, seed: int, cap: int) -> SeededEpisode:
    """`spec` is the environment's, which may have more agents than the policy trained with.

    It acts with copies, which share the networks and get states and generators of their own.
    """
    if spec.agents or isinstance(players, Match):
        return _SeededGame(players, spec, seed, cap)
    return SeededEpisode(copy.copy(players), seed, cap)


def widest_spec(players: Players) -> EnvSpec:
    """Returns the spec whose inputs serve all the players."""
    policies = players if isinstance(players, Match) else (players,)
    return max((policy.spec for policy in policies), key=lambda spec: spec.last_reward)


def selection_seed(settings: Evaluation) -> int:
    """Returns the seed of the first episode on which choices are made."""
    return (settings.seed + _SELECTION_OFFSET) % _SEED_RANGE


def recording_seed(settings: Evaluation) -> int:
    """Returns the seed of the first episode that `play --record` plays by default."""
    return (settings.seed + _RECORDING_OFFSET) % _SEED_RANGE


def prefers_sampling(greedy: Sequence[Episode], sampled: Sequence[Episode]) -> bool:
    """Whether sampling gains more than one standard error, on episodes of the same seeds.

    The margin favours the greedy policy, which is the simpler to ship and usually the better.
    """
    gains = [ours.reward - theirs.reward for ours, theirs in zip(sampled, greedy, strict=True)]
    error = statistics.stdev(gains) / len(gains) ** 0.5 if len(gains) > 1 else 0.0
    return statistics.fmean(gains) > error
