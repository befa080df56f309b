"""The collector: takes a ticket, fetches weights, collects an unroll and writes it.

A ticket is the learner's permission for one unroll. In a deterministic run it also brings the
weights, and names a slot: the unroll's place in the run. A generation is one start of the learner.
"""

import collections
import itertools
from typing import Any

from distributed.algorithms.builder import Builder, builder_class, packer_of
from distributed.algorithms.devices.strategy import hide_accelerators, use_threads
from distributed.algorithms.fitting import fit, space_sizes
from distributed.collection.inference import POLICY
from distributed.config.errors import EnvError, NonFiniteError
from distributed.config.gin.gin_state import recent_calls, recording_apart
from distributed.config.gin.own_bindings import OwnBindings, binding_terms
from distributed.config.settings.agreement import joining_terms
from distributed.config.settings.config import Config
from distributed.config.settings.options import Timeouts
from distributed.coordination.membership import Membership
from distributed.coordination.messages import RunState
from distributed.envs.batches.batch import EnvBatch
from distributed.envs.batches.wrappers import OutOfSpaceError
from distributed.envs.opening import GuardedEnvs
from distributed.experience.episodes import CollectedUnroll
from distributed.experience.messages import UnrollMessage
from distributed.policy.export.graphs import graph_digest, make_runner
from distributed.process.deadlines import Watchdog
from distributed.process.memory_checks import check_memory
from distributed.process.resources import limit_arenas, usable_cores
from distributed.reporting.records.counters import Timers
from distributed.roles.collector import seeding
from distributed.transport.addresses import Address, Servers
from distributed.transport.connection import Connection
from distributed.transport.items import Weights, pack, unpack
from distributed.transport.shards import connect_replay
from distributed.transport.tables import UNROLLS, ticket_table
from distributed.transport.weights import RelaySubscriber, Subscriber

_POLL_S = 0.2
_MOST_THREADS = 4
# Collectors can be hundreds, and need no fresh table sizes.
_PROBE_INTERVAL_S = 2.0


class Connections:
    """A collector's connections.

    Attributes:
        weights: Fetches from the relay, if it has one, or else from the variable server.
    """

    def __init__(self, servers: Servers, relay: Address | None, timeouts: Timeouts) -> None:
        timing = timeouts.server_timeout, _PROBE_INTERVAL_S
        self.variables = Connection("collector", "variable", servers.variables, *timing)
        self.replay = connect_replay("collector", servers.replay, *timing)
        self.weights = (
            RelaySubscriber(Connection("collector", "relay", relay, *timing), self.variables)
            if relay
            else Subscriber(self.variables)
        )


def run_collector(
    config: Config, servers: Servers, relay: Address | None, timeouts: Timeouts, index: int | None
) -> None:
    """Collects until the run is over, which it signals by raising `RunOver`."""
    limit_arenas()
    connections = Connections(servers, relay, timeouts)
    watchdog = Watchdog("collector")
    membership = Membership(
        "collector", [connections.variables, connections.replay], timeouts, watchdog, index
    )
    # Before the environments, in case they run TensorFlow themselves.
    use_threads(1)
    hide_accelerators()
    envs = GuardedEnvs(config.env, config.user_gin, watchdog)
    count = config.envs_per_collector
    seeding.seed_global_generators(seeding.first_env_seed(config.run, count, index or 0))
    with envs.opened(count, first_index=(index or 0) * count) as batches:
        config, spec = fit(config, batches[0].spec)
        check_memory(config, space_sizes(spec), {"collector": 1})
        builder = builder_class(config)(config, spec)
        _Collector(builder, envs, batches, membership, connections, index).run()


