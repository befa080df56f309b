"""The algorithms and networks that are tried, and the task that they learn."""

from typing import Any, NamedTuple

import gymnasium
import numpy as np

from distributed.algorithms.fitting import fit
from distributed.config.gin.loading import Sources, load_config
from distributed.config.settings.config import Config
from distributed.envs.batches.factory import open_local
from distributed.envs.spec.fields import EnvSpec

LEARNT_REWARD = 0.75
STAGE_FILE = "stage"
_SIDE = 84
_EPISODE_STEPS = 16
_PPO = "PPO:\n n_steps = 512\n batch_size = 256\n n_epochs = 4\n"
# Replicas shuffle otherwise than one device does, and XLA draws other noise from the same seed.
_REPEATABLE = "Run.xla = False\nRun.mixed_precision = False\n"
_ONE_MINIBATCH = "PPO.batch_size = 512"


class Quadrants(gymnasium.Env[Any, Any]):
    """Shows one of four quadrants, and pays 1 for naming it. Random play earns 0.25 a step."""

    def __init__(self, images: bool = False, continuous: bool = False) -> None:
        spaces = gymnasium.spaces
        self._images = images
        self._continuous = continuous
        picture = spaces.Box(0, 255, (_SIDE, _SIDE, 4), np.uint8)
        self.observation_space = picture if images else spaces.Box(0, 1, (4,))
        self.action_space = spaces.Box(-1, 1, (2,)) if continuous else spaces.Discrete(4)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._steps = 0
        return self._next_observation(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        named = 2 * (action[0] > 0) + (action[1] > 0) if self._continuous else action
        reward = float(named == self._quadrant)
        self._steps += 1
        return self._next_observation(), reward, self._steps == _EPISODE_STEPS, False, {}

    def _next_observation(self) -> Any:
        self._quadrant = self.np_random.integers(4)
        shown = np.arange(4) == self._quadrant
        if not self._images:
            return shown.astype(np.float32)
        return np.kron(shown.reshape(2, 2, 1), np.full((_SIDE // 2, _SIDE // 2, 4), 255, np.uint8))


class Trial(NamedTuple):
    """An algorithm with one kind of network. `env` has the arguments of `Quadrants`."""

    algorithm: str
    bindings: str
    env: dict[str, bool]

    @property
    def has_images(self) -> bool:
        return "images" in self.env

    def fitted(self, *, repeatable: bool) -> tuple[Config, EnvSpec]:
        """Returns its settings. A `repeatable` update is the same on every kind of device."""
        bindings = [self.bindings]
        if repeatable:
            bindings += [_REPEATABLE, *[_ONE_MINIBATCH] * (self.algorithm == "ppo")]
        flags = {
            "algorithm": self.algorithm,
            "env": f"{__name__}:{Quadrants.__name__}",
            "env_kwargs": self.env,
            "envs_per_collector": 16,
            "total_timesteps": 2**20,
            "gamma": 0.5,
        }
        config = load_config(Sources([], bindings, flags, collectors=1))
        return fit(config, open_local(config.env, 1).spec)


TRIALS = {
    "PPO": Trial("ppo", _PPO + " learning_rate = 0.003", {}),
    "PPO with memory": Trial("ppo", _PPO + " learning_rate = 0.003\nPolicy.memory = 'lstm'", {}),
    "SAC": Trial(
        "sac",
        "SAC:\n learning_starts = 0\n learning_rate = 0.003\n temperature = 0.1",
        {"continuous": True},
    ),
    "DQN": Trial(
        "dqn",
        "DQN:\n learning_starts = 0\n exploration_initial_eps = 0.1\n n_step_returns = 1",
        {},
    ),
    "PPO on images": Trial("ppo", _PPO, {"images": True}),
}
