"""Soft actor-critic. For a Discrete action (Christodoulou, 2019), sums stand in for samples."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf
from tf_agents.agents.tf_agent import LossInfo

from distributed.algorithms.agent import WithFeedback
from distributed.algorithms.devices.replicas import Metrics, gathered, repeated
from distributed.algorithms.optimizer import make_optimizer
from distributed.algorithms.replay.agent import QLearningAgent
from distributed.algorithms.replay.minibatch import ReplayBatch
from distributed.algorithms.sac.categorical import CategoricalCritics, ReturnBound
from distributed.config.settings.config import Config
from distributed.policy.actor import Actor
from distributed.policy.critics import TwinActionCritics, TwinCritics
from distributed.policy.networks.kernels import updated_state
from distributed.policy.networks.preprocessing import Tensors

# A target that the legal actions cannot reach would raise the temperature without end.
_MOST_ENTROPY_SHARE = 0.98
_ENTROPY_SURPLUS = "entropy_surplus"


class NoisyMinibatch(NamedTuple):
    """Transitions or sequences, and the noise for sampling a choice before and after each."""

    experience: Any
    noise: Any
    next_noise: Any


class SACAgent(QLearningAgent):
    """Trains the actor, twin critics with their targets, and the temperature."""

    settings: Any  # A `SAC` whose defaults are filled.
    widest_under_xla = 128  # XLA runs one branch at a time, and wider ones gain from two cores.

    def __init__(self, actor: Actor, config: Config) -> None:
        super().__init__(actor, config)
        settings = self.settings
        self._is_discrete = actor.env_spec.action.has_choices
        kind: Any = TwinActionCritics if self._is_discrete else TwinCritics
        if self._is_categorical:
            kind = functools.partial(CategoricalCritics, atoms=settings.n_atoms)
        self.critics = kind(actor, config.policy, self._privileged, bool(actor.state_layout))
        self.targets = kind(actor, config.policy, self._privileged, bool(actor.state_layout))
        for target, source in zip(self.targets.variables, self.critics.variables, strict=True):
            target.assign(source)
        self.log_temperature = tf.Variable(math.log(settings.temperature), name="log_temperature")
        # Another optimiser's weight decay or momentum would only disturb the temperature.
        adam = dataclasses.replace(settings, optimizer="adam", weight_decay=None)
        self.optimizers = {
            "actor": make_optimizer(settings, self.policy_variables),
            "critic": make_optimizer(
                settings,
                self.critics.trainable_variables,
                settings.critic_learning_rate,
                rate_setting="critic_learning_rate",
            ),
            "temperature": make_optimizer(
                adam,
                [self.log_temperature],
                settings.temperature_learning_rate,
                rate_setting="temperature_learning_rate",
            ),
        }
        self.networks.update(
            critics=self.critics, targets=self.targets, log_temperature=self.log_temperature
        )
        self.training_state.update(optimizers=self.optimizers)

    def start_up_notes(self, progress: float) -> list[str]:
        return [f"For the {name}, {x.described(progress)}" for name, x in self.optimizers.items()]

    @property
    def _is_categorical(self) -> bool:
        return bool(self.settings.n_atoms > 1)

    def _make_reward_scale(self) -> Any:
        return ReturnBound() if self._is_categorical else super()._make_reward_scale()

    def _update(self, experience: Any, progress: tf.Tensor) -> WithFeedback:
        settings = self.settings
        rates = {name: each.follow_schedule(progress) for name, each in self.optimizers.items()}
        experience, of_curiosity = self._with_bonus(self._begin_update(experience), progress)
        seed = tf.stack([self._run.seed, self.train_step_counter])
        shape = [2, settings.gradient_steps, settings.batch_size, self.actor.choice_spec.size]
        noise = tf.random.stateless_normal(shape, seed)
        minibatches = NoisyMinibatch(experience, noise[0], noise[1])

        def train_everything() -> Metrics:
            means = self._take_steps(lambda share: self.train(share).extra, minibatches)
            self._follow_observations(experience)
            return means

        if settings.critic_warm_up:
            train_critics = functools.partial(self._take_steps, self._train_critics, minibatches)
            is_warming_up = self.env_steps() < settings.critic_warm_up
            metrics = tf.cond(is_warming_up, train_critics, train_everything)
        else:
            metrics = train_everything()
        self.actor.end_warm_up()
        if isinstance(self._reward_scale, ReturnBound):
            returns = self.replicas.stacked(self._plain_returns, gathered(minibatches, 0))
            self._reward_scale.widen_for(returns)
        metrics |= {"sac/temperature": self._temperature(), "sac/learning_rate": rates["actor"]}
        errors = self._errors(minibatches) if settings.priority_exponent else ()
        return WithFeedback(metrics | of_curiosity, errors)

    def _take_steps(self, train: Callable[..., Metrics], minibatches: NoisyMinibatch) -> Metrics:
        """Calls `train` once in `SAC.policy_delay` minibatches, and returns its mean metrics.

        The other minibatches train only the critics.
        """
        delay = self.settings.policy_delay

        def steps(group: tf.Tensor) -> Metrics:
            for index in range(delay):
                minibatch = gathered(minibatches, group * delay + index)
                step = train if index == delay - 1 else self._step_critics
                result: Metrics = self.replicas.summed(step, minibatch)
                self._update_targets()
            return result

        results, _ = repeated(steps, self.settings.gradient_steps // delay)
        return {name: tf.reduce_mean(values) for name, values in results.items()}

    def _train(self, experience: NoisyMinibatch, weights: tf.Tensor | None = None) -> LossInfo:
        """Takes all gradients from the same weights, so that two cores can share the work."""
        critic_variables = self.critics.trainable_variables
        for_critics, critic_loss, _ = self.gradients(self.critic_loss, critic_variables, experience)
        for_actor, actor_loss, metrics = self.gradients(
            self.actor_loss, self.policy_variables, experience
        )
        self.optimizers["critic"].apply(for_critics)
        self.optimizers["actor"].apply(for_actor)
        # The temperature's loss is its logarithm times this surplus, which is thus the gradient.
        surplus = metrics.pop(_ENTROPY_SURPLUS)
        metrics |= self._losses(critic_loss, actor_loss, surplus)
        if self.settings.learn_temperature:
            self.optimizers["temperature"].apply([surplus])
        return LossInfo(critic_loss + actor_loss + metrics["loss/temperature"], metrics)

    def _step_critics(self, minibatch: NoisyMinibatch) -> tf.Tensor:
        """Takes a gradient step for the critics alone, and returns their loss."""
        variables = self.critics.trainable_variables
        gradients, loss, _ = self.gradients(self.critic_loss, variables, minibatch)
        self.optimizers["critic"].apply(gradients)
        return loss

    def _train_critics(self, minibatch: NoisyMinibatch) -> Metrics:
        critic_loss = self._step_critics(minibatch)
        actor_loss, metrics = self.actor_loss(minibatch)
        surplus = metrics.pop(_ENTROPY_SURPLUS)
        return metrics | self._losses(critic_loss, actor_loss, surplus)

    def _losses(self, critic: tf.Tensor, actor: tf.Tensor, surplus: tf.Tensor) -> Metrics:
        temperature = self.log_temperature * surplus
        return {"loss/critic": critic, "loss/actor": actor, "loss/temperature": temperature}

    def critic_loss(self, minibatch: NoisyMinibatch) -> tuple[tf.Tensor, Metrics]:
        """Returns this replica's part of the critics' loss, and no metrics."""
        errors_of = self._cross_entropies if self._is_categorical else self._squared_errors
        errors = errors_of(minibatch)
        if self.settings.priority_exponent:
            errors *= self._batch(minibatch.experience).steps.weight
        return 0.5 * self._mean(errors), {}

    def actor_loss(self, minibatch: NoisyMinibatch) -> tuple[tf.Tensor, Metrics]:
        """Returns this replica's part of the actor's loss, and of the policy's metrics."""
        batch = self._batch(minibatch.experience)
        features = batch.before(self.critics).features
        output = batch.before(self.actor)
        pessimism = 1 if self.settings.pessimism == 1 else 0
        value, log_prob = self.critics.under(
            output.distribution, features, minibatch.noise, pessimism
        )
        soft_value = value - self._temperature() * log_prob
        loss = -self._mean(soft_value)
        if self._imitation:
            scale = tf.stop_gradient(tf.reduce_mean(tf.abs(soft_value)))
            distances = self._distances(output.distribution, batch.steps.choice)
            loss += self._imitation.get() * scale * self._mean(distances)
        extra_losses, extras = self._extras(batch.steps, output)
        surplus = -log_prob - self._target_entropy(batch.steps.observation)
        terms = {"sac/entropy": -log_prob, _ENTROPY_SURPLUS: surplus, **extras}
        loss = sum(map(self._mean, extra_losses), loss)
        return loss, {name: self._mean(term) for name, term in terms.items()}

    def _squared_errors(self, minibatch: NoisyMinibatch) -> tf.Tensor:
        """Returns each step's squared TD errors, summed over the twins."""
        batch = self._batch(minibatch.experience)
        value, log_prob = self._next_value(batch, minibatch.next_noise)
        target = tf.stop_gradient(batch.returns(value - self._temperature() * log_prob))
        features = batch.before(self.critics).features
        first, second = self.critics.values_of(features, batch.steps.choice)
        return tf.square(first - target) + tf.square(second - target)

    def _cross_entropies(self, minibatch: NoisyMinibatch) -> tf.Tensor:
        """Returns each step's cross-entropy with its target distribution, summed over the twins."""
        batch = self._batch(minibatch.experience)
        choice, log_prob = batch.after(self.actor).distribution.sample(minibatch.next_noise)
        features = batch.after(self.targets).features
        probabilities = self.targets.joint_probabilities(features, choice, self.settings.pessimism)
        probabilities = batch.at_bootstrap(probabilities)
        returns = batch.returns(self.targets.atoms - self._temperature() * log_prob[:, None])
        target = tf.stop_gradient(self.targets.projected(returns, probabilities))
        features = batch.before(self.critics).features
        first, second = map(tf.nn.log_softmax, self.critics.logits_of(features, batch.steps.choice))
        return -tf.reduce_sum(target * (first + second), 1)

    def _next_value(self, batch: ReplayBatch, noise: tf.Tensor) -> Any:
        """Returns the targets' value of the policy's next choice, and its log-probability."""
        distribution = batch.after(self.actor).distribution
        features = batch.after(self.targets).features
        return self.targets.under(distribution, features, noise, self.settings.pessimism)

    def _plain_returns(self, minibatch: NoisyMinibatch) -> tf.Tensor:
        """Returns each step's target without its entropy bonus, which no scale would shrink."""
        batch = self._batch(minibatch.experience)
        value, _ = self._next_value(batch, minibatch.next_noise)
        return batch.returns(value)

    def _errors(self, minibatches: NoisyMinibatch) -> tf.Tensor:
        """Returns each step's TD error after the update, which becomes its priority."""

        def errors_of(minibatch: NoisyMinibatch) -> tf.Tensor:
            return tf.sqrt(self.replicas.stacked(self._squared_errors, minibatch) / 2)

        return tf.map_fn(
            errors_of, minibatches, parallel_iterations=1, fn_output_signature=tf.float32
        )

    def _distances(self, distribution: Any, choice: tf.Tensor) -> tf.Tensor:
        """Returns how far the policy is from each of the replay's choices."""
        if self._is_discrete:
            return -distribution.log_prob(choice)
        centre = tf.tanh(distribution.unsquashed.mean)
        offset = choice - centre
        # The spread is held too. Critics that are still flat would let the entropy bonus widen it.
        slope = tf.stop_gradient(1 - tf.square(centre))
        mean_deviation = math.sqrt(2 / math.pi) * slope * tf.exp(distribution.unsquashed.log_std)
        excess = mean_deviation - tf.stop_gradient(tf.abs(offset))
        return tf.reduce_mean(tf.square(offset) + tf.square(excess), 1)

    def _target_entropy(self, observation: Tensors) -> Any:
        settings = self.settings
        if not self._is_discrete:
            return settings.target_entropy
        count = tf.constant(self.actor.env_spec.action.choices[0], tf.float32)
        if (legal := self.actor.legal_choices(observation)) is not None:
            count = tf.reduce_sum(tf.cast(legal, tf.float32), 1)
        most = tf.math.log(tf.maximum(count, 1))
        if settings.target_entropy is None:
            return settings.target_entropy_share * most
        return tf.minimum(settings.target_entropy, _MOST_ENTROPY_SHARE * most)

    def _temperature(self) -> tf.Tensor:
        if self.settings.learn_temperature:
            return tf.exp(self.log_temperature)
        return tf.constant(self.settings.temperature)

    def _update_targets(self) -> None:
        def moved(target: tf.Tensor, source: tf.Tensor) -> list[tf.Tensor]:
            return [target + self.settings.tau * (source - target)]

        pairs = zip(self.targets.trainable_variables, self.critics.trainable_variables, strict=True)
        for target, source in pairs:
            target.assign(*updated_state(moved, target, source))
