"""Where a collector's policy comes from: the learner's graph, or else TensorFlow."""

import importlib.util
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from distributed.algorithms.collecting import CollectorBuilder, buffered_unroller
from distributed.algorithms.fitting import by_policy, fit
from distributed.algorithms.sides import seats_by_policy
from distributed.collection.inference import PolicyGraph, PolicySpec, Runner
from distributed.config.errors import SettingsError
from distributed.config.gin.gin_state import recording_apart
from distributed.config.gin.own_bindings import OwnBindings, binding_terms
from distributed.config.settings.agreement import THE_WEIGHTS, Terms, differences, joining_terms
from distributed.config.settings.algorithm import HorizonSettings
from distributed.config.settings.config import Config
from distributed.config.settings.registry import has_light_collectors, import_collector_builder
from distributed.coordination.messages import RunState
from distributed.envs.batches.batch import EnvBatch
from distributed.envs.batches.wrappers import for_policy
from distributed.envs.spec.fields import EnvSpec
from distributed.process.installation import FULL_INSTALL
from distributed.process.resources import usable_cores
from distributed.process.startup import hide_accelerators, prepare_tensorflow
from distributed.reporting.records.counters import Timers
from distributed.roles.collector.light_config import NOT_LOADED
from distributed.transport.items import Weights

if TYPE_CHECKING:
    from distributed.collection.players import Guard

_MOST_THREADS = 4


class Network(NamedTuple):
    """A policy that is ready to act. Its `builder` makes the rest of the collector's parts."""

    builder: CollectorBuilder
    policy: PolicySpec
    runner: Runner


class Networks(NamedTuple):
    """Those of one learner.

    Attributes:
        trained: By the policy's name.
        exports: The ONNX files of the fixed policies that are exports, likewise.
        terms: What later learners must agree on, since the collector's parts are made for it.
    """

    trained: dict[str, Network]
    exports: dict[str, bytes]
    terms: Terms


