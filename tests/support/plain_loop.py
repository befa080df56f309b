"""Plays PettingZoo games with no Rollcast code, to compare with what collectors record."""

import collections

import numpy as np

from tests.support import games


def last_legal(info):
    return int(np.flatnonzero(info["action_mask"])[-1])


class PlainLoop:
    """The loops of PettingZoo's manual, which note each agent's transitions and each game."""

    def __init__(self, env, seed, limit, count):
        self.transitions, self.games = collections.defaultdict(list), []
        for game in range(count):
            self.open, self.returns = {}, dict.fromkeys(env.possible_agents, 0.0)
            play = self.in_turns if isinstance(env, games.TurnCrowd) else self.in_parallel
            length = play(env, None if game else seed, limit)
            self.games.append((length, *self.returns.values()))

    def tell(self, agent, seen, reward, terminated, truncated, info):
        self.returns[agent] += reward
        if agent in self.open:
            after = None if terminated else tuple(seen)
            self.transitions[agent].append((*self.open.pop(agent), reward, after))
        if not (terminated or truncated):
            self.open[agent] = tuple(seen), last_legal(info)

    def in_parallel(self, env, seed, limit):
        seen, infos = env.reset(seed=seed)
        for agent in env.agents:
            self.tell(agent, seen[agent], 0, False, False, infos[agent])
        while env.agents and env.tick != limit:
            seen, rewards, ended, cut, infos = env.step({a: self.open[a][1] for a in env.agents})
            for a in seen:
                self.tell(a, seen[a], rewards[a], ended[a], cut[a] or env.tick == limit, infos[a])
        return env.tick

    def in_turns(self, env, seed, limit):
        env.reset(seed=seed)
        for agent in env.agent_iter():
            self.tell(agent, *env.last())
            env.step(self.open[agent][1] if agent in self.open else None)
            if env.tick == limit:
                env.truncations = dict.fromkeys(env.agents, True)
        return env.tick


class TransitionLog:
    """The transitions in a scripted policy's unrolls, by stream, in `PlainLoop`'s form."""

    def __init__(self):
        self.by_stream, self._steps_in = collections.defaultdict(list), collections.Counter()

    def add(self, unroll):
        table, before, after = unroll.observation["observation"], unroll.before, unroll.after
        for column, t in np.ndindex(unroll.reward.T.shape):
            at, stream = (t, column), unroll.env[t, column]
            following = None if unroll.terminated[at] else tuple(table[after[at]])
            step = tuple(table[before[at]]), unroll.choice[at][0], unroll.reward[at], following
            self.by_stream[stream].append(step)
            # The scripted policy's state counts the steps of the agent's own episode.
            state = unroll.extras["state"][at][0] * ~unroll.extras["first"][at]
            assert state == self._steps_in[stream]
            is_over = unroll.terminated[at] or (unroll.truncated[at] and not unroll.cut[at])
            self._steps_in[stream] = 0 if is_over else self._steps_in[stream] + 1

    def assert_starts_like(self, loops, agents):
        for stream, steps in self.by_stream.items():
            env, seat = divmod(stream, agents)
            assert steps == loops[env].transitions[f"agent {seat}"][: len(steps)]
