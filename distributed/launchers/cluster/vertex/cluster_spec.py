"""Reads `CLUSTER_SPEC`, in which Vertex AI tells each replica its place in the job."""

import json
from typing import NamedTuple

from distributed.config.errors import SettingsError
from distributed.transport.addresses import Address

_PRIMARY_POOLS = ("workerpool0", "chief", "master")
_COLLECTOR_POOLS = ("workerpool1", "worker")
_EXAMPLE = (
    '{"cluster": {"workerpool0": ["HOST:2222"], "workerpool1": ["HOST:2222"]}, '
    '"task": {"type": "workerpool1", "index": 0}}'
)


class Place(NamedTuple):
    """One replica's place.

    Attributes:
        servers: Where the shards, the variable server and the relays listen, on the primary
            replica.
        collector: A collector's index; None on the primary replica.
    """

    servers: list[Address]
    collector: int | None


def read_cluster_spec(text: str | None, servers: int = 2) -> Place:
    try:
        return _place(text, servers)
    except ValueError as error:
        raise SettingsError(f"CLUSTER_SPEC {error} Vertex AI sets it like {_EXAMPLE}.") from None


def _place(text: str | None, servers: int) -> Place:
    if not text:
        raise ValueError("is not set.")
    try:
        spec = json.loads(text)
        cluster, pool, index = dict(spec["cluster"]), spec["task"]["type"], spec["task"]["index"]
    except (ValueError, TypeError, KeyError, RecursionError):
        raise ValueError("is no JSON object with cluster, task.type and task.index.") from None
    if pool not in (*_PRIMARY_POOLS, *_COLLECTOR_POOLS):
        raise ValueError(f"names the pool {pool!r}, for which there is no role.")
    members = cluster.get(pool)
    if not (isinstance(members, list) and type(index) is int and 0 <= index < len(members)):
        raise ValueError(f"has no replica {index!r} in {pool}.")
    match next((cluster[name] for name in _PRIMARY_POOLS if name in cluster), None):
        case [str(primary)]:
            address = Address.parse(primary, "workerpool0")
        case _:
            raise ValueError("must have exactly one address in workerpool0.")
    ports = _ports(address.port, spec.get("open_ports", []), servers)
    addresses = [address._replace(port=port) for port in ports]
    return Place(addresses, None if pool in _PRIMARY_POOLS else index)


def _ports(first: int, open_ports: object, count: int) -> list[int]:
    """Returns the replica's own port, then those that are named as open, and then the next ones."""
    if not (isinstance(open_ports, list) and all(type(port) is int for port in open_ports)):
        raise ValueError("has open_ports that are no list of numbers.")
    ports = list(dict.fromkeys([first, *open_ports, *range(first, first + count)]))[:count]
    if wrong := [port for port in ports if not 1 <= port <= 65_535]:
        raise ValueError(f"gives a server {wrong[0]}, which is no port.")
    return ports
