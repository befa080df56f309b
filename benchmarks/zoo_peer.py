"""Trains one peer with the zoo's settings, in .venv-peers, given a JSON request.

It writes greedy episodes to a Monitor file, whose clock leaves out the time that they take.
"""

import json
import sys
import time
from pathlib import Path
from typing import Any

import torch
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecNormalize, sync_envs_normalization

from benchmarks.peer import library_parts
from benchmarks.peer_envs import make_vec_env

# SBX's PPO has no state-dependent noise.
_NOT_IN_SBX_PPO = ("use_sde", "sde_sample_freq")


class Scorer(BaseCallback):
    """Plays `episodes` every `freq` steps, and once more when its clock passes `deadline`."""

    def __init__(self, env: Any, monitor: Path, freq: int, episodes: int, deadline: float) -> None:
        super().__init__()
        self._deadline = deadline
        self._env = env
        self._monitor = monitor
        self._freq = self._due = freq
        self._episodes = episodes
        self._started = time.time()
        self._paused_s = 0.0
        monitor.write_text(f"#{json.dumps({'t_start': self._started})}\nr,l,t\n")

    def _on_step(self) -> bool:
        is_late = time.time() - self._paused_s > self._deadline
        if self.num_timesteps < self._due and not is_late:
            return True
        self._due += self._freq
        paused_at = time.time()
        if self.model.get_vec_normalize_env():
            sync_envs_normalization(self.training_env, self._env)
        played = evaluate_policy(
            self.model, self._env, self._episodes, return_episode_rewards=True, warn=False
        )
        seconds = paused_at - self._started - self._paused_s
        with self._monitor.open("a") as file:
            file.writelines(f"{r},{length},{seconds}\n" for r, length in zip(*played, strict=True))
        self._paused_s += time.time() - paused_at
        return not is_late


def main() -> None:
    request = json.loads(sys.argv[1])
    peer, settings = request["peer"], request["settings"]
    torch.set_num_threads(peer["threads"])
    torch.distributions.Distribution.set_default_validate_args(False)
    algorithms, activations = library_parts(peer["library"])
    env = make_vec_env(request["env"], settings.pop("n_envs", 1), peer["vector"])
    scored = make_vec_env(request["env"], 1, "dummy")
    if settings.pop("normalize", False):
        env = VecNormalize(env, gamma=settings.get("gamma", 0.99))
        scored = VecNormalize(scored, training=False, norm_reward=False)
    if settings.pop("anneal", False):
        first = settings["learning_rate"]
        settings["learning_rate"] = lambda left: left * first
    policy = settings.get("policy_kwargs", {})
    if "activation_fn" in policy:
        policy["activation_fn"] = activations[policy["activation_fn"]]
    if peer["library"] == "sbx" and request["algorithm"] == "ppo":
        settings = {name: x for name, x in settings.items() if name not in _NOT_IN_SBX_PPO}
    kind = getattr(algorithms, request["algorithm"].upper())
    model = kind("MlpPolicy", env, seed=request["seed"], device="cpu", **settings)
    monitor = Path(request["monitor"])
    scorer = Scorer(scored, monitor, request["freq"], request["episodes"], request["deadline"])
    model.learn(request["steps"], callback=scorer, log_interval=None)


if __name__ == "__main__":
    main()
