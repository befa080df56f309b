"""The tasks that are learnt with no settings, and what rl-baselines3-zoo has for each.

The zoo's scores are those of its benchmark, on older versions of the tasks.
"""

from typing import Any, NamedTuple


class Task(NamedTuple):
    """A row of the benchmarks.

    Attributes:
        algorithm: Its name for `--algorithm`.
        env: The environment's id.
        steps: Rollcast's budget.
        target: What the median of Rollcast's scores must reach.
        zoo_score: The zoo's, after `zoo_steps`.
        zoo_steps: The zoo's budget.
        zoo_settings: Keywords of the peer's model, besides `n_envs`, `normalize` and `anneal`.
        seeds: How many are scored.
    """

    algorithm: str
    env: str
    steps: int
    target: float
    zoo_score: float
    zoo_steps: int
    zoo_settings: dict[str, Any] | None = None
    seeds: int = 3

    @property
    def name(self) -> str:
        return f"defaults_{self.algorithm}_{self.env}"


def _tuned_for_mujoco(*values: float, is_wide: bool) -> dict[str, Any]:
    names = "batch_size gamma learning_rate ent_coef clip_range n_epochs gae_lambda max_grad_norm"
    settings = dict(zip([*names.split(), "vf_coef"], values, strict=True))
    wide = {
        "log_std_init": -2,
        "ortho_init": False,
        "activation_fn": "relu",
        "net_arch": [256, 256],
    }
    return {**settings, "normalize": True, "n_steps": 512, "policy_kwargs": wide if is_wide else {}}


_PPO_PENDULUM = {
    "n_envs": 4,
    "n_steps": 1024,
    "gamma": 0.9,
    "learning_rate": 1e-3,
    "use_sde": True,
    "sde_sample_freq": 4,
}
_PPO_CAR = {"normalize": True, "n_envs": 16, "n_steps": 16, "gae_lambda": 0.98, "n_epochs": 4}
_PPO_LANDER = {
    "n_envs": 16,
    "n_steps": 1024,
    "gae_lambda": 0.98,
    "gamma": 0.999,
    "n_epochs": 4,
    "ent_coef": 0.01,
}
_PPO_SWIMMER = {
    "normalize": True,
    "n_envs": 4,
    "n_steps": 1024,
    "batch_size": 256,
    "gamma": 0.9999,
    "gae_lambda": 0.98,
    "learning_rate": 6e-4,
}
_PPO_HOPPER = _tuned_for_mujoco(32, 0.999, 9.81e-5, 2.3e-3, 0.2, 5, 0.99, 0.7, 0.836, is_wide=True)
_PPO_WALKER = _tuned_for_mujoco(32, 0.99, 5.05e-5, 5.9e-4, 0.1, 20, 0.95, 1, 0.872, is_wide=False)
_PPO_CHEETAH = _tuned_for_mujoco(64, 0.98, 2.06e-5, 4e-4, 0.1, 20, 0.92, 0.8, 0.581, is_wide=True)
_SAC_CAR = {
    "buffer_size": 50_000,
    "batch_size": 512,
    "ent_coef": 0.1,
    "train_freq": 32,
    "gradient_steps": 32,
    "gamma": 0.9999,
    "tau": 0.01,
    "learning_starts": 0,
    "use_sde": True,
    "policy_kwargs": {"log_std_init": -3.67, "net_arch": [64, 64]},
}
# As in the speed benchmark, a peer takes steps and updates in runs, which is far faster for both.
_SAC_MUJOCO = {"learning_starts": 10_000, "train_freq": 32, "gradient_steps": 32}
_SAC_LANDER = _SAC_MUJOCO | {
    "learning_rate": 7.3e-4,
    "anneal": True,
    "tau": 0.01,
    "policy_kwargs": {"net_arch": [400, 300]},
}
_MILLION = 1_000_000

TASKS = [
    Task("ppo", "Pendulum-v1", 100_000, -160, -172, 100_000, _PPO_PENDULUM),
    Task("ppo", "MountainCar-v0", _MILLION, -105, -110, _MILLION, _PPO_CAR),
    Task("ppo", "LunarLanderContinuous-v3", _MILLION, 275, 271, _MILLION, _PPO_LANDER),
    Task("ppo", "Hopper-v5", _MILLION, 3_200, 2_410, _MILLION, _PPO_HOPPER),
    Task("ppo", "Walker2d-v5", _MILLION, 4_500, 3_479, _MILLION, _PPO_WALKER),
    Task("ppo", "HalfCheetah-v5", _MILLION, 5_900, 5_819, _MILLION, _PPO_CHEETAH),
    Task("ppo", "Swimmer-v5", _MILLION, 285, 282, _MILLION, _PPO_SWIMMER),
    Task("ppo", "Ant-v5", _MILLION, 2_700, 1_327, _MILLION, {"normalize": True}),
    Task("sac", "MountainCarContinuous-v0", 30_000, 90, 95, 50_000, _SAC_CAR),
    Task("sac", "LunarLanderContinuous-v3", 100_000, 265, 260, 500_000, _SAC_LANDER),
    Task("sac", "Hopper-v5", 100_000, 2_400, 2_326, _MILLION, _SAC_MUJOCO),
    Task("sac", "Walker2d-v5", 200_000, 3_900, 3_863, _MILLION, _SAC_MUJOCO, seeds=1),
    Task("sac", "HalfCheetah-v5", 300_000, 9_600, 9_535, _MILLION, _SAC_MUJOCO, seeds=1),
    Task("dqn", "MountainCar-v0", 120_000, -110, -101, 120_000),
    Task("dqn", "Acrobot-v1", 100_000, -77, -77, 100_000),
    Task("dqn", "LunarLander-v3", 100_000, 220, 154, 100_000),
]
