"""Steps PettingZoo environments in this process, with one row for each agent of each."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from distributed.config.errors import EnvError
from distributed.config.settings.shared import Env
from distributed.envs.adapters import pettingzoo
from distributed.envs.adapters.rendering import frame_rate_of, picture_of
from distributed.envs.batches.batch import Ending, Game, Step
from distributed.envs.batches.local import call_env, close_all, make_another
from distributed.envs.batches.setup import EpisodeSetup, Setups
from distributed.envs.spec import fields, observations, seats
from distributed.envs.spec.actions import as_env_action, random_action

_MOST_TRIAL_STEPS = 1_000


@dataclasses.dataclass
class _Progress:
    """One episode under way.

    Attributes:
        returns: By seat.
        acting: The agents whose action is awaited, with their rows.
        has_acted: The rows with a step that is still open.
        infos: The latest of each agent that has taken part.
    """

    returns: list[float]
    length: int = 0
    acting: dict[Any, int] = dataclasses.field(default_factory=dict)
    has_acted: set[int] = dataclasses.field(default_factory=set)
    infos: dict[Any, Mapping[str, Any]] = dataclasses.field(default_factory=dict)
    task: Any = None


class MultiAgentBatch:
    """An `EnvBatch` in which the row of an agent is `env * len(spec.agents) + seat`.

    The field `ACTING` marks the rows that are to act; the others' actions are ignored. An agent's
    step is closed by its next turn or by its `Ending`, and the reward of that call is the sum since
    its action. `Step.games` has the episodes that ended for all agents.
    """

    warnings: Sequence[str] = ()
    from_vector_function = False

    def __init__(self, settings: Env, size: int, render: bool, first: Any) -> None:
        self.size = size
        self._settings = settings
        self._can_render = render
        self._envs: list[Any] = [first]
        self._last_picture: fields.Array | None = None
        self._setups = Setups(size)
        try:
            while len(self._envs) < size:
                self._envs.append(make_another(settings, False))
            call_env(settings.id, "reset", self._describe, first=first)
        except BaseException:
            self.close()
            raise
        rows = size * len(self._seats)
        self._observation = {field.name: field.blank(rows) for field in self.spec.stepped}
        self._reward = np.zeros(rows)
        self._terminated, self._truncated = np.zeros((2, rows), bool)
        self._progress = [_Progress([]) for _ in range(size)]
        self._endings: list[Ending] = []
        self._actions: Any = ()

    def set_up(self, setup: EpisodeSetup) -> None:
        self._setups.newest = setup

    def reset(self, seeds: Sequence[int]) -> fields.Observation:
        self._observation[fields.ACTING].fill(False)
        self._last_picture = None
        for env, seed in zip(range(self.size), seeds, strict=True):
            self._start(env, int(seed))
        return self._observation

    def send(self, actions: fields.Array) -> None:
        field = self.spec.action
        self._actions = np.array(actions, field.dtype).reshape(len(self._reward), *field.shape)

    def receive(self) -> Step:
        return call_env(self._settings.id, "step", self._step)

    def _step(self) -> Step:
        for values in (
            self._observation[fields.ACTING],
            self._reward,
            self._terminated,
            self._truncated,
        ):
            values.fill(0)
        self._endings = []
        games = []
        for env, progress in enumerate(self._progress):
            acting, progress.acting = progress.acting, {}
            actions = {agent: self._action_of(row) for agent, row in acting.items()}
            progress.has_acted.update(acting.values())
            progress.length += 1
            is_last = progress.length == self._settings.max_episode_steps
            self._take(env, self._turns[env].step(actions, is_last))
            if not progress.acting:
                games.append(self._finish(env))
        flags = self._terminated, self._truncated
        return Step(self._observation, self._reward, *flags, self._endings, games=games)

    def _action_of(self, row: int) -> Any:
        view = self._views[row % len(self._views)]
        return as_env_action(view.spec.action, view.action_in(self._actions[row]))

    def render(self) -> fields.Array | None:
        """Returns a picture; after an episode's last step, the one that it ended with."""
        picture, self._last_picture = self._last_picture, None
        if picture is None and self._can_render:
            picture = picture_of(self._envs[0])
        self._can_render = picture is not None
        return picture

    def close(self) -> None:
        close_all(self._envs, self._settings)

    def _describe(self, first: Any) -> None:
        """Resets the first environment, since only that shows the state and an undeclared mask."""
        declared = pettingzoo.specs_by_seat(first, self._settings)
        state_of = pettingzoo.state_function(first, self._settings)
        self._turns: list[pettingzoo.Turns] = [
            pettingzoo.turns_of(env, state_of) for env in self._envs
        ]
        self._seats = {agent: seat for seat, agent in enumerate(first.possible_agents)}
        self.render_fps = frame_rate_of(first)
        acting = [turn for turn in self._turns[0].reset(0) if not turn.terminated]
        if not acting:
            raise self._no_agent()
        state = pettingzoo.state_field(acting[0].state) if self._settings.global_state else None
        masked = self._find_masks(declared, acting)
        self.spec = seats.joined(
            [dataclasses.replace(x, masked=masked[x], global_state=state) for x in declared]
        )
        self._views = [seats.SeatView.of(self.spec, seat) for seat in range(len(declared))]

    def _find_masks(
        self, declared: Sequence[fields.EnvSpec], acting: list[pettingzoo.Turn]
    ) -> dict[fields.EnvSpec, bool]:
        """Returns whether each kind of agent has a mask. It plays until each has had a turn."""
        random = np.random.default_rng(0)
        masked: dict[fields.EnvSpec, bool] = {}
        kinds = set(declared)
        for _ in range(_MOST_TRIAL_STEPS):
            specs = [declared[self._seat_of(turn)] for turn in acting]
            for turn, spec in zip(acting, specs, strict=True):
                has_mask = spec.masked or (spec.action.has_choices and self._has_mask(turn))
                masked.setdefault(spec, has_mask)
            if len(masked) == len(kinds):
                break
            actions = {}
            for turn, spec in zip(acting, specs, strict=True):
                mask = self._mask(turn, spec) if masked[spec] else None
                action = random_action(
                    dataclasses.replace(spec.action, widest_range=0), mask, random
                )
                actions[turn.agent] = as_env_action(spec.action, action)
            acting = _to_act(self._turns[0].step(actions, False)) or _to_act(
                self._turns[0].reset(None)
            )
        return {spec: masked.get(spec, spec.masked) for spec in kinds}

    def _seat_of(self, turn: pettingzoo.Turn) -> int:
        if (seat := self._seats.get(turn.agent)) is None:
            raise EnvError(f"The agent {turn.agent!r} is not in `possible_agents`. Add it.")
        return seat

    def _start(self, env: int, seed: int | None) -> None:
        self._setups.before_reset(env, self._envs[env])
        progress = self._progress[env] = _Progress([0.0] * len(self._seats))
        call_env(self._settings.id, "reset", lambda: self._take(env, self._turns[env].reset(seed)))
        if not progress.acting:
            raise self._no_agent()
        progress.task = self._task_in(progress).get(self._settings.task_key or "")

    def _take(self, env: int, turns: list[pettingzoo.Turn]) -> None:
        progress = self._progress[env]
        for turn in turns:
            seat = self._seat_of(turn)
            row = env * len(self._seats) + seat
            progress.returns[seat] += turn.reward
            if turn.is_present:
                progress.infos[turn.agent] = turn.info
            has_ended = turn.terminated or turn.truncated
            if row in progress.has_acted:
                progress.has_acted.remove(row)
                self._reward[row] = turn.reward
                if has_ended:
                    self._end(row, turn, seat)
            if not has_ended:
                progress.acting[turn.agent] = row
                self._observation[fields.ACTING][row] = True
                for name, leaf in self._leaves(turn, seat).items():
                    self._observation[name][row] = leaf

    def _end(self, row: int, turn: pettingzoo.Turn | None, seat: int) -> None:
        # Nothing reads a terminal observation, so the agent's previous one stands in.
        last = {f.name: np.array(self._observation[f.name][row]) for f in self.spec.recorded}
        if turn and turn.truncated:
            self._truncated[row] = True
            last |= self._leaves(turn, seat)
        else:
            self._terminated[row] = True
        self._endings.append(Ending(row, last, {}))

    def _finish(self, env: int) -> Game:
        progress = self._progress[env]
        settings = self._settings
        for row in sorted(progress.has_acted):  # They were removed without being told.
            self._end(row, None, row % len(self._seats))
        by_agent = [
            observations.metrics_of(settings.info_metrics, info) for info in progress.infos.values()
        ]
        metrics = {
            name: math.fsum(values) / len(values)
            for name in settings.info_metrics
            if (values := [each[name] for each in by_agent if name in each])
        }
        self._setups.add_level(env, metrics)
        task = observations.task_of(settings.task_key, self._task_in(progress), progress.task)
        if env == 0 and self._can_render:
            self._last_picture = picture_of(self._envs[0])
        absent = [seat for agent, seat in self._seats.items() if agent not in progress.infos]
        self._start(env, None)
        return Game(env, progress.returns, progress.length, metrics, task, absent)

    def _task_in(self, progress: _Progress) -> Mapping[str, Any]:
        key = self._settings.task_key
        return next((info for info in progress.infos.values() if key in info), {})

    def _leaves(self, turn: pettingzoo.Turn, seat: int) -> fields.Observation:
        view = self._views[seat]
        spec = view.spec
        leaves = observations.leaves_of(spec.own_observation, turn.observation)
        if spec.agent_id:
            leaves[fields.AGENT_ID] = np.array(seat)
        if spec.global_state:
            leaves |= observations.leaves_of([spec.global_state], {fields.GLOBAL_STATE: turn.state})
        if spec.masked:
            leaves[fields.ACTION_MASK] = self._mask(turn, spec)
        elif self._has_mask(turn) and spec.action.has_choices:
            raise _mask_at_times()
        return view.in_batch(leaves)

    def _has_mask(self, turn: pettingzoo.Turn) -> bool:
        return fields.ACTION_MASK in turn.info or observations.has_undeclared_mask(
            turn.observation, self._settings
        )

    def _mask(self, turn: pettingzoo.Turn, spec: fields.EnvSpec) -> fields.Array:
        given = observations.mask_in(turn.observation)
        given = turn.info.get(fields.ACTION_MASK) if given is None else given
        mask = None if given is None else observations.mask_of(spec.action, given)
        if turn.truncated:
            return observations.last_mask(spec.action, mask)
        if mask is None:
            raise _mask_at_times()
        observations.check_masks(spec, {fields.ACTION_MASK: mask})
        return mask

    def _no_agent(self) -> EnvError:
        return EnvError(f"No agent of {self._settings.id} is to act after reset(). Fill `agents`.")


def _to_act(turns: list[pettingzoo.Turn]) -> list[pettingzoo.Turn]:
    return [turn for turn in turns if not (turn.terminated or turn.truncated)]


def _mask_at_times() -> EnvError:
    return EnvError("The action_mask comes only at times. Give it at every agent's every turn.")
