"""Gives PettingZoo's parallel and turn-based environments one interface, without importing them."""

import abc
import copy
import dataclasses
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from distributed.config.errors import EnvError, SettingsError
from distributed.config.settings.shared import Env
from distributed.envs.adapters.kinds import is_turn_based
from distributed.envs.spec import fields
from distributed.envs.spec.observations import number_of
from distributed.envs.spec.spaces import space_kind, spec_of

_MOST_EXITS_PER_AGENT = 10
StateFunction = Callable[[Any, Callable[[], Mapping[Any, Any]]], Any]
"""Makes `Turn.state` from the environment and a function that gives every agent's observation."""
_LARGEST_STATE = 16_384


class Turn(NamedTuple):
    """What an agent is told: that it acts next or, with either flag, that its episode is over.

    Attributes:
        observation: None if it has terminated.
        reward: The sum since its last turn.
        state: What the critic sees besides, if anything.
        is_present: False if it is only given a reward, having left or not yet joined.
    """

    agent: Any
    observation: Any
    reward: float
    terminated: bool
    truncated: bool
    info: Mapping[str, Any]
    state: Any = None
    is_present: bool = True


class Turns(abc.ABC):
    """The episode is over when none of the turns that a call returns is one to act."""

    def __init__(self, env: Any, state_of: StateFunction) -> None:
        self.env, self._state_of = env, state_of

    @abc.abstractmethod
    def reset(self, seed: int | None) -> list[Turn]: ...

    @abc.abstractmethod
    def step(self, actions: Mapping[Any, Any], is_last: bool) -> list[Turn]:
        """Takes an action for each agent that is to act. With `is_last`, truncates them all."""


def turns_of(env: Any, state_of: StateFunction) -> Turns:
    return (_TurnBased if is_turn_based(env) else _Parallel)(env, state_of)


class _Parallel(Turns):
    """An agent that leaves `agents` with neither flag is away, and its last step stays open."""

    def reset(self, seed: int | None) -> list[Turn]:
        observations, infos = _dicts("reset", self.env.reset(seed=seed), "observations, infos")
        self._away: dict[Any, Turn] = {}
        return self._turns((), False, observations, {}, {}, {}, infos)

    def step(self, actions: Mapping[Any, Any], is_last: bool) -> list[Turn]:
        names = "observations, rewards, terminations, truncations, infos"
        return self._turns(actions, is_last, *_dicts("step", self.env.step(dict(actions)), names))

    def _turns(self, acted: Any, is_last: bool, *result: Mapping[Any, Any]) -> list[Turn]:
        observations, rewards, terminations, truncations, infos = result
        live = dict.fromkeys(self.env.agents)
        state = self._state_of(self.env, lambda: observations)
        flagged = {
            agent for flags in (terminations, truncations) for agent in flags if flags[agent]
        }
        goes_on = not is_last and not flagged.issuperset(live)
        turns = []
        for agent in dict.fromkeys([*acted, *live, *self._away, *rewards]):
            reward = number_of("reward", rewards.get(agent, 0.0))
            info = infos.get(agent) or {}
            earlier = self._away.pop(agent, None)
            if earlier:
                reward += earlier.reward
                info = info if agent in live else info or earlier.info
            has_open_step = agent in acted or earlier is not None
            if has_open_step and goes_on and not (agent in live or agent in flagged):
                self._away[agent] = Turn(agent, None, reward, True, False, info)
                continue
            truncated = bool(truncations.get(agent))
            terminated = bool(terminations.get(agent)) or not (truncated or agent in live)
            # One that is only rewarded has no step to bootstrap, and one away may have no view.
            terminated |= truncated and not (agent in acted or (earlier and agent in observations))
            if not terminated and agent not in observations:
                raise EnvError(f"The agent {agent!r} has not terminated, but has no observation.")
            seen = None if terminated else observations[agent]
            truncated = (truncated or is_last) and not terminated
            is_present = has_open_step or agent in live
            turns.append(Turn(agent, seen, reward, terminated, truncated, info, state, is_present))
        return turns


