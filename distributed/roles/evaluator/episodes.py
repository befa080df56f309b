"""Plays episodes, each with its own seed and state, in one environment or side by side."""

import copy
import dataclasses
import math
import statistics
import time
from collections.abc import Callable, Sequence

import numpy as np

from distributed.collection.exported import BatchPolicy
from distributed.collection.players import Lineup, Match
from distributed.config.errors import NonFiniteError
from distributed.config.settings.config import Config
from distributed.config.settings.shared import Evaluation
from distributed.envs.batches.batch import EnvBatch, Game, Step
from distributed.envs.batches.multiplexer import FirstReady
from distributed.envs.batches.setup import EpisodeSetup
from distributed.envs.batches.wrappers import for_policy
from distributed.envs.opening import GuardedEnvs
from distributed.envs.spec.fields import ACTING, SEAT, Array, EnvSpec, Observation
from distributed.envs.spec.seats import SeatView
from distributed.experience.episodes import (
    episode_of,
    metric_of,
    seat_episode,
    sides_episode,
    team_episode,
)
from distributed.process.deadlines import Watchdog
from distributed.reporting.records.counters import Timers
from distributed.reporting.records.monitor import Episode
from distributed.roles.collector.seeding import seed_global_generators

Players = BatchPolicy | Match | Lineup
_SELECTION_OFFSET = 10_000_000
_RECORDING_OFFSET = 20_000_000
_SEED_RANGE = 2**31
_USUAL_CAP = 27_000
_LONGEST_TIME_LIMIT = 1_000_000


class SeededEpisode:
    """One episode under way. It is cut after `cap` steps, and starts over if it is lost."""

    def __init__(self, policy: BatchPolicy, seed: int, cap: int) -> None:
        self._policy, self.seed, self._cap = policy, seed, cap
        self.start()

    def start(self) -> None:
        self._policy.seed(self.seed)
        self._policy.reset()
        seed_global_generators(self.seed)
        self._total = 0.0
        self._length = 0

    def seen(self, observation: Observation) -> Observation:
        """Returns what a policy is given of the batch's observation."""
        return {field.name: observation[field.name] for field in self._policy.spec.inputs}

    def act(self, observation: Observation) -> Array:
        return self._policy.act(observation)

    def add(self, step: Step) -> Episode | None:
        """Returns the episode once it has ended or is cut."""
        self._count(float(step.reward[0]))
        if step.endings:
            return episode_of(step.endings[0], self._total, self._length)
        return Episode(self._total, self._length, {}) if self._length >= self._cap else None

    def _count(self, reward: float) -> None:
        self._total = self._total + reward
        self._length = self._length + 1
        if not math.isfinite(self._total):
            raise NonFiniteError(
                f"The reward at step {self._length} of the episode seeded {self.seed} was not "
                "finite."
            )


class _SeededGame(SeededEpisode):
    """In a `Match`, the policy takes the seats in turn as the seed counts up."""

    def __init__(self, players: Players, spec: EnvSpec, seed: int, cap: int) -> None:
        self._spec = spec
        count = len(spec.agents)
        self._seat = seed % count if isinstance(players, Match) else None
        self._lineup = players if isinstance(players, Lineup) else None
        self._views = [SeatView.of(spec, seat) for seat in range(count)]
        if isinstance(players, Lineup):
            by_seat = {s: players.players[name] for name, own in players.seats.items() for s in own}
            policy = by_seat[0]
        else:
            policy, opponent = players if isinstance(players, Match) else (players, players)
            by_seat = {seat: policy if seat == self._seat else opponent for seat in range(count)}
        self._seated = [copy.copy(by_seat[seat]) for seat in range(count)]
        super().__init__(policy, seed, cap)

    def start(self) -> None:
        super().start()
        for seat, player in enumerate(self._seated):
            player.seed(self.seed * len(self._seated) + seat)
            player.reset()
        self._returns = np.zeros(len(self._seated))
        self._absent = set(range(len(self._seated)))

    def seen(self, observation: Observation) -> Observation:
        seats = np.flatnonzero(observation[ACTING])
        if self._lineup:
            return {name: values[seats] for name, values in observation.items()} | {SEAT: seats}
        return {field.name: observation[field.name][seats] for field in self._policy.spec.inputs}

    def act(self, observation: Observation) -> Array:
        field = self._spec.action
        actions = np.zeros((len(self._seated), *field.shape), field.dtype)
        for seat in np.flatnonzero(observation[ACTING]).tolist():
            self._absent.discard(seat)
            player = self._seated[seat]
            view = self._views[seat]
            seen = view.own(observation)
            own = {field.name: seen[field.name][seat : seat + 1] for field in player.spec.inputs}
            view.put_actions(actions, [seat], player.act(own))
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
        if self._lineup:
            return sides_episode(game, self._lineup.seats, self._lineup.reported)
        if self._seat is None:
            return team_episode(game, self._spec.agents)
        return seat_episode(game, self._spec.agents, self._seat)


def seeded_episode(players: Players, spec: EnvSpec, seed: int, cap: int) -> SeededEpisode:
    """Starts an episode. `spec` may have more agents than the policy trained with.

    It acts with copies, which share the networks and get states and generators of their own.
    """
    if spec.agents or isinstance(players, Match | Lineup):
        return _SeededGame(players, spec, seed, cap)
    return SeededEpisode(copy.copy(players), seed, cap)


