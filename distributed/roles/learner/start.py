"""Starts a learner: builds the agent, takes the lease, and only then writes anything."""

import contextlib
import dataclasses
import logging
import time
from collections.abc import Iterator, Mapping

import tensorflow as tf

from distributed.algorithms.agent import read_checkpoint
from distributed.algorithms.builder import Builder, builder_class
from distributed.algorithms.datasets import Supply
from distributed.algorithms.devices.strategy import (
    make_strategy,
    replica_count,
    use_serial_executor,
    use_threads,
)
from distributed.algorithms.fitting import space_sizes
from distributed.algorithms.schedules import annealing_at
from distributed.algorithms.sides import seats_by_policy
from distributed.algorithms.team import Team
from distributed.collection.inference import graph_checksum, pack_graphs
from distributed.collection.players import load_fixed
from distributed.config.errors import SettingsError
from distributed.config.gin.own_bindings import binding_terms
from distributed.config.settings.agreement import THE_WEIGHTS, item_tag, joining_terms
from distributed.config.settings.options import Devices, Timeouts
from distributed.coordination.inbox import ServerInbox
from distributed.coordination.learner_heartbeat import LearnerHeartbeat
from distributed.coordination.lease import DirectoryLease, Lease, generation_in, next_generation
from distributed.coordination.member_registry import MemberRegistry
from distributed.coordination.messages import RunState
from distributed.coordination.takeover import last_holders, split_tables
from distributed.coordination.tickets import ledger_on
from distributed.policy.actor import described_weights
from distributed.policy.export.graphs import graph_digest
from distributed.policy.export.team import RunExporter, run_exporter
from distributed.process.launcher_link import announce, launcher
from distributed.process.memory_checks import check_replay_memory
from distributed.process.resources import usable_cores
from distributed.roles.evaluator.best_model import best_return
from distributed.roles.learner.checks.experience import NonFiniteLimit
from distributed.roles.learner.checks.launch import CheckedRun
from distributed.roles.learner.claim import DraftLease, claim_directory, describe_run
from distributed.roles.learner.learner import Learner
from distributed.roles.learner.loop import LearnerLoop
from distributed.roles.learner.metrics import RunMetrics
from distributed.storage.directory import RunDirectory
from distributed.storage.leases import this_process
from distributed.transport import tables
from distributed.transport.addresses import Servers
from distributed.transport.connection import Connection
from distributed.transport.shards import Replay, connect_replay
from distributed.transport.weights import Publisher

# Below this many multiplications in a layer, a second thread costs more than it saves.
_WORTH_SHARING = 16_000_000
_ON_CPU = Devices()
_log = logging.getLogger(__name__)


def run_learner(
    checked_run: CheckedRun, servers: Servers, timeouts: Timeouts, devices: Devices
) -> None:
    """Trains to the end of the run."""
    _log.info("The gin config is:\n%s", checked_run.config.to_gin())
    with _connected(servers, timeouts) as connections:
        _train(checked_run, connections, timeouts, devices)


def call_off_run(directory: RunDirectory, servers: Servers, timeouts: Timeouts) -> None:
    """Tells the other roles that the run is pruned before it began, and writes nothing."""
    with _connected(servers, timeouts) as (variables, replay):
        variables.wait_until_answering()
        replay.wait_until_answering()
        holders = last_holders([variables, *replay.shards])
        earlier = [generation_in(directory), *(each.generation for each in holders if each)]
        state = RunState("", next_generation(earlier), this_process(), shards=len(replay.shards))
        registry = MemberRegistry(state.generation, {}, time.monotonic())
        LearnerHeartbeat(Lease(state), None, (variables, replay), registry).announce("pruned")


@contextlib.contextmanager
def _connected(servers: Servers, timeouts: Timeouts) -> Iterator[tuple[Connection, Replay]]:
    """Yields the learner's connections to the variable server and the replay."""
    variables = Connection("learner", "variable", servers.variables, timeouts.server_timeout)
    replay = connect_replay("learner", servers.replay, timeouts.server_timeout)
    # A learner that idles afterwards must take nothing from the next one.
    with contextlib.closing(variables), contextlib.closing(replay):
        yield variables, replay


