"""The Vertex AI custom job of one run."""

import dataclasses
import re
from typing import Any

from distributed.config.errors import SettingsError
from distributed.config.settings.section import Section, setting
from distributed.launchers.buckets.bucket_run import bucket_path, second_copy
from distributed.launchers.buckets.stores import BucketPath
from distributed.launchers.cluster.remote_run import RemoteRun, without_empty
from distributed.launchers.cluster.vertex.machines import collector_machine, primary_machine
from distributed.launchers.local.children import as_flags, deadline_flags

_MOST_ARGUMENT_CHARACTERS = 100_000
_MACHINE = (r"[a-z][a-z0-9]*(-[a-z0-9]+)+", "n1-standard-8")
_FORMS = {
    "project": (r"([a-z0-9.-]+:)?[a-z0-9][a-z0-9-]*", "my-project"),
    "region": (r"[a-z]+(-[a-z]+)+\d+", "us-central1"),
    "machine_type": _MACHINE,
    "collector_machine_type": _MACHINE,
}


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
    run.require_image()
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
                "machineSpec": collector_machine(options.collector_machine_type, devices),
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
