"""Small PettingZoo environments with known answers."""

import os
import random

import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv, ParallelEnv

from tests.support.known_answers import Privileged


class _Shared:
    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012
    render_mode = None

    def observation_space(self, agent):
        return self.seen

    def action_space(self, agent):
        return self.done

    def close(self):
        pass

    def _seed(self, seed):
        if seed is not None:
            self.random = np.random.default_rng(seed)


class _Crowd(_Shared):
    """Agents come, go and come back at random, and every action changes what follows."""

    seen, done = spaces.Box(0, np.inf, (4,), np.float64), spaces.Discrete(3)

    def __init__(self, agents=3, churn=0.2):
        self.possible_agents, self.churn = [f"agent {i}" for i in range(agents)], churn

    def _begin(self, seed):
        self._seed(seed)
        self.game, self.tick, self.history = self.random.integers(2**30), 0, 0
        self.agents = self.possible_agents[: self.random.integers(len(self.possible_agents)) + 1]

    def observe(self, agent):
        return np.array(
            [self.game, self.possible_agents.index(agent), self.tick, self.history], float
        )

    def state(self):
        return np.array([[self.tick, len(self.possible_agents)]])

    def _info(self):
        return {"action_mask": np.arange(3) != self.random.integers(3), "ticks": self.tick}

    def _move(self, actions):
        """Returns who terminates, who is truncated and who joins."""
        self.tick, self.history = self.tick + 1, (3 * self.history + sum(actions)) % 1009
        draws = dict(
            zip(self.possible_agents, self.random.random(len(self.possible_agents)), strict=True)
        )
        terminations = {a: draws[a] < self.churn / 2 or self.tick > 20 for a in self.agents}
        truncations = {a: draws[a] > 1 - self.churn / 2 for a in self.agents}
        absent = [a for a in self.possible_agents if a not in self.agents and self.tick <= 20]
        return terminations, truncations, [a for a in absent if draws[a] < self.churn]


class ParallelCrowd(_Crowd, ParallelEnv):
    def reset(self, seed=None, options=None):
        self._begin(seed)
        return {a: self.observe(a) for a in self.agents}, {a: self._info() for a in self.agents}

    def step(self, actions):
        assert list(actions) == self.agents
        terminations, truncations, joining = self._move(actions.values())
        told = self.agents + joining
        self.agents = [a for a in told if not (terminations.get(a) or truncations.get(a))]
        rewards = {a: float(self.random.integers(-3, 4)) for a in told}
        flags = ({a: each.get(a, False) for a in told} for each in (terminations, truncations))
        return {a: self.observe(a) for a in told}, rewards, *flags, {a: self._info() for a in told}


class TurnCrowd(_Crowd, AECEnv):
    """Any agent may be next, and everyone is rewarded on every turn."""

    def reset(self, seed=None, options=None):
        self._begin(seed)
        self.rewards, self._cumulative_rewards = {}, {}
        self.terminations, self.truncations, self.infos = {}, {}, {}
        self._admit(self.agents)
        self.agent_selection = self.agents[0]

    def _admit(self, agents):
        for agent in agents:
            self.rewards[agent] = self._cumulative_rewards[agent] = 0.0
            self.terminations[agent] = self.truncations[agent] = False
            self.infos[agent] = self._info()

    def step(self, action):
        agent = self.agent_selection
        if self.terminations[agent] or self.truncations[agent]:
            self._was_dead_step(action)
            return
        assert self.infos[agent]["action_mask"][action]
        self._cumulative_rewards[agent] = 0.0
        self.terminations, self.truncations, joining = self._move([action])
        self.agents = self.agents + joining
        self._admit(joining)
        self.rewards = {a: float(self.random.integers(-3, 4)) for a in self.agents}
        self.infos = {a: self._info() for a in self.agents}
        self._accumulate_rewards()
        staying = [a for a in self.agents if not (self.terminations[a] or self.truncations[a])]
        self.agent_selection = str(self.random.choice(staying or self.agents))
        self._deads_step_first()