class _Collector:
    def __init__(
        self,
        builder: Builder,
        envs: GuardedEnvs,
        batches: list[EnvBatch],
        membership: Membership,
        connections: Connections,
        index: int | None,
    ) -> None:
        config = self._config = builder.config
        variables = connections.variables
        replay = connections.replay
        self._envs, self._membership, self._index = envs, membership, index
        share = usable_cores() // config.collectors if builder.spec.has_images else 1
        threads = max(1, min(share, _MOST_THREADS))
        use_threads(threads)
        # To join, the settings and the gin bindings that the network reads must be the learner's.
        with recording_apart() as read_by_network:
            actor = builder.make_actor()
            self._inference = make_runner(actor, threads)
            digest = graph_digest(actor) if recent_calls() else ""
        self._bindings = OwnBindings(binding_terms(config.user_gin), read_by_network, digest)
        self._terms = joining_terms(
            config, builder.spec.to_json(), actor.described_weights(), len(replay.shards)
        )
        self._builder, self._replay = builder, replay
        self._item_tag: str | None = None
        self._timers = Timers()
        self._unroller = builder.make_unroller(
            batches, self._inference.for_batch, actor, self._timers
        )
        self._tickets = variables.reader(ticket_table(index if config.run.deterministic else None))
        self._subscriber = connections.weights
        self._writer = replay.writer(resend=True)
        self._sequence = itertools.count()
        self._loaded: Weights | None = None
        window = config.algorithm.most_unrolls_ahead(config) or 0
        self._slots_sent: collections.deque[tuple[Any, bytes]] = collections.deque(
            maxlen=window // config.collectors + 1
        )

    def run(self) -> None:
        with self._membership.joined(self._terms, self._bindings) as run:
            try:
                self._reset(run)
                while True:
                    self._collect_one()
            except (NonFiniteError, OutOfSpaceError) as error:
                self._membership.heartbeat.fault = f"{self._membership.identity}: {error}"
                raise
            except EnvError as error:
                self._membership.heartbeat.error = str(error)
                raise

    def _reset(self, run: RunState) -> None:
        config = self._config
        seeds = seeding.collector_seeds(config.run, config.envs_per_collector, self._index, run)
        seeding.seed_global_generators(seeds.envs[0])
        with self._envs.stepping():
            self._unroller.reset(*seeds)

    def _collect_one(self) -> None:
        with self._timers.phase("waiting"):
            ticket, weights = self._await_ticket_and_weights()
        if earlier := dict(self._slots_sent).get((weights.generation, ticket.get("slot"))):
            self._repeat(earlier, ticket)
        else:
            if weights is not self._loaded:
                self._inference.load(weights.vectors[POLICY])
                self._unroller.follow(weights)
                self._loaded = weights
                self._membership.heartbeat.version = weights.version
            try:
                with self._envs.stepping():
                    collected = self._unroller.unroll(self._after_steps)
            except NonFiniteError as error:
                if not self._config.collection.max_non_finite_share:
                    raise
                self._drop(error, ticket, weights)
            else:
                self._membership.check_bindings()
                self._write(collected, ticket, weights)
        self._membership.heartbeat.holding = None

    def _after_steps(self, steps: int) -> None:
        self._envs.feed_watchdog()
        self._membership.count_steps(steps)

    def _await_ticket_and_weights(self) -> tuple[dict[str, Any], Weights]:
        """Returns a ticket, if the run uses them, and the weights to act with."""
        while True:
            run = self._membership.current()
            ticket = {}
            if run.uses_tickets:
                if not (content := self._tickets.read(_POLL_S)):
                    continue
                item = unpack(content)
                ticket = item.header
                run = self._membership.caught_up_with(ticket["generation"])
                if ticket["generation"] != run.generation:
                    continue
                self._membership.heartbeat.holding = ticket["ticket"]
                if item.arrays:  # The ticket brings its own weights.
                    self._follow_item_tag(run.item_tag)
                    return ticket, Weights.of(item)
            weights = self._subscriber.newest(run.generation, ticket.get("version", 0), _POLL_S)
            while not weights and self._membership.current().generation == run.generation:
                weights = self._subscriber.newest(run.generation, ticket.get("version", 0), _POLL_S)
            if weights:
                self._follow_item_tag(run.item_tag)
                return ticket, weights

    def _follow_item_tag(self, tag: str) -> None:
        """Marks items with the learner's tag. A new tag means a new replay, and a new packer."""
        if tag != self._item_tag:
            self._item_tag = tag
            self._pack = packer_of(self._builder)
            self._replay.tag_items(self._builder.tables(self._config), tag)

    def _write(self, collected: CollectedUnroll, ticket: dict[str, Any], weights: Weights) -> None:
        with self._timers.phase("writing"):
            shipment = self._pack(collected.unroll)
            for item in shipment.items:
                self._writer.put(*item)
        if shipment.items:
            with self._timers.phase("waiting"):  # For the table's limiter.
                self._flush()
        with self._timers.phase("writing"):
            message = self._message(
                ticket,
                weights,
                steps=int(collected.unroll.valid.sum()),
                episodes=collected.episodes,
                worker_restarts=collected.worker_restarts,
                skipped_episodes=collected.skipped_episodes,
                arrays=shipment.arrays,
            )
            content = message.packed()
            self._flush()
            self._writer.put(UNROLLS, content)
        if message.slot is not None:
            self._slots_sent.append(((message.generation, message.slot), content))

    def _drop(self, error: NonFiniteError, ticket: dict[str, Any], weights: Weights) -> None:
        """Reports an unroll that is not finite, and starts new episodes."""
        cause = f"{self._membership.identity}: {error}"
        message = self._message(ticket, weights, non_finite=cause)
        self._flush()
        self._writer.put(UNROLLS, message.packed())
        with self._envs.stepping():
            self._unroller.restart()

    def _message(self, ticket: dict[str, Any], weights: Weights, **content: Any) -> UnrollMessage:
        """Returns the next message, with the time that has been spent since the last."""
        return UnrollMessage(
            self._membership.identity,
            next(self._sequence),
            weights.generation,
            weights.version,
            ticket.get("ticket"),
            ticket.get("slot"),
            timers=self._timers.take(),
            **content,
        )

    def _repeat(self, content: bytes, ticket: dict[str, Any]) -> None:
        """Answers a slot's second ticket with the same unroll, as a new one would change the run.

        The first ticket expires if this process stalls for a few seconds.
        """
        header, arrays = unpack(content)
        header |= {"sequence": next(self._sequence), "ticket": ticket["ticket"]}
        header |= {"episodes": [], "timers": {}, "worker_restarts": 0, "skipped_episodes": 0}
        self._flush()
        self._writer.put(UNROLLS, pack(header, arrays))

    def _flush(self) -> None:
        while not self._writer.flush(_POLL_S):
            self._membership.check()
