"""When a `BufferedUnroller` closes an unroll, and which steps go into it."""

import dataclasses

import numpy as np

from distributed.collection.step_buffer import STEPPED, TERMINATED, StepBuffer
from distributed.config.errors import EnvError, option
from distributed.config.values import Reference
from distributed.envs.spec.actions import as_env_action
from distributed.envs.spec.fields import ACTION_MASK, Array, EnvSpec
from distributed.experience.rewards import CompleteEpisode, checked_rewards
from distributed.experience.unroll import Unroll
from distributed.process.resources import usable_memory
from distributed.reporting.records.monitor import Episode

_LARGEST_SHARE_OF_MEMORY = 0.25
_ACTION = "_action"


@dataclasses.dataclass
class AfterSteps:
    """Closes an unroll with the oldest `length` times `width` steps, from any environments.

    A step that is still running then goes into a later one, so none is dropped for being slow.
    """

    length: int
    width: int

    def is_due(self, stepped: int) -> bool:
        """Whether an unroll can be closed, when the buffer has so many finished steps."""
        return stepped >= self.length * self.width

    def note_actions(self, buffer: StepBuffer, rows: slice, actions: Array) -> None:
        """Sees the actions that have been chosen for these new rows."""

    def accepts(self, buffer: StepBuffer, number: int, episode: Episode) -> bool:
        """Sees an episode that has ended, and says whether it is to be trained on."""
        return True

    def close(self, buffer: StepBuffer) -> Unroll:
        """Takes the unroll out of the buffer."""
        rows = buffer.usable_rows()[: self.length * self.width]
        return buffer.take(buffer.by_stream(rows), self.width)

    def reset(self) -> None:
        """Forgets the episodes so far."""


class WholeEpisodes:
    """Closes an unroll as one column of complete episodes, once they have `least_steps`.

    It has the methods of `AfterSteps`. Episodes under way go on across unrolls, with whichever
    policy is the newest. With several agents, a game gives an episode for each.
    """

    def __init__(self, least_steps: int, spec: EnvSpec, rewrite: Reference | None) -> None:
        self._least_steps = least_steps
        self._spec = spec
        self._rewrite = rewrite.load() if rewrite else None
        self._label = f"Collection.rewrite_rewards ({rewrite and rewrite.path})"
        self._most_bytes = _LARGEST_SHARE_OF_MEMORY * usable_memory()
        self._checked_size = 0
        self.reset()

    def is_due(self, stepped: int) -> bool:
        return self._complete_steps >= self._least_steps

    def note_actions(self, buffer: StepBuffer, rows: slice, actions: Array) -> None:
        if self._rewrite:
            buffer.set_extras(rows, {_ACTION: actions})
        if rows.stop > self._checked_size:
            self._check_memory(buffer)

    def accepts(self, buffer: StepBuffer, number: int, episode: Episode) -> bool:
        rows = buffer.rows_of(number)
        if not len(rows) or (
            self._spec.masked and not self._has_decision(buffer.observation[ACTION_MASK][rows])
        ):
            return False
        self._complete[number] = episode
        self._complete_steps += len(rows)
        return True

    def close(self, buffer: StepBuffer) -> Unroll:
        rows = buffer.usable_rows()
        rows = buffer.by_stream(rows[np.isin(buffer.episode[rows], list(self._complete))])
        ends = np.flatnonzero(buffer.status[rows] > STEPPED)
        tasks = [self._complete[number].task or "" for number in buffer.episode[rows[ends]]]
        if self._rewrite:
            for own in np.split(rows, ends[:-1] + 1):
                episode = self._complete_episode(buffer, own)
                buffer.reward[own] = checked_rewards(self._rewrite, episode, len(own), self._label)
        unroll = buffer.take(rows, 1)
        unroll.extras.pop(_ACTION, None)
        self.reset()
        return dataclasses.replace(unroll, tasks=tuple(tasks))

    def reset(self) -> None:
        self._complete: dict[int, Episode] = {}
        self._complete_steps = 0

    def _has_decision(self, masks: Array) -> bool:
        """Whether any of these masks allowed more than one action."""
        action = self._spec.action
        return bool(action.continuous or masks.sum() > len(masks) * len(action.choices))

    def _check_memory(self, buffer: StepBuffer) -> None:
        self._checked_size = len(buffer.stream)
        if buffer.bytes > self._most_bytes:
            longest = np.unique(buffer.episode[: buffer.size], return_counts=True)[1].max()
            raise EnvError(
                f"The episodes under way take {buffer.bytes / 1e9:.1f} GB, and the longest has "
                f"{longest:,} steps. Collection.whole_episodes needs episodes that end: set "
                f"Env.max_episode_steps, or lower {option('envs_per_collector')}."
            )

    def _complete_episode(self, buffer: StepBuffer, rows: Array) -> CompleteEpisode:
        episode = self._complete[buffer.episode[rows[-1]]]
        agents = self._spec.agents
        return CompleteEpisode(
            {name: values[rows] for name, values in buffer.observation.items()},
            as_env_action(self._spec.action, buffer.extras[_ACTION][rows]),
            buffer.reward[rows],
            bool(buffer.status[rows[-1]] == TERMINATED),
            dict(episode.metrics),
            episode.task,
            agents[buffer.stream[rows[-1]] % len(agents)] if agents else None,
        )


Closing = AfterSteps | WholeEpisodes
