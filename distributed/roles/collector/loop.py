"""The collector: takes a ticket, fetches weights, collects an unroll and writes it.

A ticket is the learner's permission for one unroll. In a deterministic run it also brings the
weights, and names a slot: the unroll's place in the run. A generation is one start of the learner.
"""

import collections
import itertools
import logging
import time
from collections.abc import Callable
from typing import Any

from distributed.algorithms.collecting import packer_of
from distributed.algorithms.fitting import space_sizes
from distributed.collection.inference import SETUP, graph_checksum, unpack_graphs
from distributed.config.errors import EnvError, NonFiniteError
from distributed.config.settings.config import Config
from distributed.config.settings.options import Timeouts
from distributed.coordination.membership import Membership
from distributed.coordination.messages import RunState
from distributed.coordination.tickets import TakenTicket
from distributed.envs.batches.batch import EnvBatch
from distributed.envs.batches.setup import NO_SETUP, EpisodeSetup
from distributed.envs.batches.wrappers import OutOfSpaceError
from distributed.envs.opening import GuardedEnvs
from distributed.experience.episodes import CollectedUnroll
from distributed.experience.messages import UnrollMessage
from distributed.process.deadlines import Watchdog
from distributed.process.memory_checks import check_memory
from distributed.process.resources import limit_arenas
from distributed.reporting.records.counters import Timers
from distributed.roles.collector import seeding
from distributed.roles.collector.network import NetworkSource
from distributed.transport.addresses import Address, Servers
from distributed.transport.connection import Connection
from distributed.transport.items import Weights, pack, unpack
from distributed.transport.shards import connect_replay
from distributed.transport.tables import GRAPH, UNROLLS, ticket_table
from distributed.transport.weights import RelaySubscriber, Subscriber

_POLL_S = 0.2
# Collectors can be hundreds, and need no fresh table sizes.
_PROBE_INTERVAL_S = 2.0
_log = logging.getLogger(__name__)


class _Connections:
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
    config: Config,
    whole_config: Callable[[], Config],
    servers: Servers,
    relay: Address | None,
    timeouts: Timeouts,
    index: int | None,
) -> None:
    """Collects until the run is over, which it signals by raising `RunOver`.

    `config` may lack the modules that need TensorFlow, which `whole_config` loads.
    """
    limit_arenas()
    connections = _Connections(servers, relay, timeouts)
    watchdog = Watchdog("collector")
    membership = Membership(
        "collector", (connections.variables, connections.replay), timeouts, watchdog, index
    )
    envs = GuardedEnvs(config.env, config.user_gin, watchdog)
    count = config.envs_per_collector
    seeding.seed_global_generators(seeding.first_env_seed(config.run, count, index or 0))
    with envs.opened(count, first_index=(index or 0) * count) as batches:
        shards = len(connections.replay.shards)
        source = NetworkSource(config, batches[0].spec, whole_config, shards)
        check_memory(source.config, space_sizes(source.spec), {"collector": 1})
        _Collector(source, envs, batches, membership, connections, index).run()


