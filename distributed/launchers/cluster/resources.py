"""The cores, memory and TPU slices that a run asks a cluster for."""

import math
import re
from collections.abc import Mapping

from distributed.config.errors import SettingsError

REQUESTS = {
    "learner": {"cpu": "2", "memory": "4Gi"},
    "evaluator": {"cpu": "500m", "memory": "1536Mi"},
    "collector": {"cpu": "1", "memory": "1536Mi"},
    "replay_server": {"cpu": "500m", "memory": "2Gi"},
    "variable_server": {"cpu": "500m", "memory": "1Gi"},
    "weights_relay": {"cpu": "500m", "memory": "1Gi"},
}
_ABOVE_ZERO = r"(?=[0.]*[1-9])"
_FORMS = {
    "cpu": (rf"{_ABOVE_ZERO}(\d+(\.\d{{1,3}})?|\d+m)", "cores, such as 2, 0.5 or 500m"),
    # A plain number of bytes is valid too, but is nearly always a forgotten unit.
    "memory": (rf"{_ABOVE_ZERO}\d+(\.\d+)?[MGT]i?", "a size such as 512Mi or 4Gi"),
}
# A v5e or a v6e has two axes, and a v4 or a v5p has three.
_ON_ONE_MACHINE = ("1x1", "2x2", "2x4", "1x1x1", "2x2x1")


def check_amount(flag: str, value: str | None, kind: str) -> None:
    """Refuses what is no amount of the `kind` "cpu" or "memory"."""
    pattern, wanted = _FORMS[kind]
    if value is not None and not re.fullmatch(pattern, value, re.ASCII):
        raise SettingsError(f"A cluster would refuse --{flag}={value}. Give {wanted}.")


def check_requests(requests: Mapping[str, str]) -> None:
    """Checks flags such as `learner_cpu`, by name."""
    for flag, value in requests.items():
        check_amount(flag, value, flag.rpartition("_")[2])


def size_in_bytes(size: str) -> float:
    """Reads a size, such as 4Gi, that has passed `check_amount`."""
    base = 1024 if size.endswith("i") else 1000
    size = size.removesuffix("i")
    return float(size[:-1]) * float(base ** (2 + "MGT".index(size[-1])))


def cores_in(amount: str) -> float:
    """Reads cores, such as 500m, that have passed `check_amount`."""
    return float(amount[:-1]) / 1000 if amount.endswith("m") else float(amount)


def tpu_chips(topology: str) -> int:
    """Counts the chips of a slice, and refuses one that a single learner cannot drive."""
    if topology not in _ON_ONE_MACHINE:
        raise SettingsError(
            f"--tpu_topology={topology} is no slice of one machine, and the learner is one "
            f"process. Give one of {', '.join(_ON_ONE_MACHINE)}."
        )
    return math.prod(map(int, topology.split("x")))
