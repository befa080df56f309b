"""The Vertex AI custom job of one run."""

import dataclasses
import re
from typing import Any

from distributed.launchers.artifact_stores import BucketPath
from distributed.launchers.cluster.remote_run import RemoteRun, as_flags, without_empty
from distributed.run.errors import SettingsError

_MOUNT = "/gcs/"
_MOST_ARGUMENT_CHARACTERS = 100_000
_MACHINE = (r"[a-z][a-z0-9]*(-[a-z0-9]+)+", "n1-standard-8")
_FORMS = {
    "project": (r"([a-z0-9.-]+:)?[a-z0-9][a-z0-9-]*", "my-project"),
    "region": (r"[a-z]+(-[a-z]+)+\d+", "us-central1"),
    "machine_type": _MACHINE,
    "collector_machine_type": _MACHINE,
}


@dataclasses.dataclass(frozen=True)
class VertexOptions:
    """The flags of the same names. Making one checks them."""

    project: str = ""
    bucket: str = ""
    region: str = "us-central1"
    machine_type: str = "n1-standard-8"
    collector_machine_type: str | None = None
    max_hours: float = 168.0

    def __post_init__(self) -> None:
        if not self.project:
            raise SettingsError("--project is required. Give it the Google Cloud project's id.")
        for flag, (pattern, example) in _FORMS.items():
            if (value := getattr(self, flag)) is not None and not re.fullmatch(pattern, value):
                raise SettingsError(f"--{flag} must be like {example}, not {value!r}.")


def custom_job(run: RemoteRun, options: VertexOptions) -> dict[str, Any]:
    """Returns a `CustomJob` in its JSON form. Every replica runs `rollcast replica`."""
    if run.artifact_folder and not run.artifact_folder.startswith(("gs://", _MOUNT)):
        raise SettingsError("A job's own disk ends with it. Give --artifact_folder a gs:// URL.")
    machine, devices = _primary_machine(run, options)
    run = dataclasses.replace(run, init_from=_mounted(run.init_from))
    flags = [*run.learner_flags(_root_dir(run, options)), *run.deadline_flags(), *devices]
    flags += as_flags(
        max_restarts=run.max_restarts, collector_pool=bool(options.collector_machine_type)
    )
    flags += [f"--gin_bindings={statement}" for statement in run.remote_config.statements]
    if sum(map(len, flags)) > _MOST_ARGUMENT_CHARACTERS:
        raise SettingsError(
            f"The config is over the {_MOST_ARGUMENT_CHARACTERS:,} characters that a job's "
            "arguments can hold. Move its large values to a file in the image."
        )
    container = {"imageUri": run.image, "command": ["rollcast"], "args": ["replica", *flags]}
    pools = [{"machineSpec": machine, "replicaCount": 1, "containerSpec": container}]
    if options.collector_machine_type:
        pools.append(
            {
                "machineSpec": {"machineType": options.collector_machine_type},
                "replicaCount": run.remote_config.config.collectors,
                "containerSpec": container,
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


def results_url(run: RemoteRun, options: VertexOptions) -> str:
    return "gs://" + _root_dir(run, options).removeprefix(_MOUNT)


def _root_dir(run: RemoteRun, options: VertexOptions) -> str:
    """Returns the run directory as the replicas see it, in their mount of Cloud Storage."""
    if run.root_dir:
        if not run.root_dir.startswith(("gs://", _MOUNT)):
            raise SettingsError(
                "A job's own disk ends with it. Leave --root_dir out, or give it a gs:// URL."
            )
        parts = [*BucketPath.parse(run.root_dir.removeprefix(_MOUNT), "--root_dir")]
    elif options.bucket:
        parts = [*BucketPath.parse(options.bucket, "--bucket"), run.run_id]
    else:
        raise SettingsError("--bucket is required. Give it the bucket for the run directory.")
    return _MOUNT + "/".join(filter(None, parts))


def _mounted(location: str | None) -> str | None:
    """Returns where a replica finds this gs:// URL. Any other path is one of the image."""
    if location and location.startswith("gs://"):
        return _MOUNT + "/".join(BucketPath.parse(location, "--init_from"))
    return location


def _primary_machine(run: RemoteRun, options: VertexOptions) -> tuple[dict[str, Any], list[str]]:
    """Returns its `MachineSpec`, and the flags that put its accelerators to work."""
    kind = (run.accelerator_type or "").upper().replace("-", "_")
    if kind and not re.fullmatch(r"(NVIDIA|TPU)_\w+", kind):
        raise SettingsError(
            f"--accelerator_type must be like NVIDIA_TESLA_T4, not {run.accelerator_type!r}."
        )
    has_gpu = kind.startswith("NVIDIA")
    if not has_gpu and (run.use_gpu or (run.accelerator_count and not kind)):
        raise SettingsError("Name the job's GPU with --accelerator_type, such as NVIDIA_TESLA_T4.")
    if has_gpu and run.tpu:
        raise SettingsError("Give --tpu or a GPU as --accelerator_type, not both.")
    machine = without_empty(
        machineType=options.machine_type,
        acceleratorType=kind or None,
        acceleratorCount=(run.accelerator_count or (1 if has_gpu else 8)) if kind else None,
        tpuTopology=run.tpu_topology,
    )
    return machine, as_flags(use_gpu=has_gpu, tpu=run.tpu or ("local" if run.has_tpu else None))