class _Collector:
    def __init__(
        self,
        source: NetworkSource,
        envs: GuardedEnvs,
        batches: list[EnvBatch],
        membership: Membership,
        connections: _Connections,
        index: int | None,
    ) -> None:
        config = self._config = source.config
        self._source = source
        self._envs = envs
        self._batches = batches
        self._membership = membership
        self._index = index
        self._variables = connections.variables
        self._replay = connections.replay
        self._subscriber = connections.weights
        self._graphs = self._variables.reader(GRAPH, bytes)
        table = ticket_table(index if config.run.deterministic else None)
        self._tickets = self._variables.reader(table, TakenTicket.unpacked)
        self._writer = self._replay.writer()
        self._network_digest: str | None = None
        self._item_tag: str | None = None
        self._timers = Timers()
        self._sequence = itertools.count()
        self._loaded: Weights | None = None
        self._setup = NO_SETUP
        window = config.algorithm.most_unrolls_ahead(config) or 0
        self._slots_sent: collections.deque[tuple[Any, bytes]] = collections.deque(
            maxlen=window // config.collectors + 1
        )

    def run(self) -> None:
        with self._membership.joined({}, self._source.objections) as run:
            try:
                self._follow_network(run)
                while True:
                    self._collect_one()
            except (NonFiniteError, OutOfSpaceError) as error:
                self._membership.heartbeat.fault = f"{self._membership.identity}: {error}"
                raise
            except EnvError as error:
                self._membership.heartbeat.error = str(error)
                raise

    def _follow_network(self, run: RunState) -> None:
        """Takes on this learner's network and starts new episodes, unless it leaves first."""
        if not (run.graph_checksum or run.why_no_graph):  # This learner trains nothing.
            time.sleep(_POLL_S)
            return
        while not (published := self._fetch_network(run)):
            if self._membership.current().generation != run.generation:
                return
        weights, graphs = published
        networks = self._source.networks(run, graphs, weights)
        self._membership.check_again(networks.terms)
        self._networks = networks.trained
        self._builder = next(iter(networks.trained.values())).builder
        guard = self._envs.opponents_move
        self._unroller = self._source.unroller(networks, self._batches, self._timers, guard)
        self._network_digest = run.network_digest
        way = "TensorFlow" if run.why_no_graph else "ONNX Runtime"
        _log.info("The collector acts with the learner's network, through %s.", way)
        self._loaded = self._item_tag = None
        self._follow_setup(weights)
        self._reset(run)

    def _fetch_network(self, run: RunState) -> tuple[Weights, dict[str, bytes]] | None:
        """Returns the learner's weights and any graphs, or None if they have not come yet."""
        weights = self._subscriber.newest(run.generation, 0, _POLL_S)
        if weights and not run.graph_checksum:
            return weights, {}
        if not (weights and (content := self._graphs.read(_POLL_S))):
            return None
        if graph_checksum(content) != run.graph_checksum:  # The learner will send its own again.
            self._variables.refuse(GRAPH, "it is not the graph that the learner names")
            time.sleep(_POLL_S)
            return None
        return weights, unpack_graphs(content)

    def _follow_setup(self, weights: Weights) -> None:
        """Gives the environments the level and the attributes that came with these weights."""
        published = weights.vectors.get(SETUP)
        setup = NO_SETUP if published is None else EpisodeSetup.decoded(published.tobytes())
        setup = setup._replace(hindsight=self._builder.hindsight())
        if setup != self._setup:
            self._setup = setup
            with self._envs.stepping():
                for batch in self._batches:
                    batch.set_up(setup)

    def _reset(self, run: RunState) -> None:
        config = self._config
        seeds = seeding.collector_seeds(config.run, config.envs_per_collector, self._index, run)
        seeding.seed_global_generators(seeds.envs[0])
        with self._envs.stepping():
            self._unroller.reset(*seeds)

    def _collect_one(self) -> None:
        with self._timers.phase("waiting"):
            ticket, weights = self._await_ticket_and_weights()
        if earlier := dict(self._slots_sent).get((weights.generation, ticket.slot)):
            self._repeat(earlier, ticket)
        else:
            if weights is not self._loaded:
                for name, network in self._networks.items():
                    network.runner.load(weights.vectors[name])
                self._unroller.follow(weights)
                self._follow_setup(weights)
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
                self._membership.check_again()
                self._write(collected, ticket, weights)
        self._membership.heartbeat.holding = None

    def _after_steps(self, steps: int) -> None:
        self._envs.feed_watchdog()
        self._membership.count_steps(steps)

    def _await_ticket_and_weights(self) -> tuple[TakenTicket, Weights]:
        """Returns a ticket, and the weights to act with."""
        while True:
            run = self._membership.current()
            if run.network_digest != self._network_digest:
                self._follow_network(run)
            elif (ticket := self._take_ticket(run)) and (weights := self._weights_for(ticket)):
                self._follow_item_tag(self._membership.current().item_tag)
                return ticket, weights

    def _take_ticket(self, run: RunState) -> TakenTicket | None:
        """Returns one of the present learner's, or a blank one if the run uses none."""
        if not run.uses_tickets:
            return TakenTicket(None, None, Weights(run.generation, 0, {}))
        if not (ticket := self._tickets.read(_POLL_S)):
            return None
        run = self._membership.caught_up_with(ticket.weights.generation)
        if ticket.weights.generation != run.generation:
            return None
        self._membership.heartbeat.holding = ticket.number
        if run.network_digest != self._network_digest:
            self._follow_network(run)
        return ticket if run.network_digest == self._network_digest else None

    def _weights_for(self, ticket: TakenTicket) -> Weights | None:
        """Returns the ticket's own or newer ones, or None once its learner has gone."""
        generation, version, vectors = ticket.weights
        # A ticket of any other version may have waited in its table, while newer weights came.
        keeps_pace = self._loaded and version == self._loaded.version + 1
        if vectors and (keeps_pace or ticket.slot is not None):
            return ticket.weights
        while not (weights := self._subscriber.newest(generation, version, _POLL_S)):
            if self._membership.current().generation != generation:
                break
        return weights

    def _follow_item_tag(self, tag: str) -> None:
        """Marks items with the learner's tag. A new tag means a new replay, and a new packer."""
        if tag != self._item_tag:
            self._item_tag = tag
            self._packers = {name: packer_of(x.builder) for name, x in self._networks.items()}
            self._replay.tag_items(self._builder.tables(self._config), tag)

    def _write(self, collected: CollectedUnroll, ticket: TakenTicket, weights: Weights) -> None:
        with self._timers.phase("writing"):
            shipment = self._packers[collected.policy](collected.unroll)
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
                policy=collected.policy,
                meetings=collected.meetings,
                arrays=shipment.arrays,
            )
            content = message.packed()
            self._flush()
            self._writer.put(UNROLLS, content)
        if message.slot is not None:
            self._slots_sent.append(((message.generation, message.slot), content))

    def _drop(self, error: NonFiniteError, ticket: TakenTicket, weights: Weights) -> None:
        """Reports an unroll that is not finite, and starts new episodes."""
        cause = f"{self._membership.identity}: {error}"
        message = self._message(ticket, weights, non_finite=cause)
        self._flush()
        self._writer.put(UNROLLS, message.packed())
        with self._envs.stepping():
            self._unroller.restart()

    def _message(self, ticket: TakenTicket, weights: Weights, **content: Any) -> UnrollMessage:
        """Returns the next message, with the time that has been spent since the last."""
        return UnrollMessage(
            self._membership.identity,
            next(self._sequence),
            weights.generation,
            weights.version,
            ticket.number,
            ticket.slot,
            timers=self._timers.take(),
            **content,
        )

    def _repeat(self, content: bytes, ticket: TakenTicket) -> None:
        """Answers a slot's second ticket with the same unroll, as a new one would change the run.

        The first ticket expires if this process stalls for a few seconds.
        """
        header, arrays = unpack(content)
        header |= {"sequence": next(self._sequence), "ticket": ticket.number}
        header |= {"episodes": [], "timers": {}, "worker_restarts": 0, "skipped_episodes": 0}
        self._flush()
        self._writer.put(UNROLLS, pack(header, arrays))

    def _flush(self) -> None:
        while not self._writer.flush(_POLL_S):
            self._membership.check()
