"""Proximal policy optimisation, with the clip centred on the policy at the update's start."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf
from tf_agents.agents.tf_agent import LossInfo

from distributed.algorithms.curiosity import BONUS
from distributed.algorithms.devices.replicas import Metrics, gathered, repeated
from distributed.algorithms.devices.xla import is_worth_compiling
from distributed.algorithms.extensible import ExtensibleAgent
from distributed.algorithms.optimizer import (
    Adam,
    Hyperparameter,
    Optimizer,
    Override,
    make_optimizer,
)
from distributed.algorithms.ppo.actor_critic import ActorCritic, flatten_time, memory_of
from distributed.algorithms.rollout import Rollout, estimate_advantages
from distributed.algorithms.schedules import Schedule
from distributed.config.settings.config import Config
from distributed.experience.rewards import DISCOUNTED_RETURN, FIRST_VISIT
from distributed.policy.actor import Actor
from distributed.policy.networks.kernels import shuffled
from distributed.policy.networks.preprocessing import Tensors
from distributed.policy.networks.statistics import RunningMoments

BASELINE = "baseline"
"""An extra of the rollout, in place of a critic's value."""
# Bounds the variance that one step from a much older policy can add.
_LARGEST_IMPORTANCE = 5.0
_KL_MARGIN = 1.5
_ADAM_EPSILON = 1e-5
_WIDEST_LAYER_UNDER_XLA = 128
_MOST_STEPS_AT_ONCE = 8_192
# The KL grows with the rate's square, and a fourth root makes up half of a miss in one update.
_KL_EXPONENT = 0.25
_RATE_STEP_RANGE = (0.7, 1.2)
_RATE_FACTOR_RANGE = (0.03, 3.0)


class PPOMinibatch(NamedTuple):
    """Steps to train on. With `Policy.memory` they are sequences, one after another.

    Attributes:
        observation: By field.
        choice: The policy's own form of the action.
        log_prob: Of the choice, at the start of the update.
        importance: Its probability then, over that under the policy that acted.
        value: At the start of the update.
        advantage: Standardised, if `PPO.normalize_advantage` says so.
        target: What the value is fitted to.
        memory: Their `Memory`, if the policy has one.
    """

    observation: Any
    choice: Any
    log_prob: Any
    importance: Any
    value: Any
    advantage: Any
    target: Any
    memory: Any = ()


