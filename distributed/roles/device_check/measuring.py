"""Measures one trial under one strategy."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from distributed.algorithms.agent import Agent
from distributed.algorithms.builder import Builder, builder_class
from distributed.algorithms.in_process import Collector
from distributed.roles.device_check.trials import LEARNT_REWARD, Trial

_MOST_UPDATES = 100
_TIMED_S = 0.5


class Bench:
    """An agent under a strategy, and its collector."""

    def __init__(self, builder: Builder, strategy: tf.distribute.Strategy) -> None:
        tf.keras.utils.set_random_seed(0)
        with strategy.scope():
            self.agent: Agent = builder.make_agent(builder.make_actor())
        self._collector = Collector(builder)

    def weights(self) -> Any:
        return self.agent.actor.flat_weights().numpy()

    def change_by_one_update(self, start: Path) -> Any:
        """Returns how the weights move from a checkpoint in `start`, which the first call makes."""
        prefix = str(start / "variables")
        if start.exists():
            self.agent.restore(prefix, everything=True)
        else:
            start.mkdir()
            self.agent.save(prefix)
        before = self.weights()
        after = self.agent.update(self._experience(before), 0.0).weights
        # The statistics of the observations move far more, and would hide the rest.
        variables = self.agent.actor.acting_variables
        is_trained = np.repeat([v.trainable for v in variables], [tf.size(v) for v in variables])
        return (after - before)[is_trained]

    def learn(self) -> float:
        """Returns the reward of a step, once it is `LEARNT_REWARD` or the updates are used up."""
        weights = self.weights()
        for _ in range(_MOST_UPDATES):
            unroll = self._collector.collected(weights).unroll
            if (reward := float(unroll.reward.mean())) >= LEARNT_REWARD:
                break
            weights = self.agent.update(self._experience(weights), 0.0).weights
        return reward

    def seconds_per_update(self) -> float:
        experience = self._experience(self.weights())
        self.agent.update(experience, 0.0)  # The first may compile.
        updates = 0
        started = time.perf_counter()
        while (spent := time.perf_counter() - started) < _TIMED_S:
            self.agent.update(experience, 0.0)
            updates += 1
        return spent / updates

    def _experience(self, weights: Any) -> Any:
        """Hands the observations over as the learner's datasets do."""
        experience = self._collector.experience(weights)
        if not isinstance(getattr(experience, "observation", None), dict):
            return experience
        return experience._replace(
            observation=self.agent.replicas.prefetched(experience.observation)
        )


def make_builder(trial: Trial, *, repeatable: bool = False) -> Builder:
    config, spec = trial.fitted(repeatable=repeatable)
    return builder_class(config)(config, spec)


def measure(
    trial: Trial,
    strategy: tf.distribute.Strategy,
    start: Path,
    begin: Callable[[str], None],
    *,
    learns: bool,
) -> dict[str, Any]:
    """Returns the `change` by one update, its `seconds`, and any `reward` that is learnt.

    Args:
        trial: What to train.
        strategy: Where.
        start: A folder that all measurements of the trial share.
        begin: Is told of each stage.
        learns: Whether to train until the task is learnt.
    """
    begin("its first update")
    change = Bench(make_builder(trial, repeatable=True), strategy).change_by_one_update(start)
    begin("learning")
    bench = Bench(make_builder(trial), strategy)
    found = {"reward": bench.learn()} if learns else {}
    begin("timing its update")
    return found | {"change": change, "seconds": bench.seconds_per_update()}
