"""Advantage actor-critic, added from outside the package (docs/guides/adding-an-algorithm.md).

cd examples/a2c
rollcast train --gin_files=cartpole_a2c.gin
"""

import dataclasses

import tensorflow as tf
from tf_agents.agents.tf_agent import LossInfo

from distributed.extend import (
    Actor,
    Adam,
    Agent,
    Builder,
    Config,
    OnPolicySettings,
    Rollout,
    ValueNetwork,
    estimate_advantages,
    setting,
)


@dataclasses.dataclass(frozen=True)
class A2C(OnPolicySettings):
    """Advantage actor-critic."""

    learning_rate: float = setting(0.002, "Adam's step size.", above=0)
    gamma: float = setting(0.99, "The discount.", least=0, most=1)
    gae_lambda: float = setting(0.95, "The lambda of the advantage estimate.", least=0, most=1)


class A2CAgent(Agent):
    """Takes one gradient step on each rollout."""

    def __init__(self, actor: Actor, config: Config) -> None:
        super().__init__(actor, config.run)
        self.settings: A2C = config.algorithm
        width = self.features(actor.blank_observation()).shape[1]
        self.critic = ValueNetwork(config.policy, "vf", width)
        self.trained = actor.trainable_variables + self.critic.trainable_variables
        self.optimizer = Adam(self.trained, self.settings.learning_rate)
        self.networks.update(critic=self.critic)
        self.training_state.update(optimizer=self.optimizer)

    def features(self, observation: dict[str, tf.Tensor]) -> tf.Tensor:
        return self.actor.encoder(self.actor.preparation(observation))

    def _update(self, experience: Rollout, progress: tf.Tensor) -> dict[str, tf.Tensor]:
        rollout, settings = experience, self.settings
        values, _ = self.critic(self.features(rollout.observation))
        value, next_value = tf.gather(values, rollout.before), tf.gather(values, rollout.after)
        advantage = estimate_advantages(
            rollout, value, next_value, settings.gamma, settings.gae_lambda
        )
        observation = {n: tf.gather(x, rollout.before) for n, x in rollout.observation.items()}
        weights = tf.cast(rollout.valid, tf.float32) / settings.n_steps
        per_step = ((observation, rollout.choice, advantage, value + advantage), weights)
        batch = tf.nest.map_structure(lambda x: tf.reshape(x, [-1, *x.shape[2:]]), per_step)
        return self.replicas.summed(lambda *share: self.train(*share).extra, *batch)

    def _train(self, experience: tuple, weights: tf.Tensor) -> LossInfo:
        gradients, loss, terms = self.gradients(self._loss, self.trained, experience, weights)
        self.optimizer.apply(gradients)
        return LossInfo(loss, terms)

    def _loss(self, experience: tuple, weights: tf.Tensor, training: bool = True) -> LossInfo:
        observation, choice, advantage, target = experience
        features = self.features(observation)
        log_prob = self.actor.distribution(features, observation).log_prob(choice)
        value, _ = self.critic(features)
        policy_loss = -tf.reduce_sum(weights * advantage * log_prob)
        value_loss = tf.reduce_sum(weights * tf.square(value - target))
        terms = {"loss/policy": policy_loss, "loss/value": value_loss}
        return LossInfo(policy_loss + 0.5 * value_loss, terms)


class A2CBuilder(Builder):
    settings_class = A2C

    def make_agent(self, actor: Actor) -> A2CAgent:
        return A2CAgent(actor, self.config)