def widest_spec(players: Players) -> EnvSpec:
    """Returns the spec whose inputs serve all the players."""
    if isinstance(players, Lineup):
        policies = list(players.players.values())
    else:
        policies = list(players) if isinstance(players, Match) else [players]
    return max((policy.spec for policy in policies), key=lambda spec: spec.last_reward)


def selection_seed(settings: Evaluation) -> int:
    """Returns the seed of the first episode on which choices are made."""
    return (settings.seed + _SELECTION_OFFSET) % _SEED_RANGE


def recording_seed(settings: Evaluation) -> int:
    """Returns the seed of the first episode that `play --record` plays by default."""
    return (settings.seed + _RECORDING_OFFSET) % _SEED_RANGE


def prefers_sampling(greedy: Sequence[float], sampled: Sequence[float]) -> bool:
    """Whether sampling gains more than one standard error, given scores on the same seeds.

    The margin favours the greedy policy, which is the simpler to ship and usually the better.
    """
    gains = [ours - theirs for ours, theirs in zip(sampled, greedy, strict=True)]
    error = statistics.stdev(gains) / len(gains) ** 0.5 if len(gains) > 1 else 0.0
    return statistics.fmean(gains) > error


def time_limit(config: Config, spec: EnvSpec) -> int:
    """Returns the evaluation environment's own limit, or 0 if it has none that is known."""
    limit = config.evaluation.env(config.env).max_episode_steps or spec.time_limit or 0
    stands_for_none = limit > max(_LONGEST_TIME_LIMIT, config.run.total_timesteps)
    return 0 if stands_for_none else limit


def episode_cap(config: Config, spec: EnvSpec, longest_episode: int) -> int:
    """Returns the steps after which an evaluation episode is cut.

    By default only an episode that seems endless is: one that outlasts the environment's time
    limit, and twice `longest_episode`, which is the longest recent one of training.
    """
    by_default = max(_USUAL_CAP, time_limit(config, spec), 2 * longest_episode)
    return config.evaluation.episode_cap or by_default


def episode_scores(episodes: Sequence[Episode], settings: Evaluation) -> list[float]:
    """Returns each episode's `Evaluation.metric`, or else its return."""
    return [metric_of(each, settings.metric or "return", "Evaluation.metric") for each in episodes]


def evaluation_envs(
    config: Config, watchdog: Watchdog, workers: int = 1, name: str = "the environment"
) -> GuardedEnvs:
    """Returns what opens the environments of scores, which are on a curriculum's last level."""
    settings = config.evaluation.env(config.env)
    settings = dataclasses.replace(settings, workers=min(settings.workers, workers))
    setup = EpisodeSetup(config.scored_attributes())
    return GuardedEnvs(settings, config.user_gin, watchdog, name, setup)


@dataclasses.dataclass(frozen=True)
class EpisodeRunner:
    """One environment to play in. An episode is cut after `cap` steps."""

    envs: GuardedEnvs
    batch: EnvBatch
    cap: int
    timers: Timers

    def play(
        self, players: Players, seed: int, goes_on: Callable[[Observation], bool]
    ) -> Episode | None:
        """Returns the episode, or None if `goes_on`, which sees each observation, stopped it."""
        batch = for_policy(self.batch, widest_spec(players))
        with self.envs.stepping():
            under_way = seeded_episode(players, batch.spec, seed, self.cap)
            observation = batch.reset([seed])
            while goes_on(under_way.seen(observation)):
                start = time.perf_counter()
                action = under_way.act(observation)
                acted = time.perf_counter()
                batch.send(action)
                step = batch.receive()
                self.envs.feed_watchdog()
                self.timers.add(
                    {"inference": acted - start, "stepping": time.perf_counter() - acted}
                )
                observation = step.observation
                if step.lost:
                    under_way.start()
                    observation = batch.reset([seed])
                elif episode := under_way.add(step):
                    if step.games:  # For the picture of the last move.
                        goes_on(under_way.seen(observation))
                    return episode
        return None


class SideBySideRunner:
    """Workers of one environment each, which play the episodes that `EpisodeRunner` would."""

    def __init__(self, batches: Sequence[EnvBatch], spec: EnvSpec, timers: Timers) -> None:
        self._multiplexer = FirstReady([for_policy(batch, spec) for batch in batches])
        self._spec = batches[0].spec
        self._workers = len(batches)
        self._timers = timers

    def play(
        self, players: Players, seeds: range, cap: int, check: Callable[[], None]
    ) -> list[Episode]:
        """Plays every seed to its end, so that slow episodes count as much as quick ones."""
        multiplexer = self._multiplexer
        waiting = iter(seeds)
        under_way: dict[int, SeededEpisode] = {}
        played: dict[int, Episode] = {}

        def start(worker: int, seed: int | None) -> None:
            if seed is not None:
                under_way[worker] = seeded_episode(players, self._spec, seed, cap)
                multiplexer.reset(worker, [seed])

        for worker in range(self._workers):
            start(worker, next(waiting, None))
        while len(played) < len(seeds):
            check()
            with self._timers.phase("stepping"):
                ready = multiplexer.ready()
            for worker, result in ready:
                own = under_way[worker]
                if isinstance(result, Step) and result.lost:
                    start(worker, own.seed)
                elif isinstance(result, Step) and (episode := own.add(result)):
                    played[own.seed] = episode
                    start(worker, next(waiting, None))
                else:
                    observation = result.observation if isinstance(result, Step) else result
                    with self._timers.phase("inference"):
                        multiplexer.send(worker, own.act(observation))
        return [played[seed] for seed in seeds]
