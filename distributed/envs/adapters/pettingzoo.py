"""Gives PettingZoo's parallel and turn-based environments one interface. It imports neither."""

import abc
import copy
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from distributed.config.errors import EnvError
from distributed.envs.adapters.kinds import is_turn_based
from distributed.envs.step_values import number_of

_MOST_EXITS_PER_AGENT = 10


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


StateFunction = Callable[[Any, Callable[[], Mapping[Any, Any]]], Any]
"""Makes `Turn.state` from the environment and a function that gives every agent's observation."""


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
        env, sums = self.env, self._since_action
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
        env, reward = self.env, number_of("reward", reward)
        if terminated:
            return Turn(agent, None, reward, True, False, info or {})
        state = self._state_of(env, lambda: {each: self._kept(each) for each in env.agents})
        seen = self._kept(agent) if truncated else env.observe(agent)
        return Turn(agent, seen, reward, False, bool(truncated), info or {}, state)

    def _kept(self, agent: Any) -> Any:
        """An environment may give every agent's observation in one buffer."""
        return copy.deepcopy(self.env.observe(agent))


def _dicts(method: str, result: Any, names: str) -> tuple[Mapping[Any, Any], ...]:
    is_sized = isinstance(result, tuple) and len(result) == names.count(",") + 1
    if not (is_sized and all(isinstance(each, Mapping) for each in result)):
        raise EnvError(
            f"{method}() returned {result!r:.200}. It must return ({names}), each a dict by agent."
        )
    return tuple(result)
