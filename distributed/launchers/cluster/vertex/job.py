"""The Vertex AI custom job of one run, with a machine that fits the learner's accelerator."""

import dataclasses
import re
from typing import Any, NamedTuple

from distributed.config.errors import SettingsError
from distributed.config.settings.section import Section, setting
from distributed.launchers.buckets.bucket_run import bucket_path, second_copy
from distributed.launchers.buckets.stores import BucketPath
from distributed.launchers.cluster.remote_run import RemoteRun, without_empty
from distributed.launchers.local.children import as_flags, deadline_flags

_MOST_ARGUMENT_CHARACTERS = 100_000
_MACHINE = (r"[a-z][a-z0-9]*(-[a-z0-9]+)+", "n1-standard-8")
_FORMS = {
    "project": (r"([a-z0-9.-]+:)?[a-z0-9][a-z0-9-]*", "my-project"),
    "region": (r"[a-z]+(-[a-z]+)+\d+", "us-central1"),
    "machine_type": _MACHINE,
    "collector_machine_type": _MACHINE,
}
DEFAULT_MACHINE = "n1-standard-8"


@dataclasses.dataclass(frozen=True)
class VertexOptions(Section):
    """The flags of the same names. Making one checks them."""

    project: str = setting("", "Vertex AI: the project's id.")
    bucket: str = setting("", "Vertex AI: the run directory is <bucket>/<run_id>.")
    region: str = setting("us-central1", "Vertex AI: the region.")
    machine_type: str | None = setting(
        None, "Vertex AI: the learner's machine; by default one for its accelerator."
    )
    collector_machine_type: str | None = setting(
        None, "Vertex AI: give each collector such a machine of its own."
    )
    max_hours: float = setting(168.0, "Vertex AI: the job's time limit.", least=0.01, most=24 * 365)
    boot_disk_gb: int | None = setting(
        None, "Vertex AI: the learner's disk, for the run directory; by default 100.", least=100
    )

    def __post_init__(self) -> None:
        if not self.project:
            raise SettingsError("--project is required. Give it the Google Cloud project's id.")
        for flag, (pattern, example) in _FORMS.items():
            if (value := getattr(self, flag)) is not None and not re.fullmatch(pattern, value):
                raise SettingsError(f"--{flag} must be like {example}, not {value!r}.")


def custom_job(run: RemoteRun, options: VertexOptions) -> dict[str, Any]:
    """Returns a `CustomJob` in its JSON form. Every replica runs `rollcast replica`."""
    if run.artifact_folder and not bucket_path(run.artifact_folder, "--artifact_folder"):
        raise SettingsError("A job's own disk ends with it. Give --artifact_folder a gs:// URL.")
    if variables := run.remote_config.variables:
        raise SettingsError(
            f"The settings refer to the environment variable {variables[0]}, and anyone who can "
            "see a job can read its variables. Keep the secret in a private bucket, and write "
            "${file:/gcs/BUCKET/NAME} instead."
        )
    if run.collector_image and not options.collector_machine_type:
        raise SettingsError("--collector_image is for a pool. Give --collector_machine_type too.")
    machine, devices = primary_machine(run, options.machine_type)
    root = results_folder(run, options)
    origin = bucket_path(run.init_from, "--init_from")
    run = dataclasses.replace(
        run,
        init_from=origin.url if origin else run.init_from,  # Any other path is one of the image.
        artifact_folder=second_copy(root, run.artifact_folder),
    )
    flags = [*run.learner_flags(root.url), *deadline_flags(run), *devices]
    flags += as_flags(
        max_restarts=run.max_restarts,
        collector_pool=bool(options.collector_machine_type),
        replay_shards=run.replay_shards if run.replay_shards > 1 else None,
        weights_relays=run.weights_relays or None,
        notls=not run.tls,
    )
    # Google does not say whether it expands $(NAME) in arguments, as it does in variables. So none
    # is sent: gin has a dollar sign only inside a string, where it can be spelt otherwise.
    if expandable := [flag for flag in flags if re.search(r"\$[$(]", flag)]:
        raise SettingsError(f"Vertex AI might expand the $ in {expandable[0]}. Use another name.")
    statements = [statement.replace("$", r"\x24") for statement in run.remote_config.statements]
    flags += [f"--gin_bindings={statement}" for statement in statements]
    if sum(map(len, flags)) > _MOST_ARGUMENT_CHARACTERS:
        raise SettingsError(
            f"The config is over the {_MOST_ARGUMENT_CHARACTERS:,} characters that a job's "
            "arguments can hold. Move its large values to a file in the image."
        )
    container = {"imageUri": run.image, "command": ["rollcast"], "args": ["replica", *flags]}
    pools = [{"machineSpec": machine, "replicaCount": 1, "containerSpec": container}]
    if options.boot_disk_gb:
        pools[0]["diskSpec"] = {"bootDiskSizeGb": options.boot_disk_gb}
    if options.collector_machine_type:
        pools.append(
            {
                "machineSpec": {"machineType": options.collector_machine_type},
                "replicaCount": run.remote_config.config.collectors,
                "containerSpec": container | {"imageUri": run.collector_image or run.image},
            }
        )
    # A collector whose machine is restarted simply joins again.
    scheduling = {"timeout": f"{options.max_hours * 3600:.0f}s", "restartJobOnWorkerRestart": False}
    return {
        "displayName": run.run_id,
        "labels": {"rollcast-run": run.run_id},
        "jobSpec": without_empty(
            workerPoolSpecs=pools, scheduling=scheduling, serviceAccount=run.service_account
        ),
    }


def results_folder(run: RemoteRun, options: VertexOptions) -> BucketPath:
    if run.root_dir:
        if not (root := bucket_path(run.root_dir, "--root_dir")):
            raise SettingsError(
                "A job's own disk ends with it. Leave --root_dir out, or give it a gs:// URL."
            )
        return root
    if not options.bucket:
        raise SettingsError("--bucket is required. Give it the bucket for the run directory.")
    bucket, folder = BucketPath.parse(options.bucket, "--bucket")
    return BucketPath(bucket, f"{folder}/{run.run_id}".lstrip("/"))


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
    """Returns a machine type for the accelerator. Vertex AI checks a pair unknown here."""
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
