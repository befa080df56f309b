"""Q-learning, with many gradient steps in one graph call."""

from typing import Any

import tensorflow as tf
from tf_agents.agents.tf_agent import LossInfo

from distributed.algorithms.agent import Agent, WithFeedback
from distributed.algorithms.dqn.actor import QActor
from distributed.algorithms.dqn.head import ActionValues
from distributed.algorithms.dqn.rescaling import rescaled, slope_of_rescaled, unscaled
from distributed.algorithms.dqn.settings import DQN
from distributed.algorithms.networks.reward_scale import RewardScale
from distributed.algorithms.optimizer import make_optimizer
from distributed.algorithms.replicas import gathered
from distributed.algorithms.xla import is_worth_compiling
from distributed.run.config import Config

_WIDEST_UNDER_XLA = 256


class DQNAgent(Agent):
    """Trains on `Transitions`. `target` is a second network of the actor's shape."""

    actor: QActor

    def __init__(self, actor: QActor, target: QActor, config: Config) -> None:
        super().__init__(actor, config.run)
        settings: DQN = config.algorithm
        self._settings, self.target = settings, target
        self.updates_per_call = config.algorithm.gradient_steps
        self.replicas.check_divides("DQN.batch_size", settings.minibatch_size)
        self.optimizer = make_optimizer(
            settings, actor.trainable_variables, max_norm=settings.max_grad_norm
        )
        gradient_steps = config.run.total_timesteps * settings.updates_per_step
        self.suits_xla = is_worth_compiling(
            config, actor.env_spec, gradient_steps, _WIDEST_UNDER_XLA
        )
        # The first update copies the actor into the target, so `--init_from` needs only the actor.
        self.training_state.update(optimizer=self.optimizer, target=target)
        self._reward_scale = RewardScale() if settings.normalize_rewards else None
        if self._reward_scale:
            self.networks.update(reward_scale=self._reward_scale)

    def start_up_notes(self, progress: float) -> list[str]:
        return [self.optimizer.described(progress)]

    def _update(self, experience: Any, progress: tf.Tensor) -> WithFeedback:
        steps = self.updates_per_call
        rate = self.optimizer.follow_schedule(progress)
        if self._reward_scale:
            experience = self._reward_scale.update_and_scale(experience)
        self._update_target()

        def step(done: tf.Tensor, results: tf.TensorArray) -> tuple[tf.Tensor, tf.TensorArray]:
            minibatch = gathered(experience, done)
            result = self.replicas.stacked(lambda share: self.train(share).extra, minibatch)
            return done + 1, results.write(done, result)

        start = (0, tf.TensorArray(tf.float32, steps))
        _, results = tf.while_loop(lambda done, _: done < steps, step, start, parallel_iterations=1)
        losses, values, errors = tf.unstack(results.stack(), 3, axis=2)
        self.actor.preparation.update(self._observations(gathered(experience, 0)))
        epsilon = self._epsilon(progress)
        self.actor.head.epsilon.assign([epsilon])
        return_size = self._reward_scale.return_size if self._reward_scale else 1.0
        metrics = {
            "loss/q": tf.reduce_mean(losses),
            "dqn/q": tf.reduce_mean(self._unscaled(values)) * return_size,
            "dqn/td_error": tf.reduce_mean(tf.abs(errors)),
            "dqn/learning_rate": rate,
        }
        if self._settings.exploration == "schedule":
            metrics["dqn/epsilon"] = epsilon
        return WithFeedback(metrics, errors if self._settings.priority_exponent else ())

    def _train(self, experience: Any, weights: tf.Tensor | None = None) -> LossInfo:
        gradients, loss, rows = self.gradients(
            self.q_loss, self.actor.trainable_variables, experience
        )
        self.optimizer.apply(gradients)
        return LossInfo(loss, rows)

    def q_loss(self, minibatch: Any) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns this replica's part of the mean, and each transition's loss, value and error."""
        settings = self._settings
        values, returns = self._values_and_returns(minibatch)
        targets = tf.stop_gradient(rescaled(returns) if settings.rescale_values else returns)
        is_squared = settings.loss == "squared"
        if settings.n_quantiles > 1:
            # A few quantiles miss a rare outcome, so the squared loss alone places their mean.
            quantiles = _with_constant_mean(values) if is_squared else values
            losses = _quantile_losses(quantiles, targets)
            values = tf.reduce_mean(values, 1)
            errors = tf.reduce_mean(targets, 1) - values
            if is_squared:
                losses += tf.square(errors)
        else:
            errors = targets - values
            fitted_errors = errors
            if settings.rescale_values and not settings.rescale_targets:
                fitted_errors = _targets_on_tangent(values, returns) - values
            losses = tf.square(fitted_errors) if is_squared else _huber(fitted_errors)
        if settings.priority_exponent:
            losses *= tf.reshape(minibatch.weight, [-1])
        loss = tf.reduce_sum(losses) * (1 / settings.minibatch_size)
        return loss, tf.stack([losses, values, errors], 1)

    def _values_and_returns(self, minibatch: Any) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns what the actor makes of each choice, and the return that it should predict."""
        actor, before, after = self.actor, minibatch.observation, minibatch.next_observation
        prepared = actor.preparation(after)
        by_actor, by_target = (
            each.distribution(each.encode(prepared), after) for each in (actor, self.target)
        )
        # Last, so that a layer's `add_loss` is for these observations.
        values = actor.distribution(actor.encode(actor.preparation(before)), before)
        reward, discount = map(self._per_quantile, (minibatch.reward, minibatch.discount))
        return values.of(minibatch.choice), reward + discount * self._bootstrap(by_actor, by_target)

    def _observations(self, minibatch: Any) -> Any:
        return minibatch.observation

    def _bootstrap(self, by_actor: ActionValues, by_target: ActionValues) -> tf.Tensor:
        best = (by_actor if self._settings.double_q else by_target).greedy()
        return self._unscaled(by_target.of(best))

    def _unscaled(self, values: tf.Tensor) -> tf.Tensor:
        return unscaled(values) if self._settings.rescale_values else values

    def _per_quantile(self, values: tf.Tensor) -> tf.Tensor:
        return values[..., None] if self._settings.n_quantiles > 1 else values

    def _epsilon(self, progress: tf.Tensor) -> tf.Tensor:
        settings = self._settings
        first, last = settings.exploration_initial_eps, settings.exploration_final_eps
        if settings.exploration == "ladder":
            return tf.constant(last)
        return last + (first - last) * tf.nn.relu(1 - progress / settings.exploration_fraction)

    def _update_target(self) -> None:
        """Makes, in one move, the updates that fell due during the last call."""
        settings, calls = self._settings, tf.cast(self.train_step_counter, tf.float64)
        steps_per_call = self.updates_per_call / settings.updates_per_step
        before, now = (
            tf.floor(each * steps_per_call / settings.target_update_interval)
            for each in (calls - 1, calls)
        )
        kept = tf.pow(1 - settings.tau, tf.cast(now - before, tf.float32))
        kept = tf.where(calls > 0, kept, 0.0)
        trained = {each.ref() for each in self.actor.trainable_variables}
        for target, source in zip(self.target.variables, self.actor.variables, strict=True):
            is_trained = source.ref() in trained
            target.assign(kept * target + (1 - kept) * source if is_trained else source)