class Nim(_Shared, AECEnv):
    """Take 1 to 3 stones; the last one wins. The perfect move leaves a multiple of 4."""

    MOST = 11
    seen = spaces.Dict(observation=spaces.Discrete(MOST + 1), action_mask=spaces.MultiBinary(3))
    done = spaces.Discrete(3, start=1)

    def __init__(self, stones=None, render_mode=None, crash_file=None):
        self.possible_agents, self.stones = ["first", "second"], stones
        self.render_mode, self.crash_file = render_mode, crash_file

    def reset(self, seed=None, options=None):
        self._seed(seed)
        self.pile = self.stones or int(self.random.integers(1, self.MOST + 1))
        self.agents, self.agent_selection = self.possible_agents[:], "first"
        self.rewards, self._cumulative_rewards = (dict.fromkeys(self.agents, 0) for _ in range(2))
        self.terminations, self.truncations = (dict.fromkeys(self.agents, False) for _ in range(2))
        self.infos = {agent: {} for agent in self.agents}

    def observe(self, agent):
        return {"observation": self.pile, "action_mask": np.arange(1, 4) <= self.pile}

    def step(self, action):
        agent = self.agent_selection
        if self.terminations[agent]:
            self._was_dead_step(action)
            return
        assert 1 <= action <= min(3, self.pile)
        if self.crash_file and os.path.exists(self.crash_file) and self.pile < self.stones - 3:
            os.remove(self.crash_file)
            os._exit(1)
        self.pile -= action
        (self.agent_selection,) = set(self.agents) - {agent}
        if not self.pile:
            self.rewards = {agent: 1, self.agent_selection: -1}
            self.terminations = dict.fromkeys(self.agents, True)
            self._accumulate_rewards()

    def render(self):
        return np.full((32, 32, 3), 20 * self.pile, np.uint8)


def perfect_nim(pile, action_mask):
    return pile % 4 or random.choice(np.flatnonzero(action_mask)) + 1


def greedy_nim(pile, action_mask):
    return 4


def needs_no_arguments():
    return 1


class Roles(_Shared, ParallelEnv):
    """All see one cue at first. After `delay` steps, each must name it plus its own number."""

    seen = spaces.Discrete(4)

    def __init__(self, delay=0, composite=False, continuous=False):
        self.possible_agents, self.delay = ["a", "b", "c"], delay
        self.done = spaces.Box(0, 2, ()) if continuous else spaces.Discrete(3)
        if composite:
            self.done = spaces.Dict(name=self.done, volume=spaces.Box(-1, 1, (1,)))

    def reset(self, seed=None, options=None):
        self._seed(seed)
        self.agents, self.cue, self.tick = self.possible_agents[:], self.random.integers(3), 0
        return dict.fromkeys(self.agents, self.cue), {agent: {} for agent in self.agents}

    def state(self):
        return np.array([self.cue, self.tick])

    def step(self, actions):
        assert all(self.done.contains(action) for action in actions.values())
        agents, is_over, self.tick = self.agents, self.tick == self.delay, self.tick + 1
        named = [a["name"] if isinstance(a, dict) else a for a in actions.values()]
        is_right = [abs(name - (self.cue + i) % 3) < 0.5 for i, name in enumerate(named)]
        rewards = {a: float(is_over and right) for a, right in zip(agents, is_right, strict=True)}
        self.agents = [] if is_over else agents
        flags = dict.fromkeys(agents, is_over), dict.fromkeys(agents, False)
        return dict.fromkeys(agents, 3), rewards, *flags, {agent: {} for agent in agents}


class Shares(Roles):
    """The agents split a prize of 6 by the size of their claims."""

    def step(self, actions):
        seen, _, *rest = super().step(actions)
        total = sum(actions.values()) + len(actions)
        return seen, {agent: 6 * (claim + 1) / total for agent, claim in actions.items()}, *rest


class Faulty(Roles):
    def __init__(self, fault):
        super().__init__(delay=3)
        self.fault = fault
        if fault == "no agents":
            self.possible_agents = []

    def state(self):
        return ParallelEnv.state(self)

    def step(self, actions):
        result = super().step(actions)
        if self.fault == "stranger":
            result[1]["z"] = 1.0
        if self.fault == "unseen":
            del result[0]["b"]
        if self.fault == "nan":
            result[1]["b"] = np.nan
        return result[:4] if self.fault == "old api" else result


class Rewarded(Roles):
    """The agent c never joins, but has a reward of 0 at the end."""

    def reset(self, seed=None, options=None):
        seen, infos = super().reset(seed)
        self.agents = ["a", "b"]
        return seen, infos

    def step(self, actions):
        seen, _, *rest = super().step(actions)
        return seen, {"a": -1.0, "b": -5.0, "c": 0.0}, *rest


