"""What a user's own module brings to a gin file."""

import dataclasses

import gin

from distributed.run.algorithm_settings import OnPolicySettings
from distributed.run.section import setting


@gin.configurable(denylist=["env"])
class Scale:
    def __init__(self, env=None, factor=1.0, shape=None):
        self.factor, self.shape = factor, shape


@gin.register
def shift(env=None, by=0, twice=False):
    return by, twice


def plain(env):
    return env


@dataclasses.dataclass(frozen=True)
class Hill(OnPolicySettings):
    """Climbs hills."""

    stride: float = setting(0.1, "How far.", above=0)


class HillBuilder:
    settings_class = Hill
