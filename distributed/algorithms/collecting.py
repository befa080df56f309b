"""The half of a builder that collectors use. It needs no TensorFlow."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from distributed.collection.closing import AfterSteps, Closing, WholeEpisodes
from distributed.collection.exploration import CorrelatedExploration, Exploration
from distributed.collection.inference import Act, PolicyGraph, PolicySpec, Runner
from distributed.collection.lockstep import Unroller
from distributed.config.settings.config import Config
from distributed.envs.batches.batch import EnvBatch
from distributed.envs.batches.setup import Hindsight
from distributed.envs.batches.wrappers import for_policy
from distributed.envs.spec.fields import Array, EnvSpec
from distributed.envs.spec.interpretation import interpreted
from distributed.experience.messages import Packer, Shipment, with_rewards
from distributed.experience.replay_rows import Transitions
from distributed.experience.unroll import ChoiceSpec
from distributed.reporting.records.counters import Timers
from distributed.transport.tables import Table

if TYPE_CHECKING:
    from distributed.collection.buffered import BufferedUnroller


class CollectorBuilder:
    """Makes a collector's parts. The defaults suit an algorithm with `OnPolicySettings`.

    Args:
        config: The run's settings, fitted to the spaces.
        spec: The spaces.

    Attributes:
        graph: In a collector, the policy that the learner has published.
    """

    graph: PolicyGraph | None = None

    def __init__(self, config: Config, spec: EnvSpec) -> None:
        self.config = config
        self.spec = interpreted(spec, config.policy)

    @classmethod
    def tables(cls, config: Config) -> list[Table]:
        """Describes the tables that the replay server needs besides its queue of unrolls."""
        return []

    def make_actor(self) -> PolicySpec:
        """Returns the policy. Here that is its graph, where a whole `Builder` makes a network."""
        assert self.graph
        return self.graph

    def choice_spec(self) -> ChoiceSpec:
        return self.make_actor().choice_spec

    def make_runner(self, threads: int = 1) -> Runner:
        """Makes what acts with the policy, with weights of its own."""
        assert self.graph
        return self.graph.runner(threads)

    def make_exploration(self, actor: PolicySpec) -> Exploration:
        """Makes what draws the noise that a collector's environments act with."""
        if correlation := self.config.collection.noise_correlation:
            return CorrelatedExploration(actor.noise, correlation)
        return Exploration(actor.noise)

    def make_unroller(
        self,
        batches: Sequence[EnvBatch],
        act_for: Callable[[int], Act],
        actor: PolicySpec,
        timers: Timers,
    ) -> "Unroller | BufferedUnroller":
        """Makes what steps a collector's environments.

        Args:
            batches: The environments.
            act_for: Gives `actor.step` for a batch size, with the newest weights.
            actor: The policy.
            timers: Are told where the time goes.
        """
        config = self.collecting_config()
        batches = [for_policy(batch, self.spec) for batch in batches]
        envs = sum(batch.size for batch in batches)
        exploration = self.make_exploration(actor)
        is_async = config.steps_asynchronously and len(batches) > 1
        if not (is_async or config.collection.whole_episodes or self.spec.agents):
            return Unroller(batches, act_for, actor, config.unroll_length, timers, exploration)
        # Only here, so that a collector that steps in lockstep stays small.
        from distributed.collection.buffered import BufferedUnroller
        from distributed.collection.opponents import SelfPlayOpponents
        from distributed.envs.batches.multiplexer import FirstReady, InOrder

        multiplexer = FirstReady(batches) if is_async else InOrder(batches)
        closing: Closing = AfterSteps(config.unroll_length, envs)
        if config.collection.whole_episodes:
            rewrite = config.collection.rewrite_rewards
            closing = WholeEpisodes(config.unroll_length * envs, batches[0].spec, rewrite)
        opponents = None
        if config.self_play.enabled:
            members = [self.make_runner() for _ in range(2)]
            opponents = SelfPlayOpponents(config.self_play, self.spec, envs, act_for, members)
        return BufferedUnroller(
            multiplexer, closing, opponents, act_for, actor, timers, exploration
        )

    def collecting_config(self) -> Config:
        """Returns the config, with what only the agent can tell about how to collect."""
        return self.config

    def hindsight(self) -> Hindsight | None:
        """Returns how the environments are to score their episodes for other goals, if they are."""
        return None

    def rewards(self, steps: Transitions) -> Array:
        """Returns the rewards to train on. Returns and scores stay the environment's own.

        It runs in each collector, before rewards are summed or scaled.

        Args:
            steps: An unroll's single steps, as flat NumPy arrays. `discount` is 0 where the
                episode terminated, and `next_observation` then has no meaning. Elsewhere it is 1.
        """
        return np.asarray(steps.reward)

    def make_packer(self) -> Packer:
        """Makes what turns a collector's unrolls into what it sends."""
        return lambda unroll: Shipment(unroll.to_arrays(self.spec))


def packer_of(builder: CollectorBuilder) -> Packer:
    """Returns the builder's packer, after its change of the rewards if it makes one."""
    pack = builder.make_packer()
    if type(builder).rewards is CollectorBuilder.rewards:
        return pack
    return lambda unroll: pack(with_rewards(unroll, builder.rewards))
