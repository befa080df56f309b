"""Masks as people write them are obeyed, and an agent that is away keeps its rewards."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from pettingzoo import AECEnv, ParallelEnv

from distributed.config.errors import EnvError
from distributed.config.settings.shared import Env
from distributed.envs.batches.factory import open_local
from distributed.envs.spec.fields import ACTING
from distributed.envs.spec.observations import MismatchError, mask_of
from distributed.envs.spec.spaces import spec_of
from tests.support.games import Roles


class Keyhole(gymnasium.Env):
    """From the step `since` on, its observation comes with a mask that its space omits."""

    observation_space = spaces.Discrete(9)
    action_space = spaces.Discrete(3)

    def __init__(self, since=0):
        self.since = since

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return self._seen(), {}

    def step(self, action):
        self.steps += 1
        return self._seen(), 0.0, False, False, {}

    def _seen(self):
        masked = {"observation": self.steps, "action_mask": np.arange(3) == self.steps % 3}
        return masked if self.steps >= self.since else self.steps


class MaskedRoles(Roles):
    def reset(self, seed=None, options=None):
        seen, infos = super().reset(seed)
        return {a: {"observation": cue, "action_mask": [0, 1, 0]} for a, cue in seen.items()}, infos


def opened(kind, **settings):
    return open_local(Env(id=f"{__name__}:{kind.__name__}", **settings), 1)


def test_a_mask_that_the_space_omits_is_obeyed():
    batch = opened(Keyhole)
    assert batch.reset([0])["action_mask"].tolist() == [[True, False, False]]
    batch.send(np.array([0]))
    assert batch.receive().observation["action_mask"].tolist() == [[False, True, False]]
    assert not opened(Keyhole, tolerate=["undeclared_mask"]).spec.masked


@pytest.mark.parametrize("global_state", [None, "observations"])
def test_it_is_obeyed_by_several_agents(global_state):
    batch = opened(MaskedRoles, global_state=global_state)
    assert batch.reset([0])["action_mask"].tolist() == [[False, True, False]] * 3


def test_one_that_first_comes_after_the_reset_is_an_error():
    batch = opened(Keyhole, kwargs={"since": 1})
    batch.reset([0])
    batch.send(np.array([0]))
    with pytest.raises(EnvError, match="comes only at times"):
        batch.receive()


@pytest.mark.parametrize("is_nested", [False, True])
def test_gymnasiums_mask_for_switches_allows_what_its_samples_take(is_nested):
    space, mask = spaces.MultiBinary([2, 2], seed=0), np.int8([[0, 1], [2, 2]])
    samples = np.reshape([space.sample(mask) for _ in range(30)], (30, 4))
    expected = [value in samples[:, element] for element in range(4) for value in (0, 1)]
    if is_nested:
        space, mask = spaces.Dict(aim=spaces.Box(0, 1), keys=space), {"aim": None, "keys": mask}
    action = spec_of(spaces.Discrete(2), space).action
    assert mask_of(action, mask).tolist() == expected


@pytest.mark.parametrize("mask", [[True, False], [3, 0], [1.0, 1.0]])
def test_one_flag_for_each_switch_is_refused_as_ambiguous(mask):
    action = spec_of(spaces.Discrete(2), spaces.MultiBinary(2)).action
    with pytest.raises(MismatchError, match="forces the value"):
        mask_of(action, mask)


class _Voyages:
    """The sailor leaves after each action, and is paid its tick on every tick, here or away."""

    metadata = {}  # noqa: RUF012
    possible_agents = ("sailor", "keeper")

    def __init__(self, back_at=(3,), length=5):
        self.back_at, self.length = back_at, length

    def observation_space(self, agent):
        return spaces.Discrete(9)

    def action_space(self, agent):
        return spaces.Discrete(2)

    def _tick(self):
        self.tick += 1
        self.agents = ["sailor"] * (self.tick in self.back_at) + ["keeper"]
        return {"sailor": float(self.tick), "keeper": 0.0}


class ParallelVoyages(_Voyages, ParallelEnv):
    def reset(self, seed=None, options=None):
        self.tick, self.agents = 0, list(self.possible_agents)
        return dict.fromkeys(self.agents, 0), {}

    def step(self, actions):
        rewards = self._tick()
        seen = dict.fromkeys(self.agents, self.tick)
        return seen, rewards, dict.fromkeys(self.agents, self.tick == self.length), {}, {}


class TurnVoyages(_Voyages, AECEnv):
    def reset(self, seed=None, options=None):
        self.tick, self.agents = 0, list(self.possible_agents)
        self._seat({})

    def observe(self, agent):
        return self.tick

    def step(self, action):
        if action is None:
            self.agents.pop(0)
            self.agent_selection = next(iter(self.agents), None)
        else:
            self._seat(self._tick())

    def _seat(self, rewards):
        self.rewards, self.agent_selection = rewards, self.agents[0]
        self._cumulative_rewards = {agent: rewards.get(agent, 0.0) for agent in self.agents}
        self.terminations = dict.fromkeys(self.agents, self.tick == self.length)
        self.truncations = dict.fromkeys(self.agents, False)
        self.infos = {agent: {} for agent in self.agents}


@pytest.mark.parametrize("kind", [ParallelVoyages, TurnVoyages])
@pytest.mark.parametrize(
    ("back_at", "limit", "expected"),
    [
        ((3,), None, [(1 + 2 + 3, False), (4 + 5, True)]),
        ((3, 5), None, [(1 + 2 + 3, False), (4 + 5, True)]),
        ((), None, [(15, True)]),
        ((3,), 4, [(1 + 2 + 3, False), (4, True)]),
    ],
)
def test_a_step_earns_all_that_comes_until_the_agents_next_turn(kind, back_at, limit, expected):
    batch = opened(kind, kwargs={"back_at": back_at}, max_episode_steps=limit)
    batch.reset([0])
    closed, games = [], []
    while not games:
        batch.send(np.zeros(2, int))
        step = batch.receive()
        games = step.games
        if step.observation[ACTING][0] or step.terminated[0]:
            closed.append((step.reward[0], step.terminated[0]))
    assert closed == expected
    assert games[0].returns == [sum(reward for reward, _ in expected), 0]
