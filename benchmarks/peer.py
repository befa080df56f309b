"""Runs one peer once, in .venv-peers, given a JSON request.

With a `window` it writes its rate to `answer`; with a `monitor` it records its episodes there.
"""

import json
import sys
import time
from importlib import metadata
from pathlib import Path
from typing import Any

import stable_baselines3
import torch
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import VecMonitor, VecNormalize

from benchmarks.peer_envs import make_vec_env
from benchmarks.window import Mark, Window, steps_per_s

# Both libraries are far faster off-policy when they take steps and updates in runs.
_TRAIN_FREQ = 32
_NAMED_ALIKE = {
    "PPO": ("batch_size", "n_epochs", "learning_rate", "gamma", "gae_lambda", "ent_coef"),
    "SAC": ("batch_size", "buffer_size", "learning_starts", "learning_rate", "gamma", "tau"),
    "DQN": (
        *("batch_size", "buffer_size", "learning_starts", "learning_rate", "gamma"),
        *("target_update_interval", "exploration_initial_eps", "exploration_final_eps"),
    ),
}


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


def library_parts(library: str) -> tuple[Any, dict[str, Any]]:
    """Returns the module that has a library's algorithms, and its activations by name."""
    if library != "sbx":
        return stable_baselines3, {"tanh": torch.nn.Tanh, "relu": torch.nn.ReLU}
    import jax
    import sbx

    return sbx, {"tanh": jax.nn.tanh, "relu": jax.nn.relu}


def make_model(library: str, vector: str, settings: dict[str, Any], monitor: str | None) -> Any:
    """Returns the peer's model for a workload's gin bindings."""
    algorithms, activations = library_parts(library)
    n_envs = settings["Collection.collectors"] * settings["Collection.envs_per_collector"]
    env = make_vec_env(settings["Env.id"], n_envs, vector)
    if monitor:
        env = VecMonitor(env, monitor)
    section = settings["Run.algorithm"].upper()
    observations = bool(settings.get(f"{section}.normalize_observations"))
    rewards = bool(settings.get(f"{section}.normalize_rewards"))
    if observations or rewards:
        gamma = settings[f"{section}.gamma"]
        env = VecNormalize(env, norm_obs=observations, norm_reward=rewards, gamma=gamma)
    alike = (name for name in _NAMED_ALIKE[section] if f"{section}.{name}" in settings)
    shared = {
        **{name: settings[f"{section}.{name}"] for name in alike},
        "policy": "CnnPolicy" if len(env.observation_space.shape) > 1 else "MlpPolicy",
        "env": env,
        "seed": settings.get("Run.seed", 0),
        "device": "cpu",
        "policy_kwargs": {
            "net_arch": settings["Policy.net_arch"],
            "activation_fn": activations[settings["Policy.activation_fn"]],
        },
    }
    if settings.get(f"{section}.learning_rate_schedule") == "linear":
        shared["learning_rate"] = lambda left: left * settings[f"{section}.learning_rate"]
    if (n_steps := settings.get(f"{section}.n_step_returns", 1)) > 1:
        shared["n_steps"] = n_steps
    if library == "sb3_contrib":
        import sb3_contrib

        size = settings["Policy.memory_size"]
        memory = {"lstm_hidden_size": size, "shared_lstm": True, "enable_critic_lstm": False}
        shared |= {"policy": "MlpLstmPolicy", "policy_kwargs": shared["policy_kwargs"] | memory}
        return sb3_contrib.RecurrentPPO(n_steps=settings["PPO.n_steps"] // n_envs, **shared)
    if section == "PPO":
        return algorithms.PPO(n_steps=settings["PPO.n_steps"] // n_envs, **shared)
    return getattr(algorithms, section)(
        train_freq=max(1, _TRAIN_FREQ // n_envs),
        gradient_steps=round(max(_TRAIN_FREQ, n_envs) * settings[f"{section}.updates_per_step"]),
        **shared,
    )


def main() -> None:
    request = json.loads(sys.argv[1])
    peer, settings = request["peer"], request["settings"]
    torch.set_num_threads(peer["threads"])
    torch.distributions.Distribution.set_default_validate_args(False)
    model = make_model(peer["library"], peer["vector"], settings, request.get("monitor"))
    if "window" not in request:
        model.learn(settings["Run.total_timesteps"], log_interval=None)
        return
    stopwatch = Stopwatch(Window(**request["window"]))
    model.learn(settings["Run.total_timesteps"], callback=stopwatch, log_interval=None)
    model.env.close()
    if stopwatch.ends is None:
        sys.exit("The run ended before the window closed. Raise Run.total_timesteps.")
    packages = ("stable-baselines3", "sb3-contrib", "torch", "sbx-rl", "jax", "gymnasium", "numpy")
    versions = {name: metadata.version(name) for name in packages}
    result = {"steps_per_s": steps_per_s(*stopwatch.ends), "versions": versions}
    Path(request["answer"]).write_text(json.dumps(result))


if __name__ == "__main__":
    main()