class OneBuffer(TurnCrowd):
    """Gives every observation in the same array. With `cut_at`, it then truncates everyone."""

    def __init__(self, cut_at=None):
        super().__init__(agents=3, churn=0)
        self.buffer, self.cut_at = np.zeros(4), cut_at

    def _begin(self, seed):
        super()._begin(seed)
        self.agents = self.possible_agents[:]

    def observe(self, agent):
        self.buffer[:] = super().observe(agent)
        return self.buffer

    def _move(self, actions):
        terminations, _, joining = super()._move(actions)
        return terminations, dict.fromkeys(self.agents, self.tick == self.cut_at), joining


class Secretive(_Shared, ParallelEnv):
    """Two agents that each play `known_answers.Privileged`."""

    possible_agents = ("a", "b")
    seen, done = Privileged.observation_space, Privileged.action_space

    def __init__(self):
        self._own = {agent: Privileged() for agent in self.possible_agents}

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        seeds = (None, None) if seed is None else (2 * seed, 2 * seed + 1)
        seen = {a: self._own[a].reset(seed=s)[0] for a, s in zip(self.agents, seeds, strict=True)}
        return seen, {agent: {} for agent in self.agents}

    def step(self, actions):
        self.agents = []
        results = {agent: self._own[agent].step(action) for agent, action in actions.items()}
        return tuple({agent: each[part] for agent, each in results.items()} for part in range(5))


class _Mixed:
    """The odd seats of a crowd see one number more."""

    def _is_odd(self, agent):
        return self.possible_agents.index(agent) % 2

    def observation_space(self, agent):
        return spaces.Box(0, np.inf, (5,), np.float64) if self._is_odd(agent) else self.seen

    def observe(self, agent):
        return np.append(super().observe(agent), [7] * self._is_odd(agent))


class MixedParallelCrowd(_Mixed, ParallelCrowd):
    pass


class MixedTurnCrowd(_Mixed, TurnCrowd):
    pass


class Duet(_Shared, ParallelEnv):
    """After `delay` steps, a singer must name its cue plus one, and two dancers their cue's sign.

    The singer takes part in one game of `singer_in`.
    """

    possible_agents = ("singer", "dancer_0", "dancer_1")
    _SINGER = spaces.Dict(observation=spaces.Discrete(4), action_mask=spaces.MultiBinary(4))

    def __init__(self, delay=0, continuous=False, singer_in=1, render_mode=None):
        self.delay, self.singer_in = delay, singer_in
        self.dance = spaces.Box(-1, 1, (1,)) if continuous else spaces.Discrete(2, start=5)

    def observation_space(self, agent):
        return self._SINGER if agent == "singer" else spaces.Box(-1, 1, (2,))

    def action_space(self, agent):
        return spaces.Discrete(4) if agent == "singer" else self.dance

    def reset(self, seed=None, options=None):
        self._seed(seed)
        self.agents = list(self.possible_agents[bool(self.random.integers(self.singer_in)) :])
        self.tick, self.note, self.sign = 0, self.random.integers(3), self.random.choice([-1, 1])
        return self._seen(), {agent: {} for agent in self.agents}

    def state(self):
        return np.array([self.note, self.sign, self.tick])

    def render(self):
        return np.full((32, 32, 3), 60 * self.note, np.uint8)

    def step(self, actions):
        assert all(self.action_space(agent).contains(x) for agent, x in actions.items())
        assert actions.get("singer") != 3
        agents, is_over, self.tick = self.agents, self.tick == self.delay, self.tick + 1
        rewards = {
            agent: float(is_over and self._is_right(agent, x)) for agent, x in actions.items()
        }
        seen, self.agents = self._seen(), [] if is_over else agents
        flags = dict.fromkeys(agents, is_over), dict.fromkeys(agents, False)
        return seen, rewards, *flags, {agent: {} for agent in agents}

    def _is_right(self, agent, action):
        if agent == "singer":
            return action == (self.note + 1) % 3
        return np.sign(action[0] if np.ndim(action) else action - 5.5) == self.sign

    def _seen(self):
        note = {"observation": 3 if self.tick else self.note, "action_mask": np.arange(4) < 3}
        sign = np.float32([0 if self.tick else self.sign, 0])
        return {agent: note if agent == "singer" else sign for agent in self.agents}


def perfect_singer(note, action_mask):
    return (note + 1) % 3
