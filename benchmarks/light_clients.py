"""Many collectors in one process, with the whole protocol but no environment and no network.

Usage: python -m benchmarks.light_clients COUNT UNROLL_S GIN_FILE REPLAY VARIABLES [RELAY...]
"""

import itertools
import math
import os
import random
import sys
import threading
import time

import numpy as np

from distributed.algorithms.builder import builder_class
from distributed.algorithms.fitting import fit
from distributed.config.gin.loading import Sources, load_config
from distributed.config.settings.config import Config
from distributed.config.settings.options import Timeouts
from distributed.coordination.membership import Membership
from distributed.envs.checker import check_env
from distributed.experience.messages import UnrollMessage
from distributed.experience.unroll import Unroll
from distributed.process.deadlines import Watchdog
from distributed.reporting.records.counters import Timers
from distributed.roles.collector.loop import Connections
from distributed.transport.addresses import Address, Servers
from distributed.transport.items import Arrays, unpack
from distributed.transport.tables import UNROLLS, ticket_table

_POLL_S = 1.0
_PATIENCE = Timeouts(server_timeout=600)


def _canned_unroll(config: Config) -> Arrays:
    spec, shape = check_env(config.env), (config.unroll_length, config.envs_per_collector)
    (field,) = spec.inputs
    rows, generator = config.unroll_steps + config.envs_per_collector, np.random.default_rng(0)
    unroll = Unroll(
        observation={
            field.name: generator.integers(2, size=(rows, *field.shape)).astype(field.dtype)
        },
        choice=generator.integers(2, size=(*shape, 1), dtype=np.int32),
        log_prob=np.full(shape, math.log(0.5), np.float32),
        reward=np.zeros(shape, np.float32),
        terminated=np.zeros(shape, bool),
        truncated=np.zeros(shape, bool),
        valid=np.ones(shape, bool),
    )
    return builder_class(config)(*fit(config, spec)).make_packer()(unroll).arrays


def _collect(connections: Connections, watchdog: Watchdog, arrays: Arrays, unroll_s: float) -> None:
    variables, replay, subscriber = connections.variables, connections.replay, connections.weights
    membership = Membership("collector", [variables, replay], _PATIENCE, watchdog)
    tickets, timers = variables.reader(ticket_table(None)), Timers()
    writer, steps = replay.writer(), arrays["valid"].size
    with membership.joined({}) as run:
        replay.wait_until_answering()
        time.sleep(random.uniform(0, unroll_s))
        for sequence in itertools.count():
            with timers.phase("ticket"):
                while not (content := tickets.read(_POLL_S)):
                    membership.check()
            ticket = unpack(content).header
            membership.heartbeat.holding, least = ticket["ticket"], ticket["version"]
            with timers.phase("weights"):
                while not (weights := subscriber.newest(run.generation, least, _POLL_S)):
                    membership.check()
            membership.heartbeat.version = weights.version
            with timers.phase("stepping"):
                time.sleep(unroll_s)
            membership.count_steps(steps)
            message = UnrollMessage(
                collector=membership.identity,
                sequence=sequence,
                generation=weights.generation,
                version=weights.version,
                ticket=ticket["ticket"],
                slot=None,
                steps=steps,
                episodes=[],
                timers=timers.take(),
                worker_restarts=0,
                arrays=arrays,
            )
            with timers.phase("writing"):
                writer.put(UNROLLS, message.packed())
                while not writer.flush(_POLL_S):
                    membership.check()
            membership.heartbeat.holding = None


def main(
    count: str, unroll_s: str, gin_file: str, replay: str, variables: str, *relays: str
) -> None:
    """Runs until it is ended, or until one client fails."""
    # A thread that waits for the GIL wakes once per interval, and here hundreds do.
    sys.setswitchinterval(_POLL_S)
    servers = Servers(Address.parse_list(replay, "REPLAY"), Address.parse(variables, "VARIABLES"))
    in_turn = itertools.cycle([Address.parse(relay, "RELAY") for relay in relays] or [None])
    shared = (
        Watchdog("collector"),
        _canned_unroll(load_config(Sources([gin_file]))),
        float(unroll_s),
    )
    connected = [Connections(servers, next(in_turn), _PATIENCE) for _ in range(int(count))]
    clients = [threading.Thread(target=_collect, args=(each, *shared)) for each in connected]
    for client in clients:
        client.start()
    while all(client.is_alive() for client in clients):
        time.sleep(_POLL_S)
    os._exit(1)


if __name__ == "__main__":
    main(*sys.argv[1:])
