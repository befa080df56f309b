"""What a role sees of its environments, wherever they run."""

import itertools
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from distributed.envs.batches.setup import EpisodeSetup
from distributed.envs.spec.fields import Array, EnvSpec, Observation


class Relabeling(NamedTuple):
    """An episode's steps, scored for other goals. Its arrays start with the axes [step, goal].

    Attributes:
        goal_offset: The goal is what was achieved by the step so many further on.
        goal_reward_change: What that goal adds to the reward of this step and of the next few.
        goal_terminated: Whether each of those would have ended the episode.
    """

    goal_offset: Array
    goal_reward_change: Array
    goal_terminated: Array


class Ending(NamedTuple):
    """An episode that ended on this step.

    Attributes:
        env: The environment's row in the batch.
        last_observation: The episode's true last observation, with no batch axis.
        metrics: The values of `Env.info_metrics` that its last info held.
        task: What its info named under `Env.task_key`, if that is set.
        skipped: Episodes with no decision that this environment had just before it.
        relabeling: If its `EpisodeSetup` asked for hindsight.
    """

    env: int
    last_observation: Observation
    metrics: Mapping[str, float]
    task: str | None = None
    skipped: int = 0
    relabeling: Relabeling | None = None


class Game(NamedTuple):
    """An episode of several agents that ended on this step, with their returns by seat.

    `absent` has the seats that took no part in it.
    """

    env: int
    returns: Sequence[float]
    length: int
    metrics: Mapping[str, float]
    task: str | None = None
    absent: Sequence[int] = ()


class Step(NamedTuple):
    """One step of a batch. The arrays are valid only until the batch's next call.

    Attributes:
        observation: What to act on next; after an ending, the new episode's start, unless
            that environment is idle on the next step.
        reward: float64.
        terminated: The episode truly ended.
        truncated: The episode was cut short.
        endings: One entry for each row that is terminated or truncated.
        idle: Rows that only reset on this step, which is no transition. None if there are none.
        lost: The worker was replaced: this step is no transition, every episode under way is
            broken, and `observation` starts new ones.
        games: With several agents, whose rows `MultiAgentBatch` describes.
    """

    observation: Observation
    reward: Array
    terminated: Array
    truncated: Array
    endings: Sequence[Ending] = ()
    idle: Array | None = None
    lost: bool = False
    games: Sequence[Game] = ()


class EnvBatch(Protocol):
    """Environments that step together and reset themselves.

    `send` and `receive` are apart so that one batch can step while another's actions are
    computed. Every call has the deadline that the `Env` settings give it. `render_fps` is the
    rate at which pictures show the environment's own speed, if that is known. `warnings` are about
    environments that would give a wrong or a poor result. `from_vector_function` says that the
    user's function returns vector environments, so that their number may matter to it.
    """

    spec: EnvSpec
    size: int
    render_fps: float | None
    warnings: Sequence[str]
    from_vector_function: bool

    def set_up(self, setup: EpisodeSetup) -> None:
        """Applies `setup` to each environment before its next reset. It never waits."""

    def reset(self, seeds: Sequence[int]) -> Observation:
        """Starts a new episode in every environment, with one seed each."""

    def send(self, actions: Array) -> None:
        """Starts a step. `actions` has the action field's shape and type, after a batch axis."""

    def receive(self) -> Step:
        """Finishes the step that `send` started."""

    def render(self) -> Array | None:
        """Returns the first environment's RGB picture, or None if it cannot render."""

    def close(self) -> None:
        """Frees the environments, and ends any process that runs them."""


class PollableBatch(EnvBatch, Protocol):
    """A batch in another process, whose step can be waited for beside others."""

    @property
    def is_pollable(self) -> bool:
        """False if only `receive` can finish this step, as after a worker's failure."""

    @property
    def is_overdue(self) -> bool:
        """Whether the step needs `receive`, as its deadline has passed or its worker has gone."""

    def fileno(self) -> int:
        """Returns the socket that becomes readable when `poll` has work to do."""

    def poll(self) -> Step | None:
        """Reads the readable socket, and returns the step if that has finished it."""


def columns_of(batches: Sequence[EnvBatch]) -> list[slice]:
    """Returns where each batch's environments are among those of all."""
    ends = itertools.accumulate(batch.size for batch in batches)
    return [slice(end - batch.size, end) for batch, end in zip(batches, ends, strict=True)]


def with_own_copy(ending: Ending) -> Ending:
    """Returns the ending with a last observation that outlasts the batch's next call."""
    last = {name: np.array(leaf) for name, leaf in ending.last_observation.items()}
    return ending._replace(last_observation=last)
