"""The half of a builder that collectors use. It needs no TensorFlow."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Self

import numpy as np

from distributed.algorithms.fitting import by_policy
from distributed.algorithms.sides import seats_by_policy
from distributed.collection.closing import AfterSteps, Closing, WholeEpisodes
from distributed.collection.exploration import CorrelatedExploration, Exploration
from distributed.collection.inference import Act, PolicyGraph, PolicySpec, Runner
from distributed.collection.lockstep import Unroller
from distributed.config.settings.config import Config
from distributed.config.settings.shared import POLICY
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
    from distributed.collection.seated import FixedPolicy, TrainedPolicy


class CollectorBuilder:
    """Makes a collector's parts. The defaults suit an algorithm with `OnPolicySettings`.

    Args:
        config: The run's settings, fitted to the spaces.
        spec: The spaces.

    Attributes:
        graph: In a collector, the policy that the learner has published.
        name: Which of the run's policies its parts are for.
    """

    graph: PolicyGraph | None = None
    name = POLICY

    def __init__(self, config: Config, spec: EnvSpec) -> None:
        self.config = config
        self.spec = interpreted(spec, config.policy)

    @classmethod
    def for_each_policy(cls, config: Config, spec: EnvSpec) -> dict[str, Self]:
        """Returns a builder for each policy that is trained, given what `fit` has returned."""
        builders = {name: cls(*own) for name, own in by_policy(config, spec).items()}
        for name, builder in builders.items():
            builder.name = name
        return builders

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
        if not (_is_async(config, batches) or config.collection.whole_episodes or self.spec.agents):
            exploration = self.make_exploration(actor)
            return Unroller(batches, act_for, actor, config.unroll_length, timers, exploration)
        policies = {POLICY: self.make_trained_policy(batches, act_for, actor)}
        return buffered_unroller(config, batches, policies, timers)

    def make_trained_policy(
        self,
        batches: Sequence[EnvBatch],
        act_for: Callable[[int], Act],
        actor: PolicySpec,
    ) -> "TrainedPolicy":
        """Makes this policy's part of a `BufferedUnroller`. The arguments are `make_unroller`'s."""
        # Only here, so that a collector that steps in lockstep stays small.
        from distributed.collection.opponents import SelfPlayOpponents
        from distributed.collection.seated import TrainedPolicy

        config = self.collecting_config()
        envs = sum(batch.size for batch in batches)
        closing: Closing = AfterSteps(config.unroll_length, envs)
        if config.collection.whole_episodes:
            rewrite = config.collection.rewrite_rewards
            closing = WholeEpisodes(config.unroll_length * envs, self.spec, rewrite)
        opponents = None
        if config.self_play.enabled:
            members = [self.make_runner() for _ in range(2)]
            opponents = SelfPlayOpponents(
                config.self_play, self.spec, envs, act_for, members, self.name
            )
        return TrainedPolicy(actor, act_for, self.make_exploration(actor), closing, opponents)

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


def buffered_unroller(
    config: Config,
    batches: Sequence[EnvBatch],
    policies: "Mapping[str, TrainedPolicy | FixedPolicy]",
    timers: Timers,
) -> "BufferedUnroller":
    """Seats the policies in the batches, whose observations must have all that they take."""
    from distributed.collection.buffered import BufferedUnroller
    from distributed.collection.seated import Side
    from distributed.envs.batches.multiplexer import FirstReady, InOrder

    spec = batches[0].spec
    seats = seats_by_policy(config.agents, spec)
    sides = {name: Side(policy, spec, seats.get(name, ())) for name, policy in policies.items()}
    multiplexer = FirstReady(batches) if _is_async(config, batches) else InOrder(batches)
    return BufferedUnroller(multiplexer, sides, timers)


def _is_async(config: Config, batches: Sequence[EnvBatch]) -> bool:
    return config.steps_asynchronously and len(batches) > 1


def packer_of(builder: CollectorBuilder) -> Packer:
    """Returns the builder's packer, after its change of the rewards if it makes one."""
    pack = builder.make_packer()
    if type(builder).rewards is CollectorBuilder.rewards:
        return pack
    return lambda unroll: pack(with_rewards(unroll, builder.rewards))
