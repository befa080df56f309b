"""Random actions until the first update, to fill the replay."""

import math

import tensorflow as tf

from distributed.algorithms.actor import Actor, Decision
from distributed.algorithms.heads import Head
from distributed.algorithms.networks.preprocessing import Tensors
from distributed.envs.spec import ACTION_MASK, EnvSpec
from distributed.run.settings import Policy


class WarmUpActor(Actor):
    """Chooses uniformly from -1 to 1 until `end_warm_up`, which travels with the weights."""

    def __init__(self, spec: EnvSpec, policy: Policy, head: Head, normalize: bool) -> None:
        super().__init__(spec, policy, head, normalize)
        self.warming_up = tf.Variable([1.0], trainable=False, name="warming_up")

    def act(self, observation: Tensors, noise: tf.Tensor) -> Decision:
        _, choice, log_prob = super().act(observation, noise)
        uniform = tf.math.erf(noise * math.sqrt(0.5))
        choice += self.warming_up * (uniform - choice)
        return Decision(self.head.to_action(choice), choice, log_prob)

    def end_warm_up(self) -> None:
        self.warming_up.assign([0.0])


class DiscreteWarmUpActor(WarmUpActor):
    """Chooses uniformly among the legal values of a Discrete action."""

    def act(self, observation: Tensors, noise: tf.Tensor) -> Decision:
        distribution, _ = self.call(observation)
        log_probs = distribution.log_probs * (1 - self.warming_up)
        if (legal := observation.get(ACTION_MASK)) is not None:
            log_probs = tf.where(legal[:, None], log_probs, distribution.log_probs)
        choice, log_prob = distribution._replace(log_probs=log_probs).sample(noise)
        return Decision(self.head.to_action(choice), choice, log_prob)
