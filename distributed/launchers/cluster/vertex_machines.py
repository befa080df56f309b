"""The learner's machine on Vertex AI, where each accelerator fits only some machine types."""

import re
from typing import Any, NamedTuple

from distributed.config.errors import SettingsError
from distributed.launchers.cluster.remote_run import RemoteRun, without_empty
from distributed.launchers.local.children import as_flags

DEFAULT_MACHINE = "n1-standard-8"


class _Machines(NamedTuple):
    """How the names of an accelerator's machine types start, and our choice for each count."""

    families: tuple[str, ...]
    by_count: dict[int, str]


def _numbered(family: str) -> dict[int, str]:
    return {count: f"{family}-{count}g" for count in (1, 2, 4, 8)}


_MACHINES = {
    **{
        f"NVIDIA_TESLA_{card}": _Machines(("n1-",), dict.fromkeys((1, 2, 4, 8), DEFAULT_MACHINE))
        for card in ("T4", "V100", "P100", "P4")
    },
    "NVIDIA_L4": _Machines(
        ("g2-",),
        {1: "g2-standard-8", 2: "g2-standard-24", 4: "g2-standard-48", 8: "g2-standard-96"},
    ),
    "NVIDIA_TESLA_A100": _Machines(
        ("a2-highgpu-", "a2-megagpu-"), _numbered("a2-highgpu") | {16: "a2-megagpu-16g"}
    ),
    "NVIDIA_A100_80GB": _Machines(("a2-ultragpu-",), _numbered("a2-ultragpu")),
    # The smaller A3 types may need a Spot or flex-start job, so they are never chosen unasked.
    "NVIDIA_H100_80GB": _Machines(("a3-",), {8: "a3-highgpu-8g"}),
    "NVIDIA_H100_MEGA_80GB": _Machines(("a3-megagpu-",), {8: "a3-megagpu-8g"}),
    **dict.fromkeys(("TPU_V2", "TPU_V3"), _Machines(("cloud-tpu",), {8: "cloud-tpu"})),
}


def primary_machine(run: RemoteRun, machine_type: str | None) -> tuple[dict[str, Any], list[str]]:
    """Returns its `MachineSpec`, and the flags that put its accelerators to work."""
    kind = (run.accelerator_type or "").upper().replace("-", "_")
    if kind and not re.fullmatch(r"(NVIDIA|TPU)_\w+", kind):
        raise SettingsError(
            f"--accelerator_type must be like NVIDIA_TESLA_T4, not {run.accelerator_type!r}."
        )
    has_gpu = kind.startswith("NVIDIA")
    if not has_gpu and (run.use_gpu or (run.accelerator_count and not kind)):
        raise SettingsError("Name the job's GPU with --accelerator_type, such as NVIDIA_TESLA_T4.")
    if has_gpu and run.has_tpu:
        raise SettingsError("Give a TPU's flags or a GPU as --accelerator_type, not both.")
    count = None
    if kind:
        count = run.accelerator_count or _built_in_count(kind, machine_type)
        machine_type = _machine_for(kind, count, machine_type)
    elif not machine_type and (run.tpu_topology or run.tpu == "local"):
        raise SettingsError(
            f"{DEFAULT_MACHINE} has no TPU. Give a --machine_type that has, such as "
            "ct5lp-hightpu-4t with --tpu_topology=2x2, or --accelerator_type=TPU_V3."
        )
    machine = without_empty(
        machineType=machine_type or DEFAULT_MACHINE,
        acceleratorType=kind or None,
        acceleratorCount=count,
        tpuTopology=run.tpu_topology,
    )
    return machine, as_flags(use_gpu=has_gpu, tpu=run.tpu or ("local" if run.has_tpu else None))


def _built_in_count(kind: str, machine_type: str | None) -> int:
    """Returns how many the machine type comes with, or else the usual number."""
    if named := re.search(r"-(\d+)[gt]$", machine_type or ""):
        return int(named[1])
    by_count = _MACHINES[kind].by_count if kind in _MACHINES else {}
    counts = (count for count, each in by_count.items() if each == machine_type)
    return next(counts, 1 if kind.startswith("NVIDIA") else 8)


def _machine_for(kind: str, count: int, given: str | None) -> str:
    """A type that is given for an accelerator unknown here is left for Vertex AI to check."""
    known = _MACHINES.get(kind)
    if given and (not known or given.startswith(known.families)):
        return given
    if not known:
        raise SettingsError(f"Give the --machine_type that Vertex AI pairs with {kind}.")
    if given:
        raise SettingsError(
            f"--machine_type={given} takes no {kind}. Leave it out, or give one that starts "
            f"with {' or '.join(known.families)}."
        )
    if count not in known.by_count:
        raise SettingsError(
            f"No machine type is chosen for {count} of {kind}. Give --machine_type, or an "
            f"--accelerator_count of {' or '.join(map(str, known.by_count))}."
        )
    return known.by_count[count]
