"""What the agents of SAC and DQN share."""

import functools
import math
from typing import Any, ClassVar

import tensorflow as tf

from distributed.algorithms.curiosity import BONUS
from distributed.algorithms.devices.replicas import Metrics, gathered
from distributed.algorithms.devices.xla import is_worth_compiling
from distributed.algorithms.extensible import ExtensibleAgent
from distributed.algorithms.optimizer import Hyperparameter
from distributed.algorithms.replay.minibatch import ReplayBatch, SequenceBatch, TransitionBatch
from distributed.config.settings.config import Config
from distributed.experience.replay_rows import Sequences
from distributed.policy.actor import Actor
from distributed.policy.networks.statistics import RunningMoments

# As in TD3+BC (Fujimoto and Gu, 2021), the weight is relative to the rest of the loss.
_FIRST_IMITATION_WEIGHT = 20.0
_LAST_IMITATION_WEIGHT = 0.02
_LONGEST_HORIZON = 1e4
_EPSILON = 1e-16


class QLearningAgent(ExtensibleAgent):
    """Takes many gradient steps in one graph call, on `Transitions` or `Sequences`.

    Attributes:
        widest_under_xla: The widest layers that are faster when compiled.
    """

    widest_under_xla: ClassVar[int]

    def __init__(self, actor: Actor, config: Config) -> None:
        super().__init__(actor, config)
        settings = self.settings
        self.updates_per_call = settings.gradient_steps
        if actor.state_layout:
            name = f"{self._section}.batch_size / {self._section}.block_length"
            self.replicas.check_divides(name, settings.batch_size // settings.block_length)
        steps = config.run.total_timesteps * settings.updates_per_step
        self.suits_xla = is_worth_compiling(config, actor, steps, self.widest_under_xla)
        self._imitation = Hyperparameter(0) if settings.imitation_steps else None
        self._reward_scale = self._make_reward_scale() if settings.normalize_rewards else None
        if self._reward_scale:
            self.networks.update(reward_scale=self._reward_scale)

    def _make_reward_scale(self) -> Any:
        return RewardScale()

    def _begin_update(self, experience: Any) -> Any:
        """Sets the weight of imitation, and returns the experience with its rewards scaled."""
        if self._imitation:
            # It falls geometrically, so that the critics meet new actions a little at a time.
            steps = self.env_steps() - (getattr(self.settings, "critic_warm_up", 0) or 0)
            done = tf.nn.relu(steps / self.settings.imitation_steps)
            fall = (_LAST_IMITATION_WEIGHT / _FIRST_IMITATION_WEIGHT) ** done
            self._imitation.set(tf.where(done < 1, _FIRST_IMITATION_WEIGHT * fall, 0.0))
        if not self._reward_scale:
            return experience
        if isinstance(experience, Sequences):
            return experience._replace(steps=self._reward_scale.update_and_scale(experience.steps))
        return self._reward_scale.update_and_scale(experience)

    def _with_bonus(self, experience: Any, progress: tf.Tensor) -> tuple[Any, Metrics]:
        """Adds to each reward the present novelty of what followed, if the run is curious."""
        if not self._curiosity:
            return experience, {}
        has_sequences = isinstance(experience, Sequences)
        steps = experience.steps if has_sequences else experience
        axes = steps.reward.shape.rank
        count = self.settings.gradient_steps
        following = {
            name: tf.reshape(values, [count, -1, *values.shape[axes:]])
            for name, values in steps.next_observation.items()
        }
        # As many rows as there are new steps, or novelty would be gone before it had an effect.
        new_steps = count / self.settings.updates_per_step
        trained = min(count, math.ceil(new_steps / self.settings.batch_size))
        minibatch = functools.partial(gathered, following)
        bonus, metrics = self._curiosity.update(minibatch, count, trained, progress)
        metrics[BONUS] = tf.reduce_mean(bonus)
        # If all values rose, an action that was never tried would look worse than the others.
        bonus -= metrics[BONUS]
        bonus = tf.where(steps.discount > 0, tf.reshape(bonus, steps.reward.shape), 0.0)
        summed = 1 if has_sequences else self.settings.n_step_returns
        steps = steps._replace(reward=steps.reward + summed * bonus)
        return experience._replace(steps=steps) if has_sequences else steps, metrics

    def _batch(self, minibatch: Any) -> ReplayBatch:
        if not isinstance(minibatch, Sequences):
            return TransitionBatch(minibatch)
        is_static = self._run.xla or isinstance(self._strategy, tf.distribute.TPUStrategy)
        return SequenceBatch(minibatch, self.settings, is_static)

    def _follow_observations(self, experience: Any) -> None:
        """Adds the call's first minibatch to the statistics that normalise observations."""
        self._update_statistics(self._batch(gathered(experience, 0)).steps.observation)

    def _mean(self, values: tf.Tensor) -> tf.Tensor:
        """Returns this replica's part of the mean over the whole minibatch."""
        return tf.reduce_sum(values) * (1 / self.settings.batch_size)


class RewardScale(tf.keras.layers.Layer):
    """Divides rewards by the running size of the discounted return.

    A replay holds no returns. With independent rewards, their mean square is
    E[reward^2] / (1 - E[discount^2]).
    """

    def __init__(self) -> None:
        super().__init__(name="reward_scale")
        self.squares = RunningMoments((2,), "squares")

    @property
    def return_size(self) -> tf.Tensor:
        reward_square, discount_square = tf.unstack(self.squares.mean)
        horizon = 1 / tf.maximum(1 - discount_square, 1 / _LONGEST_HORIZON)
        return tf.cast(tf.sqrt(reward_square * horizon + _EPSILON), tf.float32)

    def update_and_scale(self, experience: Any) -> Any:
        """Adds `Transitions` to the statistics, and returns them scaled."""
        columns = [tf.reshape(each, [-1]) for each in (experience.reward, experience.discount)]
        self.squares.update(tf.square(tf.cast(tf.stack(columns, 1), tf.float64)))
        return experience._replace(reward=experience.reward / self.return_size)