def _train(
    checked_run: CheckedRun,
    servers: tuple[Connection, Replay],
    timeouts: Timeouts,
    devices: Devices,
) -> None:
    config = checked_run.config
    directory = checked_run.directory
    variables, replay = servers
    builders = builder_class(config).for_each_policy(config, checked_run.spec)
    builder = max(builders.values(), key=_demands)
    use_learner_threads(builder, devices)
    team = _make_team(builders, checked_run, make_strategy(devices))

    description = describe_run(checked_run)
    lease = Lease(
        _take_over_servers(checked_run, builder.tables(config), servers, description["uid"])
    )
    generation = lease.state.generation
    saved = checked_run.checkpoint.state if checked_run.checkpoint else {}
    task_starts = saved.get("counters", {}).get("task_starts", {})
    registry = MemberRegistry(generation, task_starts, time.monotonic())
    if checked_run.is_spent:
        _log.info("The run has spent its budget. A larger --total_timesteps goes on with it.")
        heartbeat = LearnerHeartbeat(lease, None, servers, registry)
        heartbeat.summary = directory.read_summary()
        heartbeat.announce("finished")
        return

    # Outside the strategy, and apart from the ones that are trained.
    actors = {name: each.make_actor() for name, each in builders.items()}
    exporter = run_exporter(
        actors, config, checked_run.spec, seats_by_policy(config.agents, checked_run.spec)
    )
    graph = _published_graphs(exporter, checked_run)
    claimed = claim_directory(checked_run, description)
    disk_lease = (
        DirectoryLease(lease, directory) if claimed is directory else DraftLease(lease, directory)
    )
    records = disk_lease.records if isinstance(disk_lease, DraftLease) else directory
    heartbeat = LearnerHeartbeat(lease, disk_lease, servers, registry)
    disk_lease.acquire()
    launcher().tell("claimed" if claimed is directory else "drafted")
    budgets = checked_run.budgets
    metrics = RunMetrics(config, records, description, saved, directory.root, budgets)
    metrics.scores["best_eval_return"] = best_return(claimed)
    with annealing_at(budgets.annealing(metrics.counters.env_steps)):
        notes = team.start_up_notes(budgets.progress(metrics.counters.env_steps))
    for note in notes:
        announce(note)
    counters = metrics.counters
    non_finite = NonFiniteLimit(config.collection.max_non_finite_share, counters)
    tickets = ledger_on(variables, registry.held_tickets)
    inbox = ServerInbox(replay, tickets, generation, counters, non_finite.record)
    prefetch = team.first.replicas.prefetched
    supply = Supply(inbox, replay, counters, records.replay, saved.get("dataset", {}), prefetch)
    if config.agents.are_several:
        supply = supply._replace(builders=builders, config=config)
    dataset = builder.make_dataset(supply)
    terms = joining_terms(config, checked_run.spec.to_json(), len(replay.shards))
    lease.state = dataclasses.replace(
        lease.state,
        terms=terms | {THE_WEIGHTS: described_weights(actors.values())},
        horizon=getattr(config.algorithm, "horizon", None),
        bindings=binding_terms(config.user_gin),
        network_digest=graph_digest(*actors.values()),
        graph_checksum=graph_checksum(graph) if graph else "",
        why_no_graph=exporter.why_no_graph,
        uses_tickets=dataset.paces_collectors,
        first_step=metrics.counters.env_steps,
    )
    publisher = Publisher(variables, graph)
    learner = Learner(
        config,
        team,
        dataset,
        metrics,
        disk_lease,
        publisher.publish,
        checked_run.checkpoint,
        budgets,
    )
    learner.changes.listen(variables)
    loop = LearnerLoop(exporter, learner, heartbeat, timeouts)
    loop.run(publisher.refill, save_first=checked_run.origin is not None)


def _published_graphs(exporter: RunExporter, checked_run: CheckedRun) -> bytes | None:
    """Returns what collectors act with, fixed exports included, so that they need no disk."""
    config = checked_run.config
    seats = seats_by_policy(config.agents, checked_run.spec)
    published = {name: graph.packed() for name, graph in exporter.graphs.items()}
    for name, player in load_fixed(config, checked_run.spec, seats).items():
        if model := getattr(player, "onnx_model", None):
            published[name] = model
    return pack_graphs(published) if published else None


