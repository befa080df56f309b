"""Collects steps that do not come in lockstep: from uneven environments, or from several agents."""

import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from distributed.collection.seated import Side, TrainedPolicy, rows_of
from distributed.collection.step_buffer import NO_ROW
from distributed.config.errors import EnvError
from distributed.envs.batches.batch import Game, Step, columns_of
from distributed.envs.batches.multiplexer import Multiplexer, Ready
from distributed.envs.spec.fields import ACTING, Array, Observation
from distributed.experience import episodes
from distributed.reporting.records.counters import Timers
from distributed.reporting.records.monitor import Episode
from distributed.transport.items import Weights


class BufferedUnroller:
    """Has the methods of `Unroller`. A stream is the steps of one agent in one environment.

    Each unroll is that of the policy which first has enough steps. The others keep theirs, so one
    that acts rarely holds up nobody.

    Args:
        multiplexer: Says which environments are ready to be acted on.
        sides: Who has the seats, by the policy's name.
        timers: Are told the seconds spent on inference and on stepping.
    """

    def __init__(self, multiplexer: Multiplexer, sides: Mapping[str, Side], timers: Timers) -> None:
        self._multiplexer = multiplexer
        self._sides = sides
        self._trained = {
            name: side.policy
            for name, side in sides.items()
            if isinstance(side.policy, TrainedPolicy)
        }
        self._opponents = {n: each.opponents for n, each in self._trained.items() if each.opponents}
        self._timers = timers
        self._spec = multiplexer.batches[0].spec
        self._seats = self._spec.rows_per_env
        by_seat = {seat: side for side in sides.values() for seat in side.seats}
        self._side_by_seat = [by_seat[seat] for seat in range(self._seats)]
        self._envs = columns_of(multiplexer.batches)
        self._streams = [np.arange(x.start * self._seats, x.stop * self._seats) for x in self._envs]
        self._width = self._envs[-1].stop

    def reset(self, seeds: Sequence[int], random: np.random.Generator) -> None:
        streams = self._width * self._seats
        self._random = random
        for side in self._sides.values():
            side.policy.reset(random, streams)
        self._accountant = episodes.EpisodeAccountant(self._width)
        self._unreported: list[tuple[int, int, Episode]] = []
        """The environment and the number of each episode that has ended, with its report."""
        is_trainable = [isinstance(side.policy, TrainedPolicy) for side in self._side_by_seat]
        self._is_trained = np.tile(is_trainable, self._width)
        self._episode = np.zeros(streams, np.int64)
        for index, envs in enumerate(self._envs):
            self._multiplexer.reset(index, seeds[envs])
        for env in range(self._width):
            self._start_episode(env)

    def restart(self) -> None:
        self.reset(self._random.integers(2**31, size=self._width).tolist(), self._random)

    def follow(self, weights: Weights) -> None:
        for opponents in self._opponents.values():
            opponents.follow(weights)

    def unroll(self, after_steps: Callable[[int], None]) -> episodes.CollectedUnroll:
        policies = self._trained.values()
        for policy in policies:
            policy.inference_s = 0.0
        start = time.perf_counter()
        try:
            while not (due := [name for name, each in self._trained.items() if each.is_due]):
                # Array operations are for all ready batches at once, as each may have one step.
                ready = self._multiplexer.ready()
                self._record_results([each for each in ready if isinstance(each[1], Step)])
                after_steps(self._start_steps(ready) if ready else 0)
        except EnvError:
            # A NaN observation makes a NaN action, at which an environment may fail first.
            self._check_finite()
            raise
        self._check_finite()
        policy = self._trained[due[0]]
        unroll = policy.close()
        self._report_sent_episodes(policy)
        inference_s = sum(each.inference_s for each in policies)
        stepping_s = time.perf_counter() - start - inference_s
        self._timers.add({"inference": inference_s, "stepping": stepping_s})
        return self._accountant.report(unroll, due[0])

    def _check_finite(self) -> None:
        for policy in self._trained.values():
            policy.buffer.check_finite()

    def _start_steps(self, ready: Ready) -> int:
        """Sends the ready batches their actions. Returns how many of those are to be trained on."""
        results = [
            result.observation if isinstance(result, Step) else result for _, result in ready
        ]
        seen = {name: np.concatenate([each[name] for each in results]) for name in results[0]}
        streams = np.concatenate([self._streams[index] for index, _ in ready])
        if self._spec.agents:
            actions, trained = self._act_for_seats(streams, seen)
        else:
            (policy,) = self._trained.values()
            actions = policy.act_and_record(streams, self._episode[streams], seen)
            trained = len(streams)
        start = 0
        for index, _ in ready:
            stop = start + len(self._streams[index])
            self._multiplexer.send(index, actions[start:stop])
            start = stop
        return trained

    def _act_for_seats(self, streams: Array, seen: Observation) -> tuple[Array, int]:
        """Returns the actions of the agents whose turn it is, and how many of them are trained."""
        actions = np.zeros((len(streams), *self._spec.action.shape), self._spec.action.dtype)
        is_trained = self._is_trained[streams]
        envs, seats = np.divmod(streams, self._seats)
        for side in self._sides.values():
            policy: Any = side.policy
            own = side.view.own(seen)
            is_to_act = seen[ACTING] & side.has_seat[seats]
            if len(places := np.flatnonzero(is_to_act & is_trained)):
                numbers = self._episode[streams[places]]
                chosen = policy.act_and_record(streams[places], numbers, rows_of(own, places))
                side.view.put_actions(actions, places, chosen)
            if len(places := np.flatnonzero(is_to_act & ~is_trained)):
                chosen = policy.act_unrecorded(streams[places], envs[places], own, places)
                side.view.put_actions(actions, places, chosen)
        return actions, int(np.count_nonzero(seen[ACTING] & is_trained))

    def _record_results(self, results: list[Any]) -> None:
        """Finishes the rows of the steps that these batches have taken."""
        if not results:
            return
        streams = np.concatenate([self._streams[index] for index, _ in results])
        reward = np.concatenate([step.reward for _, step in results])
        if self._spec.agents:  # An agent's step lasts until its next turn, or its episode's end.
            flags = [x.observation[ACTING] | x.terminated | x.truncated for _, x in results]
            is_finished = np.concatenate(flags)
            streams = streams[is_finished]
            reward = reward[is_finished]
        else:
            self._accountant.add(streams, reward)
        for policy in self._trained.values():
            is_running = policy.buffer.running[streams] != NO_ROW
            policy.finish_steps(streams[is_running], reward[is_running])
        for index, step in results:
            if step.lost:
                self._abandon_episodes(index)
            elif step.endings or step.games or step.idle is not None:
                self._record_endings(step, self._envs[index].start)
        for policy in self._trained.values():
            policy.buffer.running[streams] = NO_ROW

    def _record_endings(self, step: Step, first_env: int) -> None:
        if step.idle is not None:  # A step that only resets is an episode that is thrown away.
            for env in first_env + np.flatnonzero(step.idle):
                self._abandon_episode(env)
        for ending in step.endings:
            stream = first_env * self._seats + ending.env
            side = self._side_by_seat[stream % self._seats]
            side.policy.forget(stream)
            if not (self._is_trained[stream] and isinstance(side.policy, TrainedPolicy)):
                continue
            own = ending._replace(last_observation=side.view.own(ending.last_observation))
            is_cut = not step.terminated[ending.env]
            side.policy.end_stream(stream, self._episode[stream], own, is_cut)
            if not self._spec.agents:
                self._end_episode(stream, self._accountant.finish(stream, ending))
        for game in step.games:
            env = first_env + game.env
            self._end_episode(env, self._episode_of(game, env))

    def _episode_of(self, game: Game, env: int) -> Episode:
        is_trained = self._is_trained[self._streams_of(env)]
        if len(self._sides) > 1:
            seats = {name: side.seats for name, side in self._sides.items()}
            trained = [name for name in seats if is_trained[seats[name][0]]]
            episode = episodes.sides_episode(game, seats, trained)
            self._note_meetings(env, trained[0], episode)
            return episode
        if not self._opponents:
            return episodes.team_episode(game, self._spec.agents)
        return episodes.seat_episode(game, self._spec.agents, int(is_trained.argmax()))

    def _note_meetings(self, env: int, trained: str, episode: Episode) -> None:
        for name, opponents in self._opponents.items():
            member = opponents.member_in(env)
            if member is not None and name != trained:
                meeting = episodes.Meeting(trained, name, member, episode.reward)
                self._accountant.meetings.append(meeting)

    def _end_episode(self, env: int, episode: Episode) -> None:
        number = int(self._episode[env * self._seats])
        policies = self._trained.values()
        accepted = [each.closing.accepts(each.buffer, number, episode) for each in policies]
        for policy, is_accepted in zip(policies, accepted, strict=True):
            if not is_accepted:
                policy.drop_episode(number)
        if any(accepted):
            self._unreported.append((env, number, episode))
        else:
            self._accountant.skipped += 1
        self._start_episode(env)

    def _report_sent_episodes(self, policy: TrainedPolicy) -> None:
        """Reports the episodes of which this policy has no step left, in the unroll's order."""
        unsent = set(policy.buffer.episode[: policy.buffer.size].tolist())
        ended = sorted(self._unreported)
        self._accountant.episodes += [x for _, number, x in ended if number not in unsent]
        self._unreported = [each for each in ended if each[1] in unsent]

    def _abandon_episodes(self, batch: int) -> None:
        """Drops the episodes of a batch whose worker was replaced."""
        self._accountant.restarts += 1
        for policy in self._trained.values():
            policy.buffer.running[self._streams[batch]] = NO_ROW
        for env in range(self._envs[batch].start, self._envs[batch].stop):
            self._abandon_episode(env)

    def _abandon_episode(self, env: int) -> None:
        for policy in self._trained.values():
            policy.drop_episode(self._episode[env * self._seats])
        self._accountant.abandon(env)
        self._start_episode(env)

    def _start_episode(self, env: int) -> None:
        streams = self._streams_of(env)
        for policy in self._trained.values():  # All count alike.
            self._episode[streams] = policy.buffer.new_episode()
        for side in self._sides.values():
            side.policy.forget(streams)
        if self._opponents:
            self._is_trained[streams] = self._deal(env)

    def _deal(self, env: int) -> Array:
        """Chooses a new game's opponents, and returns which seats it trains.

        One policy trains one seat. Of several, one trains all of its own, and so do the others if
        the game is against their latest weights.
        """
        draw = self._random.random()
        for opponents in self._opponents.values():
            opponents.deal(env, draw)
        if len(self._sides) == 1:
            return np.asarray(np.arange(self._seats) == self._random.integers(self._seats))
        names = list(self._opponents)
        if not self._opponents[names[0]].is_latest(env):
            names = [names[self._random.integers(len(names))]]
        return np.asarray(np.any([self._sides[name].has_seat for name in names], 0))

    def _streams_of(self, env: int) -> slice:
        return slice(env * self._seats, (env + 1) * self._seats)
