"""The machine types that Vertex AI pairs with each accelerator."""

import re
from typing import Any, NamedTuple

from distributed.config.errors import SettingsError
from distributed.launchers.cluster.remote_run import RemoteRun, without_empty
from distributed.launchers.cluster.resources import tpu_chips
from distributed.launchers.local.children import as_flags

DEFAULT_MACHINE = "n1-standard-8"


class _Machines(NamedTuple):
    """How the names of an accelerator's machine types start, and our choice for each count."""

    families: tuple[str, ...]
    by_count: dict[int, str]


def _numbered(family: str) -> dict[int, str]:
    return {count: f"{family}-{count}g" for count in (1, 2, 4, 8)}


def _attached(*counts: int) -> _Machines:
    return _Machines(("n1-",), dict.fromkeys(counts, DEFAULT_MACHINE))


_MACHINES = {
    "NVIDIA_TESLA_T4": _attached(1, 2, 4),
    "NVIDIA_TESLA_P4": _attached(1, 2, 4),
    "NVIDIA_TESLA_V100": _attached(1, 2, 4, 8),
    "NVIDIA_L4": _Machines(
        ("g2-",),
        {1: "g2-standard-8", 2: "g2-standard-24", 4: "g2-standard-48", 8: "g2-standard-96"},
    ),
    "NVIDIA_TESLA_A100": _Machines(
        ("a2-highgpu-", "a2-megagpu-"), _numbered("a2-highgpu") | {16: "a2-megagpu-16g"}
    ),
    "NVIDIA_A100_80GB": _Machines(("a2-ultragpu-",), _numbered("a2-ultragpu")),
    # The smaller A3 types may need a Spot or flex-start job, so they are never chosen unasked.
    "NVIDIA_H100_80GB": _Machines(("a3-highgpu-",), {8: "a3-highgpu-8g"}),
    "NVIDIA_H100_MEGA_80GB": _Machines(("a3-megagpu-",), {8: "a3-megagpu-8g"}),
    "NVIDIA_H200_141GB": _Machines(("a3-ultragpu-",), {8: "a3-ultragpu-8g"}),
    "NVIDIA_B200": _Machines(("a4-highgpu-",), {8: "a4-highgpu-8g"}),
    **dict.fromkeys(("TPU_V2", "TPU_V3"), _Machines(("cloud-tpu",), {8: "cloud-tpu"})),
}
_RETIRED = ("NVIDIA_TESLA_K80", "NVIDIA_TESLA_P100")
_WITH_ACCELERATORS = re.compile(r"(a\d|g\d|ct\d\w*|cloud-tpu)\b")
_WITH_TPU = re.compile(r"ct\d\w*-\w+-(\d+)t")
_ARM = ("t2a-", "c4a-", "n4a-", "a4x-")
_TOPOLOGIES = {1: "1x1", 4: "2x2", 8: "2x4"}