def _take_over_servers(
    checked_run: CheckedRun, own: list[tables.Table], servers: tuple[Connection, Replay], run: str
) -> RunState:
    """Waits out any earlier learner, clears away what it left, and returns this one's state."""
    config = checked_run.config
    directory = checked_run.directory
    (variables, replay) = servers
    shared = tables.variable_tables(config)
    for server, needed in ((variables, shared), (replay, own)):
        server.wait_until_answering()
        server.require(needed)
    count = len(replay.shards)
    for shard in replay.shards:
        if memory := shard.memory:
            check_replay_memory(
                config, space_sizes(checked_run.spec), memory, count, str(shard.address)
            )
    on_variables, *on_shards = holders = last_holders([variables, *replay.shards])
    on_disk = generation_in(directory), generation_in(directory.draft())
    generation = next_generation([*on_disk, *(h.generation for h in holders if h)])
    state = RunState(run, generation, this_process(), item_tag=item_tag(config, run), shards=count)
    if on_variables:
        variables.sweep([tables.HEARTBEATS, tables.SCORES, tables.CHANGES])
    variables.empty([table.name for table in shared if table.kind == "mailbox"])
    for shard, holder in zip(replay.shards, on_shards, strict=True):
        _clear_replay(shard, holder, state, [table.name for table in own])
    split_tables(replay.shards, state)
    replay.tag_items(own, state.item_tag)
    return state


def _clear_replay(
    shard: Connection, holder: RunState | None, state: RunState, own: list[str]
) -> None:
    """Keeps only what an earlier learner of this run collected in the same form."""
    if holder:
        shard.sweep([tables.UNROLLS])
    if not (holder and holder.item_tag == state.item_tag and holder.shards == state.shards):
        if holder and holder.run == state.run and any(shard.sizes[name] for name in own):
            _log.warning("The server's replay was collected with other settings, and is discarded.")
        shard.empty([tables.UNROLLS, *own])


def threads_per_operation(builder: Builder) -> int:
    config = builder.config
    widest = max((w for head in ("pi", "vf", "qf") for w in config.policy.layers(head)), default=0)
    work = config.algorithm.minibatch_size * widest**2
    threads = usable_cores() if builder.spec.has_images or work >= _WORTH_SHARING else 1
    return config.run.learner_threads or threads


def _demands(builder: Builder) -> tuple[bool, int]:
    """Orders policies by what their updates ask of TensorFlow, which is set up only once."""
    return not builder.suits_serial_executor, threads_per_operation(builder)


def use_learner_threads(builder: Builder, devices: Devices = _ON_CPU) -> None:
    """Gives TensorFlow the threads that suit the size of the update, and where it runs."""
    threads = threads_per_operation(builder)
    branches = builder.parallel_branches * replica_count(devices.use_gpu)
    is_parallel = devices.use_gpu or devices.tpu or min(branches, usable_cores()) > 1
    if builder.suits_serial_executor and not is_parallel:
        use_serial_executor(threads)
    else:
        use_threads(threads, branches)


def _make_team(
    builders: Mapping[str, Builder], checked_run: CheckedRun, strategy: tf.distribute.Strategy
) -> Team:
    tf.keras.utils.set_random_seed(checked_run.config.run.seed)
    if checked_run.config.run.deterministic:
        tf.config.experimental.enable_op_determinism()
    with strategy.scope():
        team = Team.made_by(builders)
    replicas = team.first.replicas.count
    _log.info("Training on %d replica(s) under %s.", replicas, type(strategy).__name__)
    restore_weights(team, checked_run)
    if checked_run.adds_steps and any(each.has_stopped_learning for each in team.agents.values()):
        raise SettingsError(
            "Cannot resume, because your learning rate's schedule has ended at 0, so the added "
            "steps would teach nothing. Give a schedule that lasts longer."
        )
    return team


def restore_weights(team: Team, checked_run: CheckedRun) -> None:
    """Loads the checkpoint that the run resumes or starts from, if there is one."""
    if not (source := checked_run.checkpoint or checked_run.origin):
        return
    try:
        if checked_run.is_from_clone:  # The rest starts as this run's seed and settings say.
            read_checkpoint({"networks": {"actor": team.first.actor}}, {}, source.prefix)
        else:
            team.restore(source.prefix, everything=source is checked_run.checkpoint)
    except (ValueError, AssertionError, tf.errors.OpError) as error:
        raise SettingsError(
            f"The weights in {source.folder} do not fit this network or optimiser: {error}"
        ) from error
    _log.info("Restored %s.", source.folder)
