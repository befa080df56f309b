"""Proximal policy optimisation, with the clip centred on the policy at the update's start."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf
from tf_agents.agents.tf_agent import LossInfo

from distributed.algorithms.actor import Actor
from distributed.algorithms.agent import Agent
from distributed.algorithms.critics import ValueNetwork
from distributed.algorithms.gpu_operations import shuffled
from distributed.algorithms.networks.encoders import make_encoder
from distributed.algorithms.networks.preprocessing import Tensors
from distributed.algorithms.networks.running_moments import RunningMoments
from distributed.algorithms.networks.user_model import ModelActor
from distributed.algorithms.optimizer import Adam, Hyperparameter, make_optimizer
from distributed.algorithms.ppo.actor_critic import ActorCritic, Memory, flatten_time
from distributed.algorithms.ppo.advantages import estimate_advantages
from distributed.algorithms.ppo.baselines import BASELINE
from distributed.algorithms.ppo.returns import DISCOUNTED_RETURN
from distributed.algorithms.ppo.settings import PPO
from distributed.algorithms.replicas import gathered
from distributed.algorithms.rollout import Rollout
from distributed.algorithms.schedules import Schedule
from distributed.algorithms.xla import is_worth_compiling
from distributed.run.config import Config
from distributed.run.settings import Policy

# Bounds the variance that one step from a much older policy can add.
_LARGEST_IMPORTANCE = 5.0
_KL_MARGIN = 1.5
_WIDEST_UNDER_XLA = 128
_MOST_STEPS_AT_ONCE = 8_192


class Minibatch(NamedTuple):
    """Steps to train on. `log_prob` and `value` are from the start of the update.

    `importance` is the choice's probability then, over that under the policy that acted.
    With `Policy.memory` the steps are sequences, one after another, and `memory` is their `Memory`.
    """

    observation: Any
    choice: Any
    log_prob: Any
    importance: Any
    value: Any
    advantage: Any
    target: Any
    memory: Any = ()


class Diagnostics(NamedTuple):
    policy_loss: Any
    value_loss: Any
    entropy: Any
    approx_kl: Any
    clip_fraction: Any
    gradient_norm: Any = 0.0


class PPOAgent(Agent):
    def __init__(self, actor: Actor, config: Config) -> None:
        super().__init__(actor, config.run)
        settings: PPO = config.algorithm
        self._settings, self._seed = settings, config.run.seed
        self._clip_range = Hyperparameter(settings.clip_range)
        self._ent_coef = Hyperparameter(settings.ent_coef or 0)
        self._clip_schedule = Schedule(settings, "clip_range", settings.clip_range)
        self._entropy_schedule = Schedule(settings, "ent_coef", settings.ent_coef or 0.0)
        self.replicas.check_divides("PPO.batch_size", settings.batch_size)
        self.has_varying_length = config.collection.whole_episodes
        self._has_critic = settings.baseline == "critic"
        self._length = settings.sequence_length if actor.core else 1
        self.replicas.check_divides(
            "PPO.batch_size / PPO.sequence_length", settings.batch_size // self._length
        )

        passes = config.run.total_timesteps * (settings.n_epochs or 1)
        self.suits_xla = not self.has_varying_length and is_worth_compiling(
            config, actor.env_spec, passes / settings.batch_size, _WIDEST_UNDER_XLA
        )

        self.trained = list(actor.trainable_variables)
        self.returns = RunningMoments((), "returns")
        if not isinstance(actor, ModelActor):
            self._add_critic(config.policy)
        self.networks.update(returns=self.returns)
        self.optimizer = make_optimizer(settings, self.trained, None, settings.max_grad_norm, 1e-5)
        self.training_state.update(optimizer=self.optimizer)
        self._model = ActorCritic(
            actor, self.networks, settings.batch_size, self._length, self.replicas
        )
        self._warm_up = settings.critic_warm_up or 0
        if self._warm_up:
            self._critics_own = self._model.variables_of_value_alone(self.trained)
            # Its own optimiser, so that the policy's first steps get Adam's bias correction.
            self._critic_optimizer = Adam(
                self._critics_own, settings.learning_rate, settings.max_grad_norm, 1e-5
            )

    def _add_critic(self, policy: Policy) -> None:
        actor, shared = self.actor, policy.share_features_extractor
        self.value_encoder = actor.encoder if shared else make_encoder(policy, actor.env_spec)
        width = self.value_encoder(actor.preparation(actor.blank_observation())).shape[1]
        if actor.core:  # A critic with its own encoder reads the policy's memory beside it.
            width = actor.core.output_size + (0 if shared else width)
        if state := actor.env_spec.global_state:
            self._state_moments = RunningMoments(state.shape, "global_state")
            self.networks.update(global_state=self._state_moments)
            width += state.size
        self.critic = ValueNetwork(policy, "vf", width)
        self.trained += self.critic.trainable_variables
        self.trained += [] if shared else self.value_encoder.trainable_variables
        self.networks.update(critic=self.critic, encoder=self.value_encoder)

    def start_up_notes(self, progress: float) -> list[str]:
        return [self.optimizer.described(progress)]

    def _update(self, experience: Rollout, progress: tf.Tensor) -> dict[str, tf.Tensor]:
        settings, rollout = self._settings, experience
        rate = self.optimizer.follow_schedule(progress)
        gradient_steps = tf.convert_to_tensor(self.optimizer.state.iterations)
        clip_range = self._clip_schedule(progress, gradient_steps)
        ent_coef = self._entropy_schedule(progress, gradient_steps)
        self._clip_range.set(clip_range)
        self._ent_coef.set(ent_coef)

        if settings.normalize_rewards and self._has_critic:
            rollout = rollout._replace(reward=self._scaled_rewards(rollout))
        steps = self._compute_advantages(rollout)
        valid = flatten_time(tf.cast(rollout.valid, tf.float32))
        seen = tf.boolean_mask(rollout.before, rollout.valid)
        epochs = functools.partial(self._run_epochs, rollout.observation, steps, valid)
        if self._warm_up:
            is_warming_up = self.env_steps() < self._warm_up
            diagnostics, minibatches = tf.cond(
                is_warming_up, lambda: epochs(self._train_critic), lambda: epochs(self.train)
            )
            seen = seen[: tf.where(is_warming_up, 0, tf.size(seen))]
        else:
            diagnostics, minibatches = epochs(self.train)
        self.actor.preparation.update(rollout.observation, seen)
        if state := self.actor.env_spec.global_state:
            self._state_moments.update(tf.gather(rollout.observation[state.name], seen))

        weights = _shares(valid)
        unexplained = _variance(steps.advantage, weights)
        spread = _variance(steps.target, weights)
        return {
            "loss/policy": diagnostics.policy_loss,
            "loss/value": diagnostics.value_loss,
            "loss/entropy": -diagnostics.entropy,
            "ppo/approx_kl": diagnostics.approx_kl,
            "ppo/clip_fraction": diagnostics.clip_fraction,
            "ppo/explained_variance": tf.math.divide_no_nan(spread - unexplained, spread),
            "ppo/gradient_norm": diagnostics.gradient_norm,
            "ppo/minibatches": minibatches,
            "ppo/learning_rate": rate,
            "ppo/clip_range": clip_range,
        } | ({} if self._entropy_schedule.is_constant else {"ppo/ent_coef": ent_coef})

    def evaluate(self, observation: Tensors) -> tuple[Any, tf.Tensor]:
        """Returns the policy's distribution and the value; with memory, at an episode's start."""
        return self._model.evaluate(observation)[:2]

    def _scaled_rewards(self, rollout: Rollout) -> tf.Tensor:
        returns = self.returns
        returns.update(tf.boolean_mask(rollout.extras[DISCOUNTED_RETURN], rollout.valid))
        if not self.has_varying_length:
            scaled = rollout.reward * returns.scale
            limit = self._settings.clip_reward
            return tf.clip_by_value(scaled, -limit, limit) if limit else scaled
        # One late reward is the whole return, so it is not clipped, and its mean counts as size.
        size = tf.sqrt(returns.variance + tf.square(returns.mean) + 1e-16)
        return rollout.reward / tf.cast(size, tf.float32)

    def _compute_advantages(self, rollout: Rollout) -> Minibatch:
        """Returns every step, with its row in place of its observation."""
        at_once = self._compiles_update and self._settings.n_steps <= _MOST_STEPS_AT_ONCE
        log_prob, value, next_value = self._model.evaluate_rollout(rollout, at_once)
        if self._has_critic:
            gamma, gae_lambda = self._settings.gamma, self._settings.gae_lambda
            advantage = estimate_advantages(rollout, value, next_value, gamma, gae_lambda)
        else:
            value = rollout.extras[BASELINE]
            advantage = rollout.extras[DISCOUNTED_RETURN] - value
        rows, choice, value, advantage = map(
            flatten_time, (rollout.before, rollout.choice, value, advantage)
        )
        log_importance = log_prob - flatten_time(rollout.log_prob)
        importance = tf.exp(tf.minimum(log_importance, math.log(_LARGEST_IMPORTANCE)))
        memory = Memory.of(rollout) if self.actor.core else ()
        return Minibatch(
            rows, choice, log_prob, importance, value, advantage, value + advantage, memory
        )

    def _run_epochs(
        self, table: Tensors, steps: Minibatch, valid: tf.Tensor, train: Callable[..., LossInfo]
    ) -> tuple[Diagnostics, tf.Tensor]:
        """Returns the mean diagnostics, and how many minibatches ran before the KL limit."""
        order = self._minibatches(valid.shape[0] or tf.size(valid))
        if self._compiles_update:  # The table's length varies, and the number of steps does not.
            table = gathered(table, steps.observation)
            steps = steps._replace(observation=tf.range(valid.shape[0]))
        loop = self.compiled(functools.partial(self._train_minibatches, train))
        totals, done = loop(table, steps, valid, order)
        return Diagnostics(*tf.unstack(totals / done)), done

    def _train_minibatches(
        self,
        train: Callable[..., LossInfo],
        table: Tensors,
        steps: Minibatch,
        valid: tf.Tensor,
        order: tf.Tensor,
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns the sums of the diagnostics, and how many minibatches ran."""
        settings = self._settings
        observations_of = self.replicas.shard_rows(table, steps.observation)
        kl_limit = _KL_MARGIN * (settings.target_kl or math.inf)

        def goes_on(done: tf.Tensor, _: tf.Tensor, kl: tf.Tensor) -> tf.Tensor:
            return (done < (order.shape[0] or tf.shape(order)[0])) & ~(kl > kl_limit)

        def step(done: tf.Tensor, totals: tf.Tensor, _: tf.Tensor) -> tuple[tf.Tensor, ...]:
            places = order[done]
            minibatch, weights = gathered((steps, valid), places)
            minibatch = minibatch._replace(observation=observations_of(places))
            weights = _shares(weights)
            if settings.normalize_advantage and settings.batch_size > 1:
                standard = _standard if self._has_critic else _standard_unless_equal
                minibatch = minibatch._replace(advantage=standard(minibatch.advantage, weights))
            result = self.replicas.summed(lambda *a: train(*a).extra, minibatch, weights)
            return done + 1, totals + tf.stack(result), result.approx_kl

        start = (0, tf.zeros(len(Diagnostics._fields)), 0.0)
        done, totals, _ = tf.while_loop(goes_on, step, start, parallel_iterations=1)
        return totals, tf.cast(done, tf.float32)

    def _minibatches(self, steps: int | tf.Tensor) -> tf.Tensor:
        """Returns the steps of every minibatch. Each replica draws from sequences of its own."""
        epochs, replicas = self._settings.n_epochs or 1, self.replicas.count
        own, size = steps // replicas, self._settings.batch_size

        def shuffle(epoch: tf.Tensor) -> tf.Tensor:
            seed = tf.stack([self._seed, self.train_step_counter * epochs + epoch])
            starts = shuffled(tf.range(0, own, self._length), seed)
            return tf.reshape(starts[:, None] + tf.range(self._length), [-1])

        order = tf.map_fn(shuffle, tf.range(epochs, dtype=tf.int64), fn_output_signature=tf.int32)
        firsts = tf.range(0, steps, own)[:, None]
        return tf.reshape(tf.reshape(order, [-1, 1, size // replicas]) + firsts, [-1, size])

    def _train(self, experience: Minibatch, weights: tf.Tensor) -> LossInfo:
        gradients, loss, diagnostics = self.gradients(self._loss, self.trained, experience, weights)
        norm = self.optimizer.apply(gradients)
        return LossInfo(loss, diagnostics._replace(gradient_norm=norm / self.replicas.count))

    def _train_critic(self, experience: Minibatch, weights: tf.Tensor) -> LossInfo:
        variables = self._critics_own
        gradients, loss, diagnostics = self.gradients(self._loss, variables, experience, weights)
        norm = self._critic_optimizer.apply(gradients)
        return LossInfo(loss, diagnostics._replace(gradient_norm=norm / self.replicas.count))

    def _loss(self, experience: Minibatch, weights: tf.Tensor, training: bool = True) -> LossInfo:
        """`weights` sum to one over all replicas."""
        settings, clip, steps = self._settings, self._clip_range.get(), experience
        distribution, value, _ = self._model.evaluate(steps.observation, steps.memory)
        value = value if self._has_critic else steps.value

        log_ratio = distribution.log_prob(steps.choice) - steps.log_prob
        ratio = tf.exp(log_ratio)
        clipped = tf.clip_by_value(ratio, 1 - clip, 1 + clip)
        gain = tf.minimum(ratio * steps.advantage, clipped * steps.advantage)
        policy_loss = -_mean(gain, weights * steps.importance)

        error = tf.math.squared_difference(value, steps.target)
        if limit := settings.clip_range_vf:
            held = steps.value + tf.clip_by_value(value - steps.value, -limit, limit)
            error = tf.maximum(error, tf.math.squared_difference(held, steps.target))
        value_loss = _mean(error, weights)

        entropy = _mean(distribution.entropy(), weights)
        loss = policy_loss + settings.vf_coef * value_loss
        if not self._entropy_schedule.is_zero:
            loss -= self._ent_coef.get() * entropy
        approx_kl = _mean(ratio - 1 - log_ratio, weights)
        clip_fraction = _mean(tf.cast(tf.not_equal(ratio, clipped), tf.float32), weights)
        return LossInfo(
            loss, Diagnostics(policy_loss, value_loss, entropy, approx_kl, clip_fraction)
        )


def _shares(valid: tf.Tensor) -> tf.Tensor:
    return tf.math.divide_no_nan(valid, tf.reduce_sum(valid))


def _mean(values: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(values * weights)


def _variance(values: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
    return _mean(tf.math.squared_difference(values, _mean(values, weights)), weights)


def _standard(values: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
    return (values - _mean(values, weights)) / (tf.sqrt(_variance(values, weights)) + 1e-8)


def _standard_unless_equal(values: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
    """One episode with a late reward has one advantage, and centring would leave only rounding."""
    are_equal = _variance(values, weights) <= 1e-8 * _mean(tf.square(values), weights)
    return tf.where(are_equal, tf.sign(values), _standard(values, weights))