def _huber(errors: tf.Tensor) -> tf.Tensor:
    """With the slope held constant, the gradient is exact and takes one operation."""
    slope = tf.stop_gradient(tf.clip_by_value(errors, -1, 1))
    return slope * (errors - 0.5 * slope)


def _targets_on_tangent(values: tf.Tensor, returns: tf.Tensor) -> tf.Tensor:
    """Rescales returns along the tangent at `values`, since the curve would shift their mean."""
    predicted = unscaled(values)
    return tf.stop_gradient(values + slope_of_rescaled(predicted) * (returns - predicted))


def _with_constant_mean(quantiles: tf.Tensor) -> tf.Tensor:
    """Returns the same values, through which no gradient reaches their mean."""
    mean = tf.reduce_mean(quantiles, 1, keepdims=True)
    return quantiles - mean + tf.stop_gradient(mean)


def _quantile_losses(quantiles: tf.Tensor, targets: tf.Tensor) -> tf.Tensor:
    """The quantile Huber loss of Dabney et al. (2018), for each row."""
    count = quantiles.shape[1]
    levels = (tf.range(count, dtype=tf.float32)[:, None] + 0.5) / count
    errors = targets[:, None, :] - quantiles[:, :, None]  # [batch, quantile, target]
    weights = tf.where(errors < 0, 1 - levels, levels)
    return tf.reduce_sum(weights * _huber(errors), [1, 2]) * (1 / count)
