"""Collects steps that do not come in lockstep: from uneven environments, or from several agents."""

import functools
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from distributed.collection import step_buffer
from distributed.collection.closing import Closing
from distributed.collection.exploration import Exploration
from distributed.collection.inference import Act, ActorStep, PolicySpec, initial_state
from distributed.collection.opponents import SelfPlayOpponents
from distributed.config.errors import EnvError
from distributed.envs.batches.batch import Game, Step, columns_of, with_own_copy
from distributed.envs.batches.multiplexer import Multiplexer, Ready
from distributed.envs.spec.fields import ACTING, Array, Observation
from distributed.experience import episodes
from distributed.experience.unroll import FIRST, STATE
from distributed.reporting.records.counters import Timers
from distributed.reporting.records.monitor import Episode
from distributed.transport.items import Weights


class BufferedUnroller:
    """Has the methods of `Unroller`. A stream is the steps of one agent in one environment.

    Args:
        multiplexer: Says which environments are ready to be acted on.
        closing: Says when an unroll is complete.
        opponents: Play the seats that are not trained. With None, all are.
        act_for: Gives `Actor.step` for a batch size.
        actor: Describes the policy.
        timers: Are told the seconds spent on inference and on stepping.
        exploration: Draws the noise.
    """

    def __init__(
        self,
        multiplexer: Multiplexer,
        closing: Closing,
        opponents: SelfPlayOpponents | None,
        act_for: Callable[[int], Act],
        actor: PolicySpec,
        timers: Timers,
        exploration: Exploration,
    ) -> None:
        self._multiplexer = multiplexer
        self._closing = closing
        self._opponents = opponents
        self._act_for = functools.cache(act_for)
        self._actor = actor
        self._timers = timers
        self._exploration = exploration
        self._spec = multiplexer.batches[0].spec
        self._inputs = [field.name for field in actor.env_spec.inputs]
        self._seats = self._spec.rows_per_env
        self._envs = columns_of(multiplexer.batches)
        self._streams = [np.arange(x.start * self._seats, x.stop * self._seats) for x in self._envs]
        self._width = self._envs[-1].stop

    def reset(self, seeds: Sequence[int], random: np.random.Generator) -> None:
        streams = self._width * self._seats
        self._random = random
        self._exploration.reset(random, streams)
        self._closing.reset()
        self._accountant = episodes.EpisodeAccountant(self._width)
        self._buffer = step_buffer.StepBuffer(
            self._spec, self._actor.choice_spec, streams, 4 * streams
        )
        self._stepped = 0
        self._unreported: list[tuple[int, int, Episode]] = []
        """The environment and the number of each episode that has ended, with its report."""
        self._state, self._first = initial_state(self._actor, streams)
        self._is_trained = np.ones(streams, bool)
        self._episode = np.zeros(streams, np.int64)
        for index, envs in enumerate(self._envs):
            self._multiplexer.reset(index, seeds[envs])
        for env in range(self._width):
            self._start_episode(env)

    def restart(self) -> None:
        self.reset(self._random.integers(2**31, size=self._width).tolist(), self._random)

    def follow(self, weights: Weights) -> None:
        if self._opponents:
            self._opponents.follow(weights)

    def unroll(self, after_steps: Callable[[int], None]) -> episodes.CollectedUnroll:
        self._inference_s = 0.0
        start = time.perf_counter()
        try:
            while not self._closing.is_due(self._stepped):
                # Array operations are for all ready batches at once, as each may have one step.
                ready = self._multiplexer.ready()
                self._record_results([each for each in ready if isinstance(each[1], Step)])
                after_steps(self._start_steps(ready) if ready else 0)
        except EnvError:
            # A NaN observation makes a NaN action, at which an environment may fail first.
            self._buffer.check_finite()
            raise
        self._buffer.check_finite()
        unroll = self._closing.close(self._buffer)
        self._stepped -= unroll.reward.size
        self._report_sent_episodes()
        stepping_s = time.perf_counter() - start - self._inference_s
        self._timers.add({"inference": self._inference_s, "stepping": stepping_s})
        return self._accountant.report(unroll)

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
            actions = self._act_and_record(streams, seen)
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
        trained = np.flatnonzero(seen[ACTING] & is_trained)
        if len(trained):
            actions[trained] = self._act_and_record(streams[trained], _rows(seen, trained))
        if self._opponents:
            others = np.flatnonzero(seen[ACTING] & ~is_trained)
            envs = streams[others] // self._seats
            for places, act in self._opponents.players(envs, self._random):
                own = others[places]
                noise = self._actor.noise.draw(self._random, len(own))
                actions[own] = self._act(act, streams[own], _rows(seen, own), noise).action
        return actions, len(trained)

    def _act_and_record(self, streams: Array, seen: Observation) -> Array:
        """Returns the trained policy's actions, each of which starts a row of the buffer."""
        buffer = self._buffer
        rows = buffer.append(streams, self._episode[streams])
        for name, values in buffer.observation.items():
            values[rows] = seen[name]
        if self._actor.state_size:
            buffer.set_extras(rows, {STATE: self._state[streams], FIRST: self._first[streams]})
        noise = self._exploration.draw(streams)
        step = self._act(self._act_for(len(streams)), streams, seen, noise)
        buffer.choice[rows] = step.choice
        buffer.log_prob[rows] = step.log_prob
        buffer.set_extras(rows, step.extras)
        self._closing.note_actions(buffer, rows, step.action)
        return np.asarray(step.action)

    def _act(self, act: Act, streams: Array, seen: Observation, noise: Array) -> ActorStep:
        """Runs a policy, and moves the memory of these streams on."""
        start = time.perf_counter()
        observation = {name: seen[name] for name in self._inputs}
        step = act(observation, self._state[streams], self._first[streams], noise)
        if self._actor.state_size:
            self._state[streams] = step.state
            self._first[streams] = False
        self._inference_s += time.perf_counter() - start
        return step

    def _record_results(self, results: list[Any]) -> None:
        """Finishes the rows of the steps that these batches have taken."""
        if not results:
            return
        buffer = self._buffer
        streams = np.concatenate([self._streams[index] for index, _ in results])
        reward = np.concatenate([step.reward for _, step in results])
        if self._spec.agents:  # An agent's step lasts until its next turn, or its episode's end.
            flags = [x.observation[ACTING] | x.terminated | x.truncated for _, x in results]
            is_finished = np.concatenate(flags) & (buffer.running[streams] != step_buffer.NO_ROW)
            streams = streams[is_finished]
            reward = reward[is_finished]
        else:
            self._accountant.add(streams, reward)
        rows = buffer.running[streams]
        buffer.reward[rows] = reward
        buffer.status[rows] = step_buffer.STEPPED
        self._stepped += len(rows)
        for index, step in results:
            if step.lost:
                self._abandon_episodes(index)
            elif step.endings or step.games or step.idle is not None:
                self._record_endings(step, self._envs[index].start)
        buffer.running[streams] = step_buffer.NO_ROW

    def _record_endings(self, step: Step, first_env: int) -> None:
        buffer = self._buffer
        if step.idle is not None:  # A step that only resets is an episode that is thrown away.
            for env in first_env + np.flatnonzero(step.idle):
                self._abandon_episode(env)
        for ending in step.endings:
            stream = first_env * self._seats + ending.env
            self._first[stream] = True
            if not self._is_trained[stream]:
                continue
            row = int(buffer.running[stream])
            is_cut = not step.terminated[ending.env]
            buffer.status[row] = step_buffer.TRUNCATED if is_cut else step_buffer.TERMINATED
            if is_cut or ending.relabeling:
                buffer.last_observations[row] = with_own_copy(ending).last_observation
            if ending.relabeling:
                buffer.set_extras(
                    buffer.rows_of(self._episode[stream]), ending.relabeling._asdict()
                )
            self._exploration.end_episode(stream)
            if not self._spec.agents:
                self._end_episode(stream, self._accountant.finish(stream, ending))
        for game in step.games:
            env = first_env + game.env
            self._end_episode(env, self._episode_of(game, env))

    def _episode_of(self, game: Game, env: int) -> Episode:
        if not self._opponents:
            return episodes.team_episode(game, self._spec.agents)
        seat = int(self._is_trained[self._streams_of(env)].argmax())
        return episodes.seat_episode(game, self._spec.agents, seat)

    def _end_episode(self, env: int, episode: Episode) -> None:
        number = int(self._episode[env * self._seats])
        if self._closing.accepts(self._buffer, number, episode):
            self._unreported.append((env, number, episode))
            self._start_episode(env)
        else:
            self._accountant.skipped += 1
            self._abandon_episode(env)

    def _report_sent_episodes(self) -> None:
        """Reports the episodes that have no step left in the buffer, in the unroll's order."""
        unsent = set(self._buffer.episode[: self._buffer.size].tolist())
        ended = sorted(self._unreported)
        self._accountant.episodes += [x for _, number, x in ended if number not in unsent]
        self._unreported = [each for each in ended if each[1] in unsent]

    def _abandon_episodes(self, batch: int) -> None:
        """Drops the episodes of a batch whose worker was replaced."""
        self._accountant.restarts += 1
        self._buffer.running[self._streams[batch]] = step_buffer.NO_ROW
        for env in range(self._envs[batch].start, self._envs[batch].stop):
            self._abandon_episode(env)

    def _abandon_episode(self, env: int) -> None:
        rows = self._buffer.rows_of(self._episode[env * self._seats])
        self._stepped -= int((self._buffer.status[rows] >= step_buffer.STEPPED).sum())
        self._buffer.status[rows] = step_buffer.DROPPED
        self._accountant.abandon(env)
        self._start_episode(env)

    def _start_episode(self, env: int) -> None:
        streams = self._streams_of(env)
        self._episode[streams] = self._buffer.new_episode()
        self._first[streams] = True
        if self._opponents:
            seat = self._opponents.deal(env, self._random)
            self._is_trained[streams] = np.arange(self._seats) == seat

    def _streams_of(self, env: int) -> slice:
        return slice(env * self._seats, (env + 1) * self._seats)


def _rows(observation: Observation, places: Array) -> Observation:
    return {name: values[places] for name, values in observation.items()}
