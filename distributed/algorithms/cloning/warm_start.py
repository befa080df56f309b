"""What a run does differently when it starts from a clone. It needs no TensorFlow."""

from distributed.run.config import Config

_WARM_UP_UPDATES = 10
_LEAST_WARM_UP = 5_000
_LARGEST_SHARE = 0.25


def after_cloning(config: Config) -> Config:
    """A clone comes without a critic, and an untrained one would undo it."""
    settings = config.algorithm
    has_critic = getattr(settings, "baseline", "critic") == "critic"
    if not has_critic or getattr(settings, "critic_warm_up", 0) is not None:
        return config
    update, idle = getattr(settings, "n_steps", 0), getattr(settings, "learning_starts", 0)
    left = config.run.total_timesteps - idle
    wanted = max(_WARM_UP_UPDATES * update, _LEAST_WARM_UP)
    if (trained := min(wanted, int(_LARGEST_SHARE * left), left - update)) <= 0:
        return config
    steps = idle + trained
    return config.changed("algorithm", critic_warm_up=steps).noting(
        f"The run starts from a clone, so only the critic trains for the first {steps:,} steps. "
        f"{type(settings).__name__}.critic_warm_up changes that."
    )