class NetworkSource:
    """Makes the network of each learner that a collector joins, and says which it cannot join.

    Args:
        config: Perhaps without the modules that need TensorFlow.
        spec: The environment's spaces.
        whole_config: Loads the config with those modules.
        shards: How many replay servers the collector was given.

    Attributes:
        config: Fitted to the spaces, but not yet to a learner's horizon.
        spec: The spaces, as the settings read them.
    """

    def __init__(
        self, config: Config, spec: EnvSpec, whole_config: Callable[[], Config], shards: int
    ) -> None:
        self._shards = shards
        self._by_horizon: dict[str | None, tuple[Config, Terms]] = {}
        self._given_config = config
        self._given_spec = spec
        self.config, self.spec = fit(config, spec)
        self._whole_config = whole_config
        self._bindings = OwnBindings(binding_terms(config.user_gin), (), "")
        share = usable_cores() // config.collectors if self.spec.has_images else 1
        self._threads = max(1, min(share, _MOST_THREADS))

    def objections(self, run: RunState) -> list[str]:
        """Returns the reasons not to work for this learner, such as other settings."""
        _, terms = self._settings_for(run.horizon)
        found = differences(terms, run.terms, "the learner")
        found += self._bindings.differences(run.bindings, run.network_digest)
        if run.why_no_graph and not _has_tensorflow():
            found.append(
                f"the learner's policy acts only through TensorFlow, since {run.why_no_graph}, "
                f"and this collector has none ({FULL_INSTALL})"
            )
        return found

    def networks(self, run: RunState, published: Mapping[str, bytes], weights: Weights) -> Networks:
        """Makes the policies from the graphs and exports that the learner has `published`."""
        config, terms = self._settings_for(run.horizon)
        graphs = {
            name: PolicyGraph.unpacked(published[name], spec, weights.vectors[name])
            for name, (_, spec) in by_policy(config, self.spec).items()
            if name in published
        }
        exports = {name: each for name, each in published.items() if name not in graphs}
        if run.why_no_graph or not has_light_collectors(config.run.algorithm):
            trained, terms = self._through_tensorflow(run, graphs)
            return Networks(trained, exports, terms)
        trained = {}
        kind = import_collector_builder(config.run.algorithm)
        for name, builder in kind.for_each_policy(config, self.spec).items():
            graph = builder.graph = graphs[name]
            trained[name] = Network(builder, graph, graph.runner(self._threads))
        return Networks(trained, exports, terms)

    def unroller(
        self, networks: Networks, batches: Sequence[EnvBatch], timers: Timers, guard: "Guard"
    ) -> Any:
        """Makes what steps the batches. `guard` gives a fixed policy's function its deadline."""
        if not self.config.agents.are_several:
            ((builder, policy, runner),) = networks.trained.values()
            return builder.make_unroller(batches, runner.for_batch, policy, timers)
        from distributed.collection.players import load_fixed
        from distributed.collection.seated import FixedPolicy

        spec = batches[0].spec
        seats = seats_by_policy(self.config.agents, spec)
        fixed = load_fixed(self.config, spec, seats, guard, networks.exports)
        for each in (self.spec, *(player.spec for player in fixed.values())):
            batches = [for_policy(batch, each) for batch in batches]
        policies: dict[str, Any] = {name: FixedPolicy(player) for name, player in fixed.items()}
        for name, (builder, policy, runner) in networks.trained.items():
            policies[name] = builder.make_trained_policy(batches, runner.for_batch, policy)
        return buffered_unroller(self.config, batches, policies, timers)

    def _settings_for(self, horizon: str | None) -> tuple[Config, Terms]:
        """Returns the config for a learner's horizon, and its terms. Every unroll asks."""
        if horizon not in self._by_horizon:
            config = self._fitted(self._given_config, horizon)
            self._by_horizon[horizon] = config, self._terms(config)
        return self._by_horizon[horizon]

    def _fitted(self, config: Config, horizon: str | None) -> Config:
        """Fits a config as a learner with this horizon does. Only the learner measures it."""
        if isinstance(config.algorithm, HorizonSettings):
            config = config.with_defaults("algorithm", horizon=horizon)
        return fit(config, self._given_spec)[0]

    def _terms(self, config: Config) -> Terms:
        terms = joining_terms(config, self.spec.to_json(), self._shards)
        return {name: value for name, value in terms.items() if NOT_LOADED not in value}

    def _through_tensorflow(
        self, run: RunState, graphs: Mapping[str, PolicyGraph]
    ) -> tuple[dict[str, Network], Terms]:
        """Makes the networks here, for want of a graph or for a builder of the user's own."""
        prepare_tensorflow()
        hide_accelerators()
        from distributed.algorithms.builder import builder_class
        from distributed.algorithms.devices.strategy import use_threads
        from distributed.policy.actor import described_weights
        from distributed.policy.export.graphs import TensorFlowRunner, graph_digest

        use_threads(self._threads)
        config = self._fitted(self._whole_config(), run.horizon)
        builders = builder_class(config).for_each_policy(config, self.spec)
        for name, builder in builders.items():
            builder.graph = graphs.get(name)
        # The gin bindings that the network reads must be the learner's.
        with recording_apart() as read_by_network:
            actors = {name: builder.make_actor() for name, builder in builders.items()}
            digest = graph_digest(*actors.values()) if config.user_gin else ""
        self._bindings = OwnBindings(binding_terms(config.user_gin), read_by_network, digest)
        trained = {}
        for name, actor in actors.items():
            graph = graphs.get(name)
            runner = graph.runner(self._threads) if graph else TensorFlowRunner(actor)
            trained[name] = Network(builders[name], actor, runner)
        return trained, self._terms(config) | {THE_WEIGHTS: described_weights(actors.values())}


def check_can_collect(config: Config) -> None:
    if not (has_light_collectors(config.run.algorithm) or _has_tensorflow()):
        raise SettingsError(
            f"collector: Run.algorithm = {config.run.algorithm!r} acts through TensorFlow, and "
            f"this collector has none ({FULL_INSTALL})."
        )


def _has_tensorflow() -> bool:
    return importlib.util.find_spec("tf_agents") is not None
