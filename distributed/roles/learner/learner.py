"""One step of the learner: take experience, update, record and save. It needs no servers."""

import math
from collections.abc import Callable

import numpy as np

from distributed.algorithms.datasets import Dataset, Delivery
from distributed.algorithms.team import Team, joined_weights
from distributed.collection.inference import SETUP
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
    """Trains a team on a dataset, and hands each version of its weights to `publish`.

    Attributes:
        weights: The newest version.
        changes: What `rollcast set` has changed.
    """

    def __init__(
        self,
        config: Config,
        team: Team,
        dataset: Dataset,
        metrics: RunMetrics,
        disk_lease: DirectoryLease,
        publish: Callable[[Weights], None],
        resumed: Checkpoint | None = None,
        budgets: Budgets | None = None,
    ) -> None:
        self.config, self.team, self.dataset, self.metrics = config, team, dataset, metrics
        self.pool = OpponentPool(config, metrics.counters, resumed)
        self.checkpointer = Checkpointer(config.run, disk_lease, team, dataset, metrics, self.pool)
        self.disk_lease = disk_lease
        self._budgets = budgets or Budgets.of(config.run.total_timesteps)
        self._generation = disk_lease.lease.state.generation
        self._publish = publish
        self._counters = metrics.counters
        self._timers = metrics.timers["learner"]
        setters = team.setters(type(config.algorithm).__name__)
        if config.curriculum.levels:
            setters["Curriculum.promote_at"] = metrics.curriculum.set_promote_at
        self.changes = LiveChanges(config, disk_lease, setters)
        self._vectors = team.vectors()
        self._publish_weights()
        # A model's constants may be infinite, as in an attention mask.
        self._checked = {
            name: ~np.isinf(vector) if np.isinf(vector).any() else slice(None)
            for name, vector in self._vectors.items()
        }

    @property
    def flat_weights(self) -> Vector:
        """The newest weights of all policies, as a snapshot has them."""
        return joined_weights(self._vectors)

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
            self._record(delivery)
            return False
        policy = delivery.policy
        agent = self.team.agents[policy]
        env_steps = self._counters.env_steps
        progress = self._budgets.progress(env_steps)
        new_steps = sum(message.steps for message in delivery.trained)
        agent.set_position(env_steps, self._budgets.annealing(env_steps, new_steps))
        self.checkpointer.before_update(delivery)
        with self._timers.phase("updating"):
            weights, values = agent.update(delivery.experience, progress)
        largest = float(np.abs(weights[self._checked[policy]]).max())
        values = {self.team.scoped(policy, name): value for name, value in values.items()}
        self._require_finite(values | {"the policy's weights": largest}, delivery)
        with self._timers.phase("updating"):
            self.dataset.take_feedback(agent.last_feedback())
        with self._timers.phase("writing"), self.checkpointer.after_update():
            self._record(delivery)
            self.metrics.record_update(values, agent.updates_per_call, policy)
            self._vectors = self._vectors | {policy: weights}
            is_promoted = self._follow_curriculum()
            self._publish_weights()
            self.checkpointer.save_if_due()
            if is_promoted:  # So that a learner that is killed never goes back a level.
                self.checkpointer.save_progress()
        return True

    def _record(self, delivery: Delivery) -> None:
        self.metrics.record_delivery(delivery)
        for message in (*delivery.stale, *delivery.trained):
            self.pool.record(message.meetings)

    def _follow_curriculum(self) -> bool:
        """Returns whether the run has been promoted."""
        curriculum = self.metrics.curriculum
        steps = self._counters.env_steps
        if is_promoted := curriculum.advance(self._budgets.progress(steps)):
            announce(f"From step {steps:,}, the curriculum is on level {curriculum.level}.")
        return is_promoted

    def _publish_weights(self) -> None:
        vectors = self.pool.to_publish(self._vectors)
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