class _TurnBased(Turns):
    def reset(self, seed: int | None) -> list[Turn]:
        self.env.reset(seed=seed)
        # Only the selected agent can be asked for its reward, and a cut needs everyone's.
        self._since_action: dict[Any, float] = {}
        self._has_open_step: dict[Any, None] = {}
        self._has_been_away: set[Any] = set()
        return self._until_an_agent_acts()

    def step(self, actions: Mapping[Any, Any], is_last: bool) -> list[Turn]:
        env = self.env
        sums = self._since_action
        ((acting, action),) = actions.items()
        env.step(action)
        sums[acting] = 0.0
        self._has_open_step[acting] = None
        for agent, reward in env.rewards.items():
            sums[agent] = sums.get(agent, 0.0) + number_of("reward", reward)
        self._has_been_away |= self._has_open_step.keys() - env.agents
        if not is_last:
            return self._until_an_agent_acts()
        return [
            self._turn(agent, sums.get(agent, 0.0), env.terminations[agent], True, env.infos[agent])
            for agent in env.agents
        ] + self._last_turns_of_the_absent()

    def _until_an_agent_acts(self) -> list[Turn]:
        env = self.env
        turns: list[Turn] = []
        cut_state = None
        for _ in range(_MOST_EXITS_PER_AGENT * len(env.possible_agents)):
            if not env.agents:
                return turns + self._last_turns_of_the_absent()
            turn = self._turn(env.agent_selection, *env.last(observe=False)[1:])
            if turn.agent in self._has_been_away:  # Its sum in the environment may have been reset.
                self._has_been_away.remove(turn.agent)
                turn = turn._replace(reward=self._since_action[turn.agent])
            self._has_open_step.pop(turn.agent, None)
            if turn.truncated:  # They were cut in one state, which removing them would change.
                cut_state = turn.state if cut_state is None else cut_state
                turn = turn._replace(state=cut_state)
            turns.append(turn)
            if not (turn.terminated or turn.truncated):
                return turns
            self._since_action.pop(turn.agent, None)  # It may join again.
            env.step(None)
        raise EnvError(
            f"The agent {env.agent_selection!r} has ended, but step(None) does not remove it from "
            "`agents`. Call self._was_dead_step(action) for it."
        )

    def _last_turns_of_the_absent(self) -> list[Turn]:
        """Ends the agents that left `agents` with neither flag, with all they were given since."""
        absent = [agent for agent in self._has_open_step if agent not in self.env.agents]
        return [
            Turn(agent, None, self._since_action[agent], True, False, {}, is_present=False)
            for agent in absent
        ]

    def _turn(self, agent: Any, reward: Any, terminated: Any, truncated: Any, info: Any) -> Turn:
        env = self.env
        reward = number_of("reward", reward)
        if terminated:
            return Turn(agent, None, reward, True, False, info or {})
        state = self._state_of(env, lambda: {each: self._kept(each) for each in env.agents})
        seen = self._kept(agent) if truncated else env.observe(agent)
        return Turn(agent, seen, reward, False, bool(truncated), info or {}, state)

    def _kept(self, agent: Any) -> Any:
        """Returns a copy of an agent's observation, as all may come in one buffer."""
        return copy.deepcopy(self.env.observe(agent))


def _dicts(method: str, result: Any, names: str) -> tuple[Mapping[Any, Any], ...]:
    is_sized = isinstance(result, tuple) and len(result) == names.count(",") + 1
    if not (is_sized and all(isinstance(each, Mapping) for each in result)):
        raise EnvError(
            f"{method}() returned {result!r:.200}. It must return ({names}), each a dict by agent."
        )
    return tuple(result)


def specs_by_seat(env: Any, settings: Env) -> list[fields.EnvSpec]:
    """Describes each agent's spaces, but for the global state and a mask in its infos.

    Raises:
        SettingsError: The environment does not list its agents.
    """
    agents = list(getattr(env, "possible_agents", None) or ())
    names = tuple(map(str, agents))
    if not names or len(set(names)) < len(names):
        raise SettingsError(
            f"{settings.id} must list each agent that can ever take part once, in "
            f"`possible_agents`. It has {agents!r:.200}."
        )
    specs = (spec_of(env.observation_space(agent), env.action_space(agent)) for agent in agents)
    specs = (dataclasses.replace(spec, agents=names) for spec in specs)
    return list(map(_with_agent_id, specs) if settings.agent_id else specs)


def _with_agent_id(spec: fields.EnvSpec) -> fields.EnvSpec:
    if any(field.name == fields.AGENT_ID for field in spec.observation):
        raise SettingsError(
            f"Env.agent_id adds the field {fields.AGENT_ID!r}, which the observation has already."
        )
    own = fields.Field(fields.AGENT_ID, "discrete", (), "int64", (0,), (len(spec.agents) - 1,))
    return dataclasses.replace(spec, observation=(*spec.observation, own), agent_id=True)


def state_function(env: Any, settings: Env) -> StateFunction:
    """Returns what makes the flat vector that `Env.global_state` asks for."""
    if settings.global_state is None:
        return lambda *_: None
    if settings.global_state == "state":
        return _own_state
    from gymnasium.spaces import flatdim, flatten

    spaces = {agent: env.observation_space(agent) for agent in env.possible_agents}
    absent = {agent: np.zeros(flatdim(space), np.float32) for agent, space in spaces.items()}

    def flat(agent: Any, observation: Any) -> Any:
        if observation is None:
            return absent[agent]
        # An observation may come in a dict beside an undeclared action mask.
        is_wrapped = isinstance(observation, Mapping) and space_kind(spaces[agent]) != "Dict"
        declared = observation[fields.PLAIN_OBSERVATION] if is_wrapped else observation
        return flatten(spaces[agent], declared)

    def joined(env: Any, observe: Callable[[], Mapping[Any, Any]]) -> fields.Array:
        seen = observe()
        parts = [flat(agent, seen.get(agent)) for agent in spaces]
        return np.concatenate(parts, dtype=np.float32)

    return joined


def state_field(state: fields.Array) -> fields.Field:
    if not 0 < state.size <= _LARGEST_STATE:
        raise SettingsError(
            f"Env.global_state gives {state.size:,} numbers, and the critic takes from 1 to "
            f"{_LARGEST_STATE:,} as a vector. Give the environment a smaller state(), and set "
            "Env.global_state = 'state'."
        )
    return fields.Field(
        fields.GLOBAL_STATE, "box", state.shape, "float32", (-math.inf,), (math.inf,)
    )


def _own_state(env: Any, _: Any) -> fields.Array:
    try:
        return np.array(env.state(), np.float32).ravel()
    except (NotImplementedError, TypeError, ValueError) as error:
        raise SettingsError(
            f"Env.global_state = 'state' needs a state() that returns an array ({error}). "
            "Give the environment one, or use 'observations'."
        ) from error
