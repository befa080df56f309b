"""Measures one peer once. It runs in .venv-peers, given a JSON request and a file to answer in."""

import json
import sys
import time
from importlib import metadata
from pathlib import Path
from typing import Any

import stable_baselines3
import torch
from stable_baselines3.common.callbacks import BaseCallback

from benchmarks.peer_envs import make_vec_env
from benchmarks.window import Mark, Window, steps_per_s

# Both libraries are far faster at SAC when they take steps and updates in runs.
_SAC_TRAIN_FREQ = 32


class Stopwatch(BaseCallback):
    """Marks the start of each rollout, when every earlier step has been trained on."""

    def __init__(self, window: Window) -> None:
        super().__init__()
        self._window = window
        self._marks: list[Mark] = []
        self.ends: tuple[Mark, Mark] | None = None

    def _on_rollout_start(self) -> None:
        self._marks.append(Mark(time.perf_counter(), self.model.num_timesteps))
        self.ends = self._window.find(self._marks)

    def _on_step(self) -> bool:
        return self.ends is None


def make_model(library: str, vector: str, settings: dict[str, Any]) -> Any:
    """Returns the peer's model for a workload's gin bindings."""
    if library == "sbx":
        import jax
        import sbx

        algorithms, activations = sbx, {"tanh": jax.nn.tanh, "relu": jax.nn.relu}
    else:
        algorithms, activations = stable_baselines3, {"tanh": torch.nn.Tanh, "relu": torch.nn.ReLU}

    n_envs = settings["Collection.collectors"] * settings["Collection.envs_per_collector"]
    env = make_vec_env(settings["Env.id"], n_envs, vector)
    shared = {
        "policy": "CnnPolicy" if "Policy.cnn" in settings else "MlpPolicy",
        "env": env,
        "seed": 0,
        "device": "cpu",
        "policy_kwargs": {
            "net_arch": settings["Policy.net_arch"],
            "activation_fn": activations[settings["Policy.activation_fn"]],
        },
    }
    if settings["Run.algorithm"] == "ppo":
        return algorithms.PPO(
            n_steps=settings["PPO.n_steps"] // n_envs,
            batch_size=settings["PPO.batch_size"],
            n_epochs=settings["PPO.n_epochs"],
            **shared,
        )
    return algorithms.SAC(
        batch_size=settings["SAC.batch_size"],
        buffer_size=settings["SAC.buffer_size"],
        learning_starts=settings["SAC.learning_starts"],
        train_freq=max(1, _SAC_TRAIN_FREQ // n_envs),
        gradient_steps=round(max(_SAC_TRAIN_FREQ, n_envs) * settings["SAC.updates_per_step"]),
        **shared,
    )


def main() -> None:
    request = json.loads(sys.argv[1])
    peer, settings = request["peer"], request["settings"]
    torch.set_num_threads(peer["threads"])
    torch.distributions.Distribution.set_default_validate_args(False)
    model = make_model(peer["library"], peer["vector"], settings)
    stopwatch = Stopwatch(Window(**request["window"]))
    model.learn(settings["Run.total_timesteps"], callback=stopwatch, log_interval=None)
    model.env.close()
    if stopwatch.ends is None:
        sys.exit("The run ended before the window closed. Raise Run.total_timesteps.")
    packages = ("stable-baselines3", "torch", "sbx-rl", "jax", "gymnasium", "numpy")
    versions = {name: metadata.version(name) for name in packages}
    result = {"steps_per_s": steps_per_s(*stopwatch.ends), "versions": versions}
    Path(sys.argv[2]).write_text(json.dumps(result))


if __name__ == "__main__":
    main()
