"""Which built-in updates XLA compiles on a CPU, and with which options."""

import contextlib
import os
from collections.abc import Iterator

from distributed.config.references import Reference
from distributed.config.settings.config import Config
from distributed.envs.spec.fields import EnvSpec

# Compiling takes a second or two, and saves about half a millisecond in each gradient step.
_FEWEST_GRADIENT_STEPS = 5_000
_MOST_INPUTS = 1_024
_FLAGS = "XLA_FLAGS"
_DISABLING = "--xla_disable_hlo_passes"


def is_worth_compiling(config: Config, spec: EnvSpec, gradient_steps: float, widest: int) -> bool:
    """Whether the network is of small dense layers, whose time goes between the kernels.

    Args:
        config: The run's settings.
        spec: Its spaces.
        gradient_steps: How many the whole run takes.
        widest: The width beyond which the matrix products take nearly all the time.
    """
    policy = config.policy
    has_own_code = any(
        isinstance(getattr(section, name), Reference)
        for section in (policy, config.algorithm)
        for name in section.field_names()
    )
    if has_own_code or policy.memory or spec.has_images or policy.quantile_fields:
        return False
    widths = [width for head in ("pi", "vf", "qf") for width in policy.layers(head)]
    is_small = max(widths, default=0) <= widest
    is_small &= sum(field.size for field in spec.recorded) <= _MOST_INPUTS
    return is_small and (bool(config.run.xla) or gradient_steps >= _FEWEST_GRADIENT_STEPS)


@contextlib.contextmanager
def vectorized_sums() -> Iterator[None]:
    """Keeps XLA from splitting sums into trees, which makes each bias's gradient scalar code.

    XLA reads its flags once, at the first compilation. They are restored afterwards, since an
    environment's worker may use XLA too.
    """
    given = os.environ.get(_FLAGS)
    if _DISABLING not in (given or ""):
        os.environ[_FLAGS] = f"{given or ''} {_DISABLING}=tree_reduction_rewriter"
    try:
        yield
    finally:
        os.environ.pop(_FLAGS)
        if given is not None:
            os.environ[_FLAGS] = given
