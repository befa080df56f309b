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
    wanted = max(_WARM_UP_UPDATES * getattr(settings, "n_steps", 0), _LEAST_WARM_UP)
    steps = min(wanted, int(_LARGEST_SHARE * config.run.total_timesteps))
    return config.changed("algorithm", critic_warm_up=steps).noting(
        f"The run starts from a clone, so only the critic trains for the first {steps:,} steps. "
        f"{type(settings).__name__}.critic_warm_up changes that."
    )