class PPOAgent(ExtensibleAgent):
    """Trains the actor and its critic on a `Rollout`, with all epochs in one graph call."""

    settings: Any  # A `PPO` whose defaults are filled.

    def __init__(self, actor: Actor, config: Config) -> None:
        super().__init__(actor, config)
        settings = self.settings
        self._clip_range = Hyperparameter(settings.clip_range)
        self._ent_coef = Hyperparameter(settings.ent_coef or 0)
        self._clip_schedule = Schedule(settings, "clip_range", settings.clip_range)
        self._entropy_schedule = Schedule(settings, "ent_coef", settings.ent_coef or 0.0)
        self._clip_override = Override()
        self._entropy_override = Override()
        self._has_entropy_bonus = not self._entropy_schedule.is_zero
        self._logs_ent_coef = not self._entropy_schedule.is_constant
        self._has_critic = settings.baseline == "critic"
        self.has_varying_length = config.collection.whole_episodes
        steps = config.run.total_timesteps * (settings.n_epochs or 1) / settings.batch_size
        self.suits_xla = is_worth_compiling(config, actor, steps, _WIDEST_LAYER_UNDER_XLA)
        self.actor_critic = ActorCritic(actor, config, self._privileged, self.replicas)
        sequences = settings.batch_size // self.actor_critic.length
        self.replicas.check_divides("PPO.batch_size / PPO.sequence_length", sequences)
        self.returns = RunningMoments((), "returns", any_scale=not config.policy.assume_unit_scale)
        self.networks.update(self.actor_critic.networks, returns=self.returns)
        self.trained = [*self.policy_variables, *self.actor_critic.variables]
        self._make_optimizers()
        if settings.critic_warm_up:
            own = self._critic_variables = self.actor_critic.variables_of_value_alone(self.trained)
            # Its own optimiser, so that the policy's first steps get Adam's bias correction.
            rate = settings.critic_learning_rate or settings.learning_rate
            self._warm_up_optimizer = Adam(own, rate, settings.max_grad_norm, _ADAM_EPSILON)
        if settings.desired_kl:
            self._rate_factor = tf.Variable(1.0, trainable=False)
            self.training_state.update(rate_factor=self._rate_factor)

    def _make_optimizers(self) -> None:
        """Makes one for all that is trained, or a second for the critic's own variables."""
        settings = self.settings
        make = functools.partial(
            make_optimizer, settings, max_norm=settings.max_grad_norm, epsilon=_ADAM_EPSILON
        )
        own = self.actor_critic.variables
        self._critic_optimizer: Optimizer | None = None
        if settings.critic_learning_rate and own:
            self._critic_optimizer = make(
                own, settings.critic_learning_rate, rate_setting="critic_learning_rate"
            )
            self.training_state.update(critic_optimizer=self._critic_optimizer)
        self.optimizer = make(self.policy_variables if self._critic_optimizer else self.trained)
        self.training_state.update(optimizer=self.optimizer)

    def start_up_notes(self, progress: float) -> list[str]:
        notes = [self.optimizer.described(progress)]
        if self.settings.desired_kl:
            notes.append(f"The rate then follows PPO.desired_kl = {self.settings.desired_kl:g}.")
        return notes

    def setters(self, section: str) -> dict[str, Callable[[float], None]]:
        return super().setters(section) | {
            f"{section}.clip_range": self._clip_override.set,
            f"{section}.ent_coef": self._set_ent_coef,
        }

    def _set_ent_coef(self, value: float) -> None:
        self._entropy_override.set(value)
        if not (self._has_entropy_bonus and self._logs_ent_coef):
            self._has_entropy_bonus = self._logs_ent_coef = True
            self._graph = None  # It was traced without these.

    def _update(self, experience: Rollout, progress: tf.Tensor) -> Metrics:
        settings = self.settings
        scheduled = self._follow_schedules(progress)
        rollout = experience
        if settings.normalize_rewards and self._has_critic:
            rollout = rollout._replace(reward=self._scaled_rewards(rollout))
        of_curiosity: Metrics = {}
        if self._curiosity:
            rollout, of_curiosity = self._with_bonus(rollout, progress)
        steps = self._compute_advantages(rollout)
        valid = flatten_time(tf.cast(rollout.valid, tf.float32))
        if self.actor_critic.offset is not None:
            steps = self._centered(steps, valid)
        seen = tf.boolean_mask(rollout.before, rollout.valid)
        epochs = functools.partial(self._run_epochs, rollout.observation, steps, valid)
        if settings.critic_warm_up:
            is_warming_up = self.env_steps() < settings.critic_warm_up
            metrics = tf.cond(
                is_warming_up, lambda: epochs(self._train_critic), lambda: epochs(self.train)
            )
            seen = seen[: tf.where(is_warming_up, 0, tf.size(seen))]  # Keeps the actor unchanged.
        else:
            metrics = epochs(self.train)
        self._update_statistics(rollout.observation, seen)
        if settings.desired_kl:
            self._follow_kl(metrics["ppo/approx_kl"], progress, has_trained=tf.size(seen) > 0)
        spread = _variance(steps.target, _shares(valid))
        explained = spread - _variance(steps.advantage, _shares(valid))
        explained_share = tf.math.divide_no_nan(explained, spread)
        return {**metrics, "ppo/explained_variance": explained_share, **scheduled, **of_curiosity}

    def _follow_schedules(self, progress: tf.Tensor) -> Metrics:
        """Sets the learning rate, the clip range and the entropy bonus, and returns them to log."""
        factor = self._rate_factor if self.settings.desired_kl else None
        rate = self.optimizer.follow_schedule(progress, factor)
        if self._critic_optimizer:
            self._critic_optimizer.follow_schedule(progress)
        gradient_steps = tf.convert_to_tensor(self.optimizer.state.iterations)
        clip_range = self._clip_override.over(self._clip_schedule(progress, gradient_steps))
        ent_coef = self._entropy_override.over(self._entropy_schedule(progress, gradient_steps))
        self._clip_range.set(clip_range)
        self._ent_coef.set(ent_coef)
        logged = {"ppo/learning_rate": rate, "ppo/clip_range": clip_range}
        return logged | {"ppo/ent_coef": ent_coef} if self._logs_ent_coef else logged

    def _follow_kl(self, kl: tf.Tensor, progress: tf.Tensor, has_trained: tf.Tensor) -> None:
        """Moves the factor on the policy's rate towards one that gives the desired KL."""
        desired = self.settings.desired_kl * self.optimizer.share_at(progress)
        step = (desired / tf.maximum(kl, 1e-12)) ** _KL_EXPONENT
        step = tf.where(has_trained, tf.clip_by_value(step, *_RATE_STEP_RANGE), 1.0)
        self._rate_factor.assign(tf.clip_by_value(self._rate_factor * step, *_RATE_FACTOR_RANGE))

    def _centered(self, steps: PPOMinibatch, valid: tf.Tensor) -> PPOMinibatch:
        """Moves the values' offset by their mean error.

        With a discount near 1, all values drift together for long. A critic that follows that
        drift loses the small differences between states, which are all that advantages need.
        """
        assert self.actor_critic.offset is not None
        error = _mean(steps.advantage, _shares(valid))
        self.actor_critic.offset.assign_add(error)
        return steps._replace(value=steps.value + error)

    def _scaled_rewards(self, rollout: Rollout) -> tf.Tensor:
        """Returns the rewards over the running spread of the discounted return."""
        returns = self.returns
        returns.update(tf.boolean_mask(rollout.extras[DISCOUNTED_RETURN], rollout.valid))
        if not self.has_varying_length:
            scaled = rollout.reward * returns.scale
            limit = self.settings.clip_reward
            return tf.clip_by_value(scaled, -limit, limit) if limit else scaled
        # Whole episodes may have one late reward each, so use the root mean square, and no clip.
        size = tf.sqrt(returns.variance + tf.square(returns.mean) + 1e-16)
        return rollout.reward / tf.cast(size, tf.float32)

    def _with_bonus(self, rollout: Rollout, progress: tf.Tensor) -> tuple[Rollout, Metrics]:
        """Adds to each reward the novelty of what followed, if that is new to its episode.

        Without that condition, a policy would stay at the most novel place that it knows.
        """
        assert self._curiosity
        rows = tf.reshape(rollout.after, [-1])
        seed = tf.stack([self._run.seed, -1 - self.train_step_counter])
        order = tf.reshape(shuffled(tf.range(tf.size(rows)), seed), [-1, self.settings.batch_size])
        shuffled_bonus, metrics = self._curiosity.update(
            lambda index: gathered(rollout.observation, tf.gather(rows, order[index])),
            count=tf.shape(order)[0],
            trained=tf.shape(order)[0],
            progress=progress,
        )
        bonus = tf.scatter_nd(order[..., None], shuffled_bonus, tf.shape(rows))
        bonus = tf.where(
            rollout.extras[FIRST_VISIT], tf.reshape(bonus, tf.shape(rollout.after)), 0.0
        )
        metrics[BONUS] = _mean(bonus, _shares(tf.cast(rollout.valid, tf.float32)))
        # A bonus that is never negative would pay a policy for putting off its goal.
        bonus = tf.where(rollout.valid, bonus - metrics[BONUS], 0.0)
        reward = tf.ensure_shape(rollout.reward + bonus, rollout.reward.shape)
        return rollout._replace(reward=reward), metrics

    def _compute_advantages(self, rollout: Rollout) -> PPOMinibatch:
        """Returns every step, with its row in place of its observation."""
        at_once = self._compiles_update and self.settings.n_steps <= _MOST_STEPS_AT_ONCE
        log_prob, value, next_value = self.actor_critic.evaluate_rollout(rollout, at_once)
        if self._has_critic:
            gamma = self.settings.gamma
            gae_lambda = self.settings.gae_lambda
            advantage = estimate_advantages(rollout, value, next_value, gamma, gae_lambda)
        else:
            value = rollout.extras[BASELINE]
            advantage = rollout.extras[DISCOUNTED_RETURN] - value
        rows, choice, value, advantage = map(
            flatten_time, (rollout.before, rollout.choice, value, advantage)
        )
        log_importance = log_prob - flatten_time(rollout.log_prob)
        importance = tf.exp(tf.minimum(log_importance, math.log(_LARGEST_IMPORTANCE)))
        memory = memory_of(rollout) if self.actor.state_layout else ()
        return PPOMinibatch(
            rows, choice, log_prob, importance, value, advantage, value + advantage, memory
        )

    def _run_epochs(
        self, table: Tensors, steps: PPOMinibatch, valid: tf.Tensor, train: Callable[..., LossInfo]
    ) -> Metrics:
        """Calls `train` on every minibatch, and returns the means of its metrics."""
        order = self._minibatches(valid.shape[0] or tf.size(valid))
        count = tf.shape(order)[0]
        if self._compiles_update:  # XLA needs a fixed length, so give each step a row of its own.
            if self.has_varying_length:  # It compiles again for each length.
                steps, valid, order = tf.nest.map_structure(_padded, (steps, valid, order))
            table = gathered(table, steps.observation)
            steps = steps._replace(observation=tf.range(tf.size(valid)))
        loop = self.compiled(functools.partial(self._train_minibatches, train))
        metrics: Metrics = loop(table, steps, valid, order, count)
        return metrics

    def _train_minibatches(
        self,
        train: Callable[..., LossInfo],
        table: Tensors,
        steps: PPOMinibatch,
        valid: tf.Tensor,
        order: tf.Tensor,
        count: tf.Tensor,
    ) -> Metrics:
        """Builds the loop over `count` rows of `order`, which ends early at the KL limit."""
        settings = self.settings
        observations_of = self.replicas.shard_rows(table, steps.observation)

        def step(index: tf.Tensor) -> Metrics:
            places = order[index]
            minibatch, weights = gathered((steps, valid), places)
            minibatch = minibatch._replace(observation=observations_of(places))
            weights = _shares(weights)
            if settings.normalize_advantage and settings.batch_size > 1:
                standard = _standard if self._has_critic else _standard_unless_equal
                minibatch = minibatch._replace(advantage=standard(minibatch.advantage, weights))
            metrics: Metrics = self.replicas.summed(lambda *a: train(*a).extra, minibatch, weights)
            return metrics

        def exceeds_kl_limit(metrics: Metrics) -> tf.Tensor:
            return metrics["ppo/approx_kl"] > _KL_MARGIN * (settings.target_kl or math.inf)

        results, done = repeated(step, count, exceeds_kl_limit, room=tf.shape(order)[0])
        done = tf.cast(done, tf.float32)
        means = {name: tf.reduce_sum(values) / done for name, values in results.items()}
        return means | {"ppo/minibatches": done}

    def _minibatches(self, steps: int | tf.Tensor) -> tf.Tensor:
        """Returns step indices, [minibatches, batch]. Each replica draws from its own sequences."""
        epochs = self.settings.n_epochs or 1
        replicas = self.replicas.count
        own = steps // replicas
        size = self.settings.batch_size

        def shuffle(epoch: tf.Tensor) -> tf.Tensor:
            seed = tf.stack([self._run.seed, self.train_step_counter * epochs + epoch])
            starts = shuffled(tf.range(0, own, self.actor_critic.length), seed)
            return tf.reshape(starts[:, None] + tf.range(self.actor_critic.length), [-1])

        order = tf.map_fn(shuffle, tf.range(epochs, dtype=tf.int64), fn_output_signature=tf.int32)
        firsts = tf.range(0, steps, own)[:, None]  # [replicas, 1]: where each one's steps begin.
        return tf.reshape(tf.reshape(order, [-1, 1, size // replicas]) + firsts, [-1, size])

    def _train(self, experience: PPOMinibatch, weights: tf.Tensor) -> LossInfo:
        gradients, loss, metrics = self.gradients(self._loss, self.trained, experience, weights)
        if self._critic_optimizer:
            count = len(self.policy_variables)
            self._critic_optimizer.apply(gradients[count:])
            gradients = gradients[:count]
        return self._applied(self.optimizer, gradients, loss, metrics)

    def _train_critic(self, experience: PPOMinibatch, weights: tf.Tensor) -> LossInfo:
        results = self.gradients(self._loss, self._critic_variables, experience, weights)
        return self._applied(self._warm_up_optimizer, *results)

    def _applied(
        self, optimizer: Optimizer, gradients: Any, loss: tf.Tensor, metrics: Metrics
    ) -> LossInfo:
        norm = optimizer.apply(gradients)
        return LossInfo(loss, metrics | {"ppo/gradient_norm": norm / self.replicas.count})

    def _loss(
        self, experience: PPOMinibatch, weights: tf.Tensor, training: bool = True
    ) -> LossInfo:
        """Returns the loss and the metrics, with sample `weights` that sum to 1 over replicas."""
        settings = self.settings
        steps = experience
        output = self.actor_critic.evaluate(steps.observation, steps.memory)

        log_ratio = output.distribution.log_prob(steps.choice) - steps.log_prob
        ratio = tf.exp(log_ratio)
        clip = self._clip_range.get()
        clipped = tf.clip_by_value(ratio, 1 - clip, 1 + clip)
        gain = tf.minimum(ratio * steps.advantage, clipped * steps.advantage)
        policy_loss = -_mean(gain, weights * steps.importance)

        value = output.value if self._has_critic else steps.value
        error = tf.math.squared_difference(value, steps.target)
        if limit := settings.clip_range_vf:
            held = steps.value + tf.clip_by_value(value - steps.value, -limit, limit)
            error = tf.maximum(error, tf.math.squared_difference(held, steps.target))
        value_loss = _mean(error, weights)

        entropy = _mean(output.distribution.entropy(), weights)
        loss = policy_loss + settings.vf_coef * value_loss
        if self._has_entropy_bonus:
            loss -= self._ent_coef.get() * entropy
        extra_losses, extras = self._extras(steps, output)
        for term in extra_losses:
            loss += _mean(term, weights)
        metrics = {
            "loss/policy": policy_loss,
            "loss/value": value_loss,
            "loss/entropy": -entropy,
            "ppo/approx_kl": _mean(ratio - 1 - log_ratio, weights),
            "ppo/clip_fraction": _mean(tf.cast(tf.not_equal(ratio, clipped), tf.float32), weights),
        }
        return LossInfo(loss, metrics | {name: _mean(x, weights) for name, x in extras.items()})


def _padded(values: tf.Tensor) -> tf.Tensor:
    """Adds rows of zeros, up to a power of two."""
    rows = tf.shape(values)[0]
    powers = 2 ** tf.range(31)
    missing = powers[tf.reduce_sum(tf.cast(powers < rows, tf.int32))] - rows
    padded = tf.pad(values, [[0, missing], *[[0, 0]] * (values.shape.rank - 1)])
    return tf.ensure_shape(padded, [None, *values.shape[1:]])


def _shares(valid: tf.Tensor) -> tf.Tensor:
    return tf.math.divide_no_nan(valid, tf.reduce_sum(valid))


def _mean(values: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(values * weights)


def _variance(values: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
    return _mean(tf.math.squared_difference(values, _mean(values, weights)), weights)


def _standard(values: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
    return (values - _mean(values, weights)) / (tf.sqrt(_variance(values, weights)) + 1e-8)


def _standard_unless_equal(values: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
    """Standardises, but keeps the sign of equal values, as one late reward gives them."""
    are_equal = _variance(values, weights) <= 1e-8 * _mean(tf.square(values), weights)
    return tf.where(are_equal, tf.sign(values), _standard(values, weights))
