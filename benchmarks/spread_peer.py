"""Stable-Baselines3's PPO on simple_spread, with weights that the agents share.

It runs in the peers' environment: `spread_peer.py STEPS SEED FIRST_EPISODE EPISODES OUTPUT`.
"""

import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mpe2 import simple_spread_v4
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

_ENVS = 16


class _AgentsAsEnvs(VecEnv):
    """Each agent of each environment is one row, as SuperSuit arranges them."""

    def __init__(self, seed: int) -> None:
        self._envs = [simple_spread_v4.parallel_env() for _ in range(_ENVS)]
        first, self._first_seed = self._envs[0], seed * _ENVS
        self._agents = first.possible_agents
        spaces = first.observation_space(self._agents[0]), first.action_space(self._agents[0])
        super().__init__(_ENVS * len(self._agents), *spaces)

    def reset(self) -> Any:
        seen = [env.reset(seed=self._first_seed + i)[0] for i, env in enumerate(self._envs)]
        return np.stack([each[agent] for each in seen for agent in self._agents])

    def step_async(self, actions: Any) -> None:
        self._actions = actions.reshape(_ENVS, -1)

    def step_wait(self) -> Any:
        rows = []
        for env, actions in zip(self._envs, self._actions, strict=True):
            last, rewards, *_ = env.step(dict(zip(self._agents, actions, strict=True)))
            is_over = not env.agents
            seen = env.reset()[0] if is_over else last
            for agent in self._agents:
                cut = {"terminal_observation": last[agent], "TimeLimit.truncated": True}
                rows.append((seen[agent], rewards[agent], is_over, cut if is_over else {}))
        *arrays, infos = zip(*rows, strict=True)
        return *map(np.array, arrays), list(infos)

    def get_attr(self, attr_name: str, indices: Any = None) -> list[None]:
        return [None] * self.num_envs

    def env_is_wrapped(self, wrapper_class: Any, indices: Any = None) -> list[bool]:
        return [False] * self.num_envs

    def _unused(self, *_: Any, **__: Any) -> Any:
        pass

    close = set_attr = env_method = _unused


def main(steps: int, seed: int, first_episode: int, episodes: int, output: Path) -> None:
    """Its settings are those of simple_spread_ppo.gin, as nearly as its 48 rows allow."""
    torch.set_num_threads(1)
    envs = VecNormalize(_AgentsAsEnvs(seed), gamma=0.9)
    model = PPO(
        "MlpPolicy",
        envs,
        n_steps=96,
        batch_size=512,
        n_epochs=8,
        learning_rate=lambda left: 0.002 * left,
        gamma=0.9,
        gae_lambda=0.8,
        ent_coef=0.01,
        policy_kwargs={"net_arch": [128, 128]},
        seed=seed,
    ).learn(steps)
    env, total = simple_spread_v4.parallel_env(), 0.0
    for episode in range(first_episode, first_episode + episodes):
        seen = env.reset(seed=episode)[0]
        while agents := env.agents:
            batch = envs.normalize_obs(np.stack([seen[agent] for agent in agents]))
            actions = model.predict(batch, deterministic=True)[0]
            seen, rewards, *_ = env.step(dict(zip(agents, actions, strict=True)))
            total += sum(rewards.values())
    output.write_text(json.dumps({"return": total / episodes}))


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]), int(sys.argv[4]), Path(sys.argv[5]))
