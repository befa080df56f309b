"""Random actions until the first update, to fill the replay."""

import math

import tensorflow as tf

from distributed.algorithms.actor import Actor, Decision
from distributed.algorithms.heads import BoxHead
from distributed.algorithms.networks.preprocessing import Tensors
from distributed.envs.spec import EnvSpec
from distributed.run.settings import Policy


class WarmUpActor(Actor):
    """Chooses uniformly from -1 to 1 until `end_warm_up`, which travels with the weights."""

    def __init__(self, spec: EnvSpec, policy: Policy, head: BoxHead, normalize: bool) -> None:
        super().__init__(spec, policy, head, normalize)
        self.warming_up = tf.Variable([1.0], trainable=False, name="warming_up")

    def act(self, observation: Tensors, noise: tf.Tensor) -> Decision:
        _, choice, log_prob = super().act(observation, noise)
        uniform = tf.math.erf(noise * math.sqrt(0.5))
        choice += self.warming_up * (uniform - choice)
        return Decision(self.head.to_action(choice), choice, log_prob)

    def end_warm_up(self) -> None:
        self.warming_up.assign([0.0])
