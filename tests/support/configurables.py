"""What a user's own module brings to a gin file."""

import dataclasses
import enum

import gin
import gymnasium

from distributed.config.settings.algorithm import OnPolicySettings
from distributed.config.settings.section import setting


@gin.configurable(denylist=["env"])
class Scale:
    def __init__(self, env=None, factor=1.0, shape=None):
        self.factor, self.shape = factor, shape


@gin.register
def shift(env=None, by=0, twice=False):
    return by, twice


@gin.configurable
def with_bonus(env, bonus=0):
    return gymnasium.wrappers.TransformReward(env, lambda reward: reward + bonus)


def plain(env):
    return env


@dataclasses.dataclass(frozen=True)
class Hill(OnPolicySettings):
    """Climbs hills."""

    stride: float = setting(0.1, "How far.", above=0)


class HillBuilder:
    settings_class = Hill


gin.constant("configurables.LIMIT", 7)


@gin.constants_from_enum
class Colour(enum.Enum):
    RED = 1


@gin.configurable
def leaf(x=0, y=0, seed=0):
    return x, y, seed


@gin.configurable
def branch(x=0, y=0):
    return x, y, leaf()


@gin.configurable
def seed():
    return leaf()[2]


@gin.configurable
def probe(kwargs=None, wrappers=None, seed=None):
    return kwargs, wrappers, seed


@gin.configurable
def scorer(weight=1):
    return lambda result: weight * result


def undecorated(size=None):
    return size


@gin.configurable
def tip(amount=0):
    return amount


def with_late_tip(env):
    """Calls its configurable only in a step."""
    return gymnasium.wrappers.TransformReward(env, lambda reward: reward + tip())
