"""One step of the learner: take experience, update, record and save. It needs no servers."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from distributed.algorithms.agent import Agent
from distributed.algorithms.datasets import Dataset, Delivery
from distributed.collection.inference import POLICY, SETUP
from distributed.config.errors import NonFiniteError, option
from distributed.config.settings.config import Config
from distributed.coordination.lease import DirectoryLease
from distributed.envs.batches.setup import NO_SETUP, EpisodeSetup
from distributed.process.launcher_link import announce
from distributed.roles.learner.budgets import Budgets
from distributed.roles.learner.checkpointer import Checkpointer
from distributed.roles.learner.live_changes import LiveChanges
from distributed.roles.learner.metrics import RunMetrics
from distributed.roles.learner.opponent_pool import OpponentPool
from distributed.storage.checkpoints import Checkpoint
from distributed.transport.items import Vector, Weights


class Learner:
    """Trains an agent on a dataset, and hands each version of its weights to `publish`.

    Attributes:
        weights: The newest version.
        changes: What `rollcast set` has changed.
    """

    def __init__(
        self,
        config: Config,
        agent: Agent,
        dataset: Dataset,
        metrics: RunMetrics,
        disk_lease: DirectoryLease,
        publish: Callable[[Weights], None],
        resumed: Checkpoint | None = None,
        budgets: Budgets | None = None,
    ) -> None:
        self.config, self.agent, self.dataset, self.metrics = config, agent, dataset, metrics
        self.pool = OpponentPool(config, metrics.counters, resumed)
        self.checkpointer = Checkpointer(config.run, disk_lease, agent, dataset, metrics, self.pool)
        self.disk_lease = disk_lease
        self._budgets = budgets or Budgets.of(config.run.total_timesteps)
        self._generation = disk_lease.lease.state.generation
        self._publish = publish
        self._counters = metrics.counters
        self._timers = metrics.timers["learner"]
        setters = agent.setters(type(config.algorithm).__name__)
        if config.curriculum.levels:
            setters["Curriculum.promote_at"] = metrics.curriculum.set_promote_at
        self.changes = LiveChanges(config, disk_lease, setters)
        self._publish_weights(agent.actor.flat_weights().numpy())
        # A model's constants may be infinite, as in an attention mask.
        is_infinite = np.isinf(self.weights.vectors[POLICY])
        self._checked = ~is_infinite if is_infinite.any() else slice(None)

    @property
    def is_done(self) -> bool:
        """Whether the run's budget of steps has been trained on."""
        counters = self._counters
        is_trained = counters.updates > 0 and not self.dataset.owes_updates
        return counters.env_steps >= self.config.run.total_timesteps and is_trained

    def step(self, timeout_s: float) -> bool:
        """Returns whether it made an update, for which it waits about `timeout_s` at most."""
        with self._timers.phase("waiting"):
            delivery = self.dataset.next(self.weights, timeout_s)
        if delivery.experience is None:
            self.metrics.record_delivery(delivery)
            return False
        env_steps = self._counters.env_steps
        progress = self._budgets.progress(env_steps)
        new_steps = sum(message.steps for message in delivery.trained)
        self.agent.set_position(env_steps, self._budgets.annealing(env_steps, new_steps))
        self.checkpointer.before_update(delivery)
        with self._timers.phase("updating"):
            weights, values = self.agent.update(delivery.experience, progress)
        largest = float(np.abs(weights[self._checked]).max())
        self._require_finite(values | {"the policy's weights": largest}, delivery)
        with self._timers.phase("updating"):
            self.dataset.take_feedback(self.agent.last_feedback())
        with self._timers.phase("writing"), self.checkpointer.after_update():
            self.metrics.record_delivery(delivery)
            self.metrics.record_update(values, self.agent.updates_per_call)
            is_promoted = self._follow_curriculum()
            self._publish_weights(weights)
            self.checkpointer.save_if_due()
            if is_promoted:  # So that a learner that is killed never goes back a level.
                self.checkpointer.save_progress()
        return True

    def _follow_curriculum(self) -> bool:
        """Returns whether the run has been promoted."""
        curriculum = self.metrics.curriculum
        steps = self._counters.env_steps
        if is_promoted := curriculum.advance(self._budgets.progress(steps)):
            announce(f"From step {steps:,}, the curriculum is on level {curriculum.level}.")
        return is_promoted

    def _publish_weights(self, vector: Vector) -> None:
        vectors: dict[str, Any] = self.pool.to_publish(vector)
        curriculum = self.metrics.curriculum
        setup = EpisodeSetup(curriculum.attributes | self.changes.attributes, curriculum.level)
        if setup != NO_SETUP:
            vectors[SETUP] = np.frombuffer(setup.encoded(), np.uint8)
        self.weights = Weights(self._generation, self._counters.version, vectors)
        self._publish(self.weights)

    def _require_finite(self, values: dict[str, float], delivery: Delivery) -> None:
        name = next((name for name, value in values.items() if not math.isfinite(value)), None)
        if name:
            step = self._counters.env_steps + sum(message.steps for message in delivery.trained)
            raise NonFiniteError(
                f"learner: {name} became {values[name]} in the update at step {step:,}. "
                "Nothing of it was published or saved. Lower the learning rate or scale the "
                f"rewards, and {option('resume', True)} from the last checkpoint."
            )
