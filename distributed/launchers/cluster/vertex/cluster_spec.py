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
        replay: The primary replica's address, where the replay server listens.
        variables: Where the variable server does.
        collector: A collector's index; None on the primary replica.
    """

    replay: Address
    variables: Address
    collector: int | None


def read_cluster_spec(text: str | None) -> Place:
    try:
        return _place(text)
    except ValueError as error:
        raise SettingsError(f"CLUSTER_SPEC {error} Vertex AI sets it like {_EXAMPLE}.") from None


def _place(text: str | None) -> Place:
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
    variables = address._replace(port=_second_port(address.port, spec.get("open_ports", [])))
    return Place(address, variables, None if pool in _PRIMARY_POOLS else index)


def _second_port(first: int, open_ports: object) -> int:
    if not isinstance(open_ports, list):
        raise ValueError("has open_ports that are no list.")
    port = next((each for each in open_ports if each != first), first + 1)
    if type(port) is not int or not 1 <= port <= 65_535:
        raise ValueError(f"gives the variable server {port!r}, which is no port.")
    return port
