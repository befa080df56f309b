"""The policies in a `BufferedUnroller`'s seats: those that are trained, and fixed ones."""

import copy
import functools
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from distributed.collection import step_buffer
from distributed.collection.closing import Closing
from distributed.collection.exploration import Exploration
from distributed.collection.inference import Act, ActorStep, PolicySpec, initial_state
from distributed.collection.opponents import SelfPlayOpponents
from distributed.envs.batches.batch import Ending, with_own_copy
from distributed.envs.spec.fields import Array, EnvSpec, Observation
from distributed.envs.spec.seats import SeatView
from distributed.experience.unroll import FIRST, STATE, Unroll

if TYPE_CHECKING:
    from distributed.collection.exported import BatchPolicy


class TrainedPolicy:
    """Acts for some streams, and keeps their steps until they make an unroll.

    A stream is the steps of one agent in one environment.

    Args:
        actor: Describes the policy.
        act_for: Gives `Actor.step` for a batch size.
        exploration: Draws the noise.
        closing: Says when an unroll is complete.
        opponents: Play its seats in the games that do not train them.

    Attributes:
        inference_s: The seconds that it has spent acting.
    """

    def __init__(
        self,
        actor: PolicySpec,
        act_for: Callable[[int], Act],
        exploration: Exploration,
        closing: Closing,
        opponents: SelfPlayOpponents | None = None,
    ) -> None:
        self.closing = closing
        self.opponents = opponents
        self.inference_s = 0.0
        self._actor = actor
        self._act_for = functools.cache(act_for)
        self._exploration = exploration
        self._inputs = [field.name for field in actor.env_spec.inputs]

    def reset(self, random: np.random.Generator, streams: int) -> None:
        self._random = random
        self._exploration.reset(random, streams)
        self.closing.reset()
        actor = self._actor
        self.buffer = step_buffer.StepBuffer(
            actor.env_spec, actor.choice_spec, streams, 4 * streams
        )
        self._stepped = 0
        self._state, self._first = initial_state(actor, streams)

    @property
    def is_due(self) -> bool:
        return self.closing.is_due(self._stepped)

    def close(self) -> Unroll:
        unroll = self.closing.close(self.buffer)
        self._stepped -= unroll.reward.size
        return unroll

    def forget(self, streams: int | slice) -> None:
        """Clears the memory of these streams, whose episodes have ended."""
        self._first[streams] = True

    def act_and_record(self, streams: Array, episodes: Array, seen: Observation) -> Array:
        """Returns the policy's actions, each of which starts a row of the buffer."""
        buffer = self.buffer
        rows = buffer.append(streams, episodes)
        for name, values in buffer.observation.items():
            values[rows] = seen[name]
        if self._actor.state_size:
            buffer.set_extras(rows, {STATE: self._state[streams], FIRST: self._first[streams]})
        noise = self._exploration.draw(streams)
        step = self._act(self._act_for(len(streams)), streams, seen, noise)
        buffer.choice[rows] = step.choice
        buffer.log_prob[rows] = step.log_prob
        buffer.set_extras(rows, step.extras)
        self.closing.note_actions(buffer, rows, step.action)
        return np.asarray(step.action)

    def act_unrecorded(self, streams: Array, envs: Array, seen: Observation, rows: Array) -> Array:
        """Returns the opponents' actions for these streams, which have those `rows` of `seen`."""
        assert self.opponents
        field = self._actor.env_spec.action
        actions = np.zeros((len(streams), *field.shape), field.dtype)
        for places, act in self.opponents.players(envs, self._random):
            noise = self._actor.noise.draw(self._random, len(places))
            own = rows_of(seen, rows[places])
            actions[places] = self._act(act, streams[places], own, noise).action
        return actions

    def finish_steps(self, streams: Array, rewards: Array) -> None:
        rows = self.buffer.running[streams]
        self.buffer.reward[rows] = rewards
        self.buffer.status[rows] = step_buffer.STEPPED
        self._stepped += len(rows)

    def end_stream(self, stream: int, episode: int, ending: Ending, is_cut: bool) -> None:
        """Marks the step that a stream has just finished as its episode's last."""
        buffer = self.buffer
        row = int(buffer.running[stream])
        buffer.status[row] = step_buffer.TRUNCATED if is_cut else step_buffer.TERMINATED
        if is_cut or ending.relabeling:
            buffer.last_observations[row] = with_own_copy(ending).last_observation
        if ending.relabeling:
            buffer.set_extras(buffer.rows_of(episode), ending.relabeling._asdict())
        self._exploration.end_episode(stream)

    def drop_episode(self, episode: int) -> None:
        rows = self.buffer.rows_of(episode)
        self._stepped -= int((self.buffer.status[rows] >= step_buffer.STEPPED).sum())
        self.buffer.status[rows] = step_buffer.DROPPED

    def _act(self, act: Act, streams: Array, seen: Observation, noise: Array) -> ActorStep:
        """Runs a network, and moves the memory of these streams on."""
        start = time.perf_counter()
        observation = {name: seen[name] for name in self._inputs}
        step = act(observation, self._state[streams], self._first[streams], noise)
        if self._actor.state_size:
            self._state[streams] = step.state
            self._first[streams] = False
        self.inference_s += time.perf_counter() - start
        return step


class FixedPolicy:
    """Lets a script, an export or a random player act for some streams. Each has its own memory."""

    def __init__(self, player: "BatchPolicy") -> None:
        self.spec = player.spec
        self._player = player
        self._has_memory = bool(getattr(player, "about", {}).get("state_size"))
        self._by_stream: dict[int, BatchPolicy] = {}

    def reset(self, random: np.random.Generator, streams: int) -> None:
        self._player.seed(int(random.integers(2**31)))
        self._streams = np.arange(streams)
        self._by_stream.clear()

    def forget(self, streams: int | slice) -> None:
        if self._has_memory:
            for stream in np.ravel(self._streams[streams]).tolist():
                self._by_stream.pop(stream, None)

    def act_unrecorded(self, streams: Array, envs: Array, seen: Observation, rows: Array) -> Array:
        seen = {field.name: seen[field.name][rows] for field in self.spec.inputs}
        if not self._has_memory:
            return self._player.act(seen)
        actions = []
        for place, stream in enumerate(streams.tolist()):
            if stream not in self._by_stream:
                self._by_stream[stream] = copy.copy(self._player)
            actions.append(self._by_stream[stream].act(rows_of(seen, slice(place, place + 1))))
        return np.concatenate(actions)


class Side:
    """A policy and the seats that it has in every game.

    Attributes:
        has_seat: By seat, whether it is one of those.
        view: Of the batch's arrays.
    """

    def __init__(
        self, policy: TrainedPolicy | FixedPolicy, spec: EnvSpec, seats: Sequence[int] = ()
    ) -> None:
        """Without `seats`, it has them all."""
        self.policy = policy
        self.seats = list(seats or range(spec.rows_per_env))
        self.has_seat = np.isin(np.arange(spec.rows_per_env), self.seats)
        self.view = SeatView.of(spec, self.seats[0])


def rows_of(observation: Observation, places: Array | slice) -> Observation:
    return {name: values[places] for name, values in observation.items()}
