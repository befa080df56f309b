"""Soft actor-critic, with many gradient steps in one graph call."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import tensorflow as tf
from tf_agents.agents.tf_agent import LossInfo

from distributed.algorithms.agent import Agent, WithFeedback
from distributed.algorithms.critics import TwinCritics
from distributed.algorithms.networks.reward_scale import RewardScale
from distributed.algorithms.optimizer import Hyperparameter, make_optimizer
from distributed.algorithms.replay.blocks import Transitions
from distributed.algorithms.replay.warm_up import WarmUpActor
from distributed.algorithms.replicas import gathered
from distributed.algorithms.sac.settings import SAC
from distributed.algorithms.xla import is_worth_compiling
from distributed.run.config import Config

# Relative to the mean size of the values, as in TD3+BC (Fujimoto and Gu, 2021).
_FIRST_IMITATION_WEIGHT, _LAST_IMITATION_WEIGHT = 20.0, 0.02
# XLA runs one branch at a time, and wider networks gain more from two cores.
_WIDEST_UNDER_XLA = 128


class Minibatch(NamedTuple):
    """Transitions, and the noise for sampling a choice before and after each."""

    transitions: Transitions
    noise: Any
    next_noise: Any


class Diagnostics(NamedTuple):
    critic_loss: Any
    actor_loss: Any
    temperature_loss: Any
    entropy: Any


class SACAgent(Agent):
    critics_class: ClassVar[type[tf.keras.layers.Layer]] = TwinCritics

    def __init__(self, actor: WarmUpActor, config: Config) -> None:
        super().__init__(actor, config.run)
        settings: SAC = config.algorithm
        self._settings, self._seed = settings, config.run.seed
        self.updates_per_call = settings.gradient_steps
        self._is_prioritized = bool(settings.priority_exponent)
        self.replicas.check_divides("SAC.batch_size", settings.batch_size)
        gradient_steps = config.run.total_timesteps * settings.updates_per_step
        self.suits_xla = is_worth_compiling(
            config, actor.env_spec, gradient_steps, _WIDEST_UNDER_XLA
        )

        self.critics, self.targets = (self.critics_class(actor, config.policy) for _ in range(2))
        for target, source in zip(self.targets.variables, self.critics.variables, strict=True):
            target.assign(source)
        self.log_temperature = tf.Variable(math.log(settings.temperature), name="log_temperature")
        # Another optimiser's weight decay or momentum would only disturb the temperature.
        adam = dataclasses.replace(settings, optimizer="adam", weight_decay=None)
        self.optimizers = {
            "actor": make_optimizer(settings, actor.trainable_variables),
            "critic": make_optimizer(
                settings, self.critics.trainable_variables, settings.critic_learning_rate
            ),
            "temperature": make_optimizer(
                adam, [self.log_temperature], settings.temperature_learning_rate
            ),
        }
        self.networks.update(
            critics=self.critics, targets=self.targets, log_temperature=self.log_temperature
        )
        self.training_state.update(optimizers=self.optimizers)
        self._imitation = Hyperparameter(0) if settings.imitation_steps else None
        self._reward_scale = RewardScale() if settings.normalize_rewards else None
        if self._reward_scale:
            self.networks.update(reward_scale=self._reward_scale)

    def start_up_notes(self, progress: float) -> list[str]:
        return [
            f"For the {name}, {each.described(progress)}" for name, each in self.optimizers.items()
        ]

    def _update(self, experience: Transitions, progress: tf.Tensor) -> WithFeedback:
        rates = {name: each.follow_schedule(progress) for name, each in self.optimizers.items()}
        if self._imitation:
            self._imitation.set(self._imitation_weight(self.env_steps()))
        if self._reward_scale:
            experience = self._reward_scale.update_and_scale(experience)
        seed = tf.stack([self._seed, self.train_step_counter])
        noise = tf.random.stateless_normal([2, *experience.choice.shape], seed)
        minibatches = Minibatch(experience, noise[0], noise[1])

        def train_everything() -> tf.Tensor:
            means = self._take_steps(lambda share: self.train(share).extra, minibatches)
            self.actor.preparation.update({n: x[0] for n, x in experience.observation.items()})
            return means

        if warm_up := self._settings.critic_warm_up:
            means = tf.cond(
                self.env_steps() < warm_up,
                lambda: self._take_steps(self._train_critics, minibatches),
                train_everything,
            )
        else:
            means = train_everything()
        self.actor.end_warm_up()
        mean = Diagnostics(*tf.unstack(means))
        metrics = {
            "loss/critic": mean.critic_loss,
            "loss/actor": mean.actor_loss,
            "loss/temperature": mean.temperature_loss,
            "sac/entropy": mean.entropy,
            "sac/temperature": self._temperature(),
            "sac/learning_rate": rates["actor"],
        }
        return WithFeedback(metrics, self._errors(minibatches) if self._is_prioritized else ())

    def _take_steps(
        self, train: Callable[[Minibatch], Diagnostics], minibatches: Minibatch
    ) -> tf.Tensor:
        """Returns the means of the diagnostics."""
        steps = self._settings.gradient_steps

        def step(done: tf.Tensor, totals: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            result = self.replicas.summed(train, gathered(minibatches, done))
            self._update_targets()
            return done + 1, totals + tf.stack(result)

        start = (0, tf.zeros(len(Diagnostics._fields)))
        _, totals = tf.while_loop(lambda done, _: done < steps, step, start, parallel_iterations=1)
        return totals / steps

    def _train_critics(self, minibatch: Minibatch) -> Diagnostics:
        gradients, critic_loss = self._critic_gradients(minibatch)
        self.optimizers["critic"].apply(gradients)
        actor_loss, log_prob = self.actor_loss(minibatch)
        temperature_loss = self.temperature_loss(log_prob, minibatch.transitions.observation)
        return Diagnostics(critic_loss, actor_loss, temperature_loss, -self._mean(log_prob))

    def _critic_gradients(self, minibatch: Minibatch) -> tuple[Any, ...]:
        variables = self.critics.trainable_variables
        return self.gradients(lambda batch: (self.critic_loss(batch), ()), variables, minibatch)[:2]

    def _errors(self, minibatches: Minibatch) -> tf.Tensor:
        """Returns each transition's TD error after the update, which becomes its priority."""

        def errors_of(minibatch: Minibatch) -> tf.Tensor:
            squares = self.replicas.stacked(self._squared_errors, minibatch)
            return tf.sqrt(squares / 2)

        return tf.map_fn(
            errors_of, minibatches, parallel_iterations=1, fn_output_signature=tf.float32
        )

    def _train(self, experience: Minibatch, weights: tf.Tensor | None = None) -> LossInfo:
        # All gradients come from the same weights, so that two cores can share the work.
        for_critics, critic_loss = self._critic_gradients(experience)
        for_actor, actor_loss, log_prob = self.gradients(
            self.actor_loss, self.actor.trainable_variables, experience
        )
        for_temperature, temperature_loss, _ = self.gradients(
            lambda *given: (self.temperature_loss(*given), ()),
            [self.log_temperature],
            log_prob,
            experience.transitions.observation,
        )
        self.optimizers["critic"].apply(for_critics)
        self.optimizers["actor"].apply(for_actor)
        if self._settings.learn_temperature:
            self.optimizers["temperature"].apply(for_temperature)

        diagnostics = Diagnostics(critic_loss, actor_loss, temperature_loss, -self._mean(log_prob))
        return LossInfo(critic_loss + actor_loss + temperature_loss, diagnostics)

    def critic_loss(self, minibatch: Minibatch) -> tf.Tensor:
        errors = self._squared_errors(minibatch)
        if self._is_prioritized:
            errors *= minibatch.transitions.weight
        return 0.5 * self._mean(errors)

    def _squared_errors(self, minibatch: Minibatch) -> tf.Tensor:
        steps = minibatch.transitions
        soft_value, _ = self._soft_value(self.targets, steps.next_observation, minibatch.next_noise)
        target = tf.stop_gradient(steps.reward + steps.discount * soft_value)
        first, second = self.critics(self.actor.preparation(steps.observation), steps.choice)
        return tf.square(first - target) + tf.square(second - target)

    def actor_loss(self, minibatch: Minibatch) -> tuple[tf.Tensor, tf.Tensor]:
        """Also returns the log-probabilities of the choices that it sampled."""
        observation = minibatch.transitions.observation
        soft_value, log_prob = self._soft_value(self.critics, observation, minibatch.noise)
        loss = -self._mean(soft_value)
        if self._imitation:
            scale = tf.stop_gradient(tf.reduce_mean(tf.abs(soft_value)))
            distribution, _ = self.actor.call(observation)
            distances = self._distances(distribution, minibatch.transitions.choice)
            loss += self._imitation.get() * scale * self._mean(distances)
        return loss, log_prob

    def _imitation_weight(self, env_steps: tf.Tensor) -> tf.Tensor:
        """Falls geometrically, so that the critics meet new actions a little at a time."""
        settings = self._settings
        steps = env_steps - (settings.critic_warm_up or 0)
        done = tf.nn.relu(steps / settings.imitation_steps)
        fall = (_LAST_IMITATION_WEIGHT / _FIRST_IMITATION_WEIGHT) ** done
        return tf.where(done < 1, _FIRST_IMITATION_WEIGHT * fall, 0.0)

    def _distances(self, distribution: Any, choice: tf.Tensor) -> tf.Tensor:
        return tf.reduce_mean(tf.square(tf.tanh(distribution.unsquashed.mean) - choice), 1)

    def temperature_loss(self, log_prob: tf.Tensor, observation: Any) -> tf.Tensor:
        return self.log_temperature * self._mean(-log_prob - self._target_entropy(observation))

    def _target_entropy(self, observation: Any) -> Any:
        return self._settings.target_entropy

    def _soft_value(self, critics: Any, observation: Any, noise: tf.Tensor) -> Any:
        prepared = self.actor.preparation(observation)
        distribution = self.actor.distribution(self.actor.encoder(prepared), observation)
        choice, log_prob = distribution.sample(noise)
        return tf.minimum(*critics(prepared, choice)) - self._temperature() * log_prob, log_prob

    def _temperature(self) -> tf.Tensor:
        if self._settings.learn_temperature:
            return tf.exp(self.log_temperature)
        return tf.constant(self._settings.temperature)

    def _update_targets(self) -> None:
        pairs = zip(self.targets.trainable_variables, self.critics.trainable_variables, strict=True)
        for target, source in pairs:
            target.assign_add(self._settings.tau * (source - target))

    def _mean(self, values: tf.Tensor) -> tf.Tensor:
        """This replica's part of the mean over the whole minibatch."""
        return tf.reduce_sum(values) * (1 / self._settings.batch_size)
