"""Q-learning, with many gradient steps in one graph call."""

from typing import Any

import tensorflow as tf
from tf_agents.agents.tf_agent import LossInfo

from distributed.algorithms.agent import WithFeedback
from distributed.algorithms.devices.replicas import Metrics, gathered, repeated
from distributed.algorithms.dqn.network import ActionValues
from distributed.algorithms.dqn.settings import DQN
from distributed.algorithms.dqn.targets import rescaled, slope_of_rescaled, unscaled
from distributed.algorithms.optimizer import make_optimizer
from distributed.algorithms.replay.agent import QLearningAgent
from distributed.config.settings.config import Config
from distributed.policy.actor import Actor


class DQNAgent(QLearningAgent):
    """Trains a Q-network against `target`, a second network of the actor's shape."""

    settings: DQN
    widest_under_xla = 256

    def __init__(self, actor: Actor, target: Actor, config: Config) -> None:
        super().__init__(actor, config)
        self.target = target
        max_norm = self.settings.max_grad_norm
        self.optimizer = make_optimizer(self.settings, self.policy_variables, max_norm=max_norm)
        # The first update copies the actor into the target, so `--init_from` needs only the actor.
        self.training_state.update(optimizer=self.optimizer, target=target)

    def start_up_notes(self, progress: float) -> list[str]:
        return [self.optimizer.described(progress)]

    def _update(self, experience: Any, progress: tf.Tensor) -> WithFeedback:
        rate = self.optimizer.follow_schedule(progress)
        experience, of_curiosity = self._with_bonus(self._begin_update(experience), progress)
        self._update_target()

        def step(index: tf.Tensor) -> Metrics:
            minibatch = gathered(experience, index)
            per_step: Metrics = self.replicas.stacked(lambda x: self.train(x).extra, minibatch)
            return per_step

        per_step, _ = repeated(step, self.updates_per_call)  # [gradient step, batch]
        self._follow_observations(experience)
        epsilon = self._epsilon(progress)
        self.actor.head.epsilon.assign([epsilon])
        errors = per_step["dqn/td_error"]
        return_size = 1.0
        if self._reward_scale:
            return_size = self._reward_scale.return_size
            self.actor.head.return_size.assign([return_size])
        per_step["dqn/td_error"] = tf.abs(errors)
        per_step["dqn/q"] = self._unscaled(per_step["dqn/q"]) * return_size
        metrics = {name: tf.reduce_mean(values) for name, values in per_step.items()}
        metrics["dqn/learning_rate"] = rate
        if self.settings.exploration == "schedule":
            metrics["dqn/epsilon"] = epsilon
        return WithFeedback(
            metrics | of_curiosity, errors if self.settings.priority_exponent else ()
        )

    def _train(self, experience: Any, weights: tf.Tensor | None = None) -> LossInfo:
        gradients, loss, per_step = self.gradients(self.q_loss, self.policy_variables, experience)
        self.optimizer.apply(gradients)
        return LossInfo(loss, per_step)

    def q_loss(self, minibatch: Any) -> tuple[tf.Tensor, Metrics]:
        """Returns this replica's part of the mean loss, and each step's loss, value and error."""
        batch = self._batch(minibatch)
        by_target = batch.after(self.target).distribution
        output, after = batch.before_and_after(self.actor)
        best = (after.distribution if self.settings.double_q else by_target).greedy()
        returns = batch.returns(self._unscaled(by_target.of(best)))
        if self.settings.advantage_learning:
            returns -= self._penalties(output.distribution, batch.steps.choice)
        losses, values, errors = self._td_losses(
            output.distribution.of(batch.steps.choice), returns
        )
        if self.settings.priority_exponent:
            losses *= batch.steps.weight
        extra_losses, extras = self._extras(batch.steps, output)
        if self._imitation:
            shortfall = _margin_losses(output.distribution, batch.steps.choice, errors)
            extra_losses.append(self._imitation.get() * shortfall)
        loss = self._mean(sum(extra_losses, losses))
        return loss, {"loss/q": losses, "dqn/q": values, "dqn/td_error": errors, **extras}

    def _penalties(self, values: ActionValues, choice: tf.Tensor) -> tf.Tensor:
        """Returns what advantage learning (Bellemare et al., 2016) takes off each target.

        The best action stays the same, and its lead outgrows the network's errors.
        """
        shortfall = self._unscaled(values.of(values.greedy())) - self._unscaled(values.of(choice))
        if self.settings.n_quantiles > 1:
            shortfall = tf.reduce_mean(shortfall, 1, keepdims=True)
        return self.settings.advantage_learning * shortfall

    def _td_losses(self, values: tf.Tensor, returns: tf.Tensor) -> tuple[tf.Tensor, ...]:
        """Returns each step's loss, mean value and error. Both may have an axis of quantiles."""
        settings = self.settings
        targets = tf.stop_gradient(rescaled(returns) if settings.rescale_values else returns)
        is_squared = settings.loss == "squared"
        if settings.n_quantiles > 1:
            # A few quantiles miss a rare outcome, so the squared loss alone places their mean.
            quantiles = _with_constant_mean(values) if is_squared else values
            losses = _quantile_losses(quantiles, targets)
            values = tf.reduce_mean(values, 1)
            errors = tf.reduce_mean(targets, 1) - values
            return (losses + tf.square(errors) if is_squared else losses), values, errors
        errors = fitted_errors = targets - values
        if settings.rescale_values and not settings.rescale_targets:
            fitted_errors = _targets_on_tangent(values, returns) - values
        return (tf.square(fitted_errors) if is_squared else _huber(fitted_errors)), values, errors

    def _unscaled(self, values: tf.Tensor) -> tf.Tensor:
        return unscaled(values) if self.settings.rescale_values else values

    def _epsilon(self, progress: tf.Tensor) -> tf.Tensor:
        settings = self.settings
        first, last = settings.exploration_initial_eps, settings.exploration_final_eps
        if settings.exploration == "ladder":
            return tf.constant(last)
        return last + (first - last) * tf.nn.relu(1 - progress / settings.exploration_fraction)

    def _update_target(self) -> None:
        """Makes, in one move, the updates that fell due during the last call."""
        settings = self.settings
        calls = tf.cast(self.train_step_counter, tf.float64)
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


def _margin_losses(values: ActionValues, choice: tf.Tensor, errors: tf.Tensor) -> tf.Tensor:
    """Returns DQfD's loss for a choice that does not lead the others by a margin.

    The mean TD error is both the margin and the weight, so the units of rewards do not matter.
    """
    margin = tf.stop_gradient(tf.reduce_mean(tf.abs(errors)))
    is_other = 1 - tf.one_hot(choice[:, 0], values.means.shape[1])
    handicapped = values._replace(values=values.means + margin * is_other)
    return margin * (handicapped.of(handicapped.greedy()) - handicapped.of(choice))


def _huber(errors: tf.Tensor) -> tf.Tensor:
    """Returns the Huber loss. With its slope held constant, the gradient takes one operation."""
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
    """Returns the quantile Huber loss of Dabney et al. (2018), for each row."""
    count = quantiles.shape[1]
    levels = (tf.range(count, dtype=tf.float32)[:, None] + 0.5) / count
    errors = targets[:, None, :] - quantiles[:, :, None]  # [batch, quantile, target]
    weights = tf.where(errors < 0, 1 - levels, levels)
    return tf.reduce_sum(weights * _huber(errors), [1, 2]) * (1 / count)
