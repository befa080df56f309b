"""The evaluator: scores the newest snapshot, without ever slowing the learner."""

import contextlib
import os
import time

from distributed.algorithms.builder import builder_class
from distributed.algorithms.devices.strategy import use_threads
from distributed.algorithms.fitting import fit
from distributed.algorithms.sides import seats_by_policy
from distributed.config.settings.agreement import THE_WEIGHTS, network_terms
from distributed.config.settings.config import Config
from distributed.config.settings.options import Timeouts
from distributed.coordination.membership import Membership
from distributed.coordination.messages import Snapshot
from distributed.envs.spec.fields import EnvSpec
from distributed.policy.actor import described_weights
from distributed.policy.export.team import run_exporter
from distributed.process.deadlines import Watchdog
from distributed.process.resources import release_memory
from distributed.roles.evaluator.scorer import Scorer
from distributed.storage.directory import RunDirectory
from distributed.transport.addresses import Address
from distributed.transport.connection import Connection
from distributed.transport.tables import SCORES, SNAPSHOTS

_POLL_S = 0.1
_NICENESS = 5


class _NotAppointed(Exception):
    """The learner has given the run directory to another evaluator, or taken it back."""


def run_evaluator(
    config: Config, spec: EnvSpec, directory: RunDirectory, address: Address, timeouts: Timeouts
) -> None:
    """Scores until the run is over, which it signals by raising `RunOver`."""
    variables = Connection("evaluator", "variable", address, timeouts.server_timeout)
    watchdog = Watchdog("evaluator")
    membership = Membership("evaluator", (variables,), timeouts, watchdog)
    os.nice(_NICENESS)  # From here on, so that its start does not delay the first update.
    use_threads(1)
    config, spec = fit(config, spec)

    def is_appointed() -> bool:
        return membership.current().evaluator == membership.identity

    def check() -> None:
        membership.heartbeat.steps += 1
        if not is_appointed():
            raise _NotAppointed

    snapshots = variables.reader(SNAPSHOTS, Snapshot.unpacked)
    writer = variables.writer()

    def next_snapshot() -> Snapshot:
        while True:
            if not is_appointed():
                membership.watcher.eager.set()
                time.sleep(_POLL_S)
                continue
            membership.watcher.eager.clear()
            snapshot = snapshots.read(_POLL_S)
            run = snapshot and membership.caught_up_with(snapshot.generation)
            if snapshot and run and run.generation == snapshot.generation:
                membership.heartbeat.holding = snapshot.number
                return snapshot

    first_index = config.collectors * config.envs_per_collector
    builders = builder_class(config).for_each_policy(config, spec)
    actors = {name: builder.make_actor() for name, builder in builders.items()}
    exporter = run_exporter(actors, config, spec, seats_by_policy(config.agents, spec))
    with Scorer(config, exporter, directory, watchdog, check, first_index) as scorer:
        weights = {THE_WEIGHTS: described_weights(each.for_export() for each in actors.values())}
        with membership.joined(network_terms(config, spec.to_json()) | weights):
            while True:
                membership.heartbeat.holding = None
                with scorer.timers.phase("waiting"):
                    snapshot = next_snapshot()
                with contextlib.suppress(_NotAppointed):
                    writer.put(SCORES, scorer.score(snapshot).packed())
                release_memory()