def primary_machine(run: RemoteRun, machine_type: str | None) -> tuple[dict[str, Any], list[str]]:
    """Returns its `MachineSpec`, and the flags that put its accelerators to work."""
    _check_architecture("machine_type", machine_type)
    kind = (run.accelerator_type or "").upper().replace("-", "_")
    if kind and not re.fullmatch(r"(NVIDIA|TPU)_\w+", kind):
        raise SettingsError(
            f"--accelerator_type must be like NVIDIA_TESLA_T4, not {run.accelerator_type!r}."
        )
    if kind in _RETIRED:
        raise SettingsError(f"Google has retired {kind}. Give another --accelerator_type.")
    has_gpu = kind.startswith("NVIDIA")
    if not has_gpu and (run.use_gpu or (run.accelerator_count and not kind)):
        raise SettingsError("Name the job's GPU with --accelerator_type, such as NVIDIA_TESLA_T4.")
    if has_gpu and run.has_tpu:
        raise SettingsError("Give a TPU's flags or a GPU as --accelerator_type, not both.")
    if built_in := _WITH_TPU.fullmatch(machine_type or ""):
        topology = _topology(run, int(built_in[1]), built_in[0])
        return {"machineType": machine_type, "tpuTopology": topology}, as_flags(tpu="local")
    if run.tpu_topology or (run.has_tpu and kind not in _MACHINES):
        raise SettingsError(
            f"{machine_type or DEFAULT_MACHINE} has no such TPU. Give a --machine_type that has, "
            "such as ct5lp-hightpu-4t, or only --accelerator_type=TPU_V3."
        )
    count = None
    if kind:
        count = run.accelerator_count or _built_in_count(kind, machine_type) or 1
        machine_type = _machine_for(kind, count, machine_type)
        run.check_replicas(count)
    elif _WITH_ACCELERATORS.match(machine_type or ""):
        raise SettingsError(f"{machine_type} has accelerators. Name them with --accelerator_type.")
    machine = without_empty(
        machineType=machine_type or DEFAULT_MACHINE,
        acceleratorType=kind or None,
        acceleratorCount=count,
    )
    return machine, as_flags(use_gpu=has_gpu, tpu="local" if run.has_tpu else None)


def collector_machine(machine_type: str, primary_flags: list[str]) -> dict[str, Any]:
    """Returns the `MachineSpec` of a pool of collectors."""
    _check_architecture("collector_machine_type", machine_type)
    if _WITH_ACCELERATORS.match(machine_type):
        raise SettingsError(
            f"{machine_type} has accelerators, which collectors do not get. Give another "
            "--collector_machine_type."
        )
    if "--tpu=local" in primary_flags:
        raise SettingsError(
            "Vertex AI gives a job with a TPU no second pool. Leave out --collector_machine_type: "
            "the TPU's own machine has many cores."
        )
    return {"machineType": machine_type}


def _check_architecture(flag: str, machine_type: str | None) -> None:
    if machine_type and machine_type.startswith(_ARM):
        raise SettingsError(f"--{flag}={machine_type} is Arm, and the images are for x86-64.")


def _topology(run: RemoteRun, chips: int, machine_type: str) -> str:
    """Returns the slice that is all of one machine's chips."""
    topology = run.tpu_topology or _TOPOLOGIES.get(chips, "")
    if run.accelerator_type or run.accelerator_count or tpu_chips(topology) != chips:
        raise SettingsError(
            f"{machine_type} has {chips} TPU chip(s) built in. Leave out --accelerator_type and "
            "--accelerator_count, and any --tpu_topology of another size."
        )
    run.check_replicas(chips)
    return topology


def _built_in_count(kind: str, machine_type: str | None) -> int | None:
    """Returns how many the machine type comes with, if that is fixed."""
    if named := re.search(r"-(\d+)g$", machine_type or ""):
        return int(named[1])
    if kind == "NVIDIA_L4" and machine_type:
        by_count = _MACHINES[kind].by_count
        return next((count for count, each in by_count.items() if each == machine_type), 1)
    return 8 if kind.startswith("TPU") else None


def _machine_for(kind: str, count: int, given: str | None) -> str:
    """Returns a machine type for the accelerator. Vertex AI checks a pair unknown here."""
    if not (known := _MACHINES.get(kind)):
        if not given:
            raise SettingsError(f"Give the --machine_type that Vertex AI pairs with {kind}.")
        return given
    if given and not given.startswith(known.families):
        raise SettingsError(
            f"--machine_type={given} takes no {kind}. Leave it out, or give one that starts "
            f"with {' or '.join(known.families)}."
        )
    built_in = _built_in_count(kind, given)
    counts = [built_in] if built_in else list(known.by_count)
    if count not in counts:
        raise SettingsError(
            f"{given or 'The usual machine type'} does not take {count} of {kind}. Give an "
            f"--accelerator_count of {' or '.join(map(str, counts))}."
        )
    return given or known.by_count[count]
