"""What a run does differently when it starts from a clone. It needs no TensorFlow."""

from distributed.algorithms.dqn.settings import DQN
from distributed.algorithms.replay.settings import QLearningSettings
from distributed.algorithms.sac.settings import SAC, UNSCALED_TEMPERATURE
from distributed.config.settings.config import Config

_WARM_UP_UPDATES = 10
_LEAST_WARM_UP = 5_000
_LARGEST_SHARE = 0.25
_FIRST_TEMPERATURE = 0.1
_IMITATION_STEPS = 20_000


def after_cloning(config: Config) -> Config:
    """Returns the config with the defaults that keep training from undoing a clone."""
    if isinstance(config.algorithm, SAC):
        config = _with_low_temperature(config)
    if isinstance(config.algorithm, DQN):
        config = _with_low_epsilon(config)
    if isinstance(config.algorithm, QLearningSettings):
        config = _with_imitation(config)
    return _with_critic_warm_up(config)


def _with_low_temperature(config: Config) -> Config:
    """Lowers SAC's first temperature, which would fill the replay with nearly random actions."""
    settings = config.algorithm
    if not settings.learn_temperature or settings.temperature != UNSCALED_TEMPERATURE:
        return config
    return config.changed("algorithm", temperature=_FIRST_TEMPERATURE).noting(
        f"The run starts from a clone, so the temperature starts at {_FIRST_TEMPERATURE}. "
        f"Any SAC.temperature but {UNSCALED_TEMPERATURE:g} changes that."
    )


def _with_low_epsilon(config: Config) -> Config:
    """Starts DQN's schedule at its end, for the same reason."""
    settings = config.algorithm
    if settings.exploration != "schedule" or settings.exploration_initial_eps != 1:
        return config
    epsilon = settings.exploration_final_eps
    return config.changed("algorithm", exploration_initial_eps=epsilon).noting(
        f"The run starts from a clone, so epsilon starts at {epsilon:g}. "
        "Any DQN.exploration_initial_eps but 1 changes that."
    )


def _with_imitation(config: Config) -> Config:
    """Adds imitation, since critics that have seen only the clone's actions misjudge others."""
    if config.algorithm.imitation_steps is not None:
        return config
    name = type(config.algorithm).__name__
    return config.changed("algorithm", imitation_steps=_IMITATION_STEPS).noting(
        "The run starts from a clone, so the actor is kept near the replay's actions for its first "
        f"{_IMITATION_STEPS:,} steps. {name}.imitation_steps changes that."
    )


def _with_critic_warm_up(config: Config) -> Config:
    """Has the critic train alone at first, since an untrained one would undo the clone."""
    settings = config.algorithm
    has_critic = getattr(settings, "baseline", "critic") == "critic"
    if not has_critic or getattr(settings, "critic_warm_up", 0) is not None:
        return config
    update = getattr(settings, "n_steps", 0)
    idle = getattr(settings, "learning_starts", 0)
    left = config.run.total_timesteps - idle
    wanted = max(_WARM_UP_UPDATES * update, _LEAST_WARM_UP)
    if (trained := min(wanted, int(_LARGEST_SHARE * left), left - update)) <= 0:
        return config
    steps = idle + trained
    return config.changed("algorithm", critic_warm_up=steps).noting(
        f"The run starts from a clone, so only the critic trains for the first {steps:,} steps. "
        f"{type(settings).__name__}.critic_warm_up changes that."
    )
