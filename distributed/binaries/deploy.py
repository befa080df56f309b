"""Prints what runs this config on Kubernetes, Slurm or Vertex AI. Advice goes to standard error."""

import json
import sys

from distributed.api.training import run_directory
from distributed.binaries.common import flag_values
from distributed.binaries.common.entry_point import run_binary
from distributed.binaries.common.train_command import RemoteFlags, RequestFlags, TrainFlags
from distributed.config.errors import SettingsError
from distributed.config.gin.loading import Sources
from distributed.launchers.cluster.kubernetes.manifests import KubernetesRun
from distributed.launchers.cluster.kubernetes.options import KubernetesOptions
from distributed.launchers.cluster.kubernetes.pods import to_yaml
from distributed.launchers.cluster.remote_run import SERVER_TIMEOUT_S
from distributed.launchers.cluster.slurm.script import SlurmOptions, SlurmRun
from distributed.launchers.cluster.vertex.job import VertexOptions, custom_job
from distributed.launchers.local.children import as_flags

_TARGET = flag_values.DEFINE_enum(
    "target", None, ["kubernetes", "slurm", "vertex"], "Where the run goes."
)
_RESULTS_POD = flag_values.DEFINE_bool(
    "results_pod", False, "Kubernetes: print only a pod to copy the results from."
)
_TRAIN = TrainFlags()
_REMOTE = RemoteFlags()
_REQUESTS = RequestFlags()
_KUBERNETES = flag_values.SectionFlags(KubernetesOptions)
_SLURM = flag_values.SectionFlags(SlurmOptions)
_VERTEX = flag_values.SectionFlags(VertexOptions)
# So that the flags of a `train` command line can be given as they are.
flag_values.DEFINE_enum(
    "training_location", None, ["local", "gcp"], "Ignored: --target says where."
)
flag_values.DEFINE_bool("wait", False, "Ignored: nothing is started.")
# These mean something else on a cluster than they do to `train`.
flag_values.FLAGS.set_default("server_timeout", SERVER_TIMEOUT_S)
flag_values.FLAGS["root_dir"].help = (
    "The run directory. Kubernetes mounts the volume there; by default it is /runs/<run_id>. "
    "On Slurm it is a shared folder; by default results/<run_id>. "
    "On Vertex AI it is a gs:// URL; by default <bucket>/<run_id>."
)
flag_values.FLAGS["max_restarts"].help = (
    "Kubernetes: crashes of the learner that the Job survives in all. "
    "Slurm and Vertex AI: times in a row that a role is started again."
)
flag_values.FLAGS[
    "max_hours"
].help = (
    "The job's time limit. On Slurm it is by default the partition's, and the job is then requeued."
)
flag_values.FLAGS["metrics_port"].help = "Serve Prometheus metrics there; on Kubernetes, else 9090."


def main() -> None:
    if not _TARGET.value:
        raise SettingsError("--target is required. Give it kubernetes, slurm or vertex.")
    if _SLURM.values().get("add_collectors") and _TARGET.value != "slurm":
        raise SettingsError("--add_collectors is for --target=slurm.")
    targets = {"kubernetes": _for_kubernetes, "slurm": _for_slurm, "vertex": _for_vertex}
    text, notes = targets[_TARGET.value]()
    sys.stdout.write(text)
    for note in notes:
        print(note, file=sys.stderr)


def _for_kubernetes() -> tuple[str, list[str]]:
    run = _REMOTE.run(_TRAIN, on_vertex=False)
    options = _KUBERNETES.made(resources=_REQUESTS.given())
    cluster = KubernetesRun(run, options, _TRAIN.exporters().metrics_port)
    if _RESULTS_POD.value:
        return to_yaml([cluster.results_pod()]), []
    return to_yaml(cluster.manifests()), cluster.notes()


def _for_slurm() -> tuple[str, list[str]]:
    hours = flag_values.FLAGS["max_hours"]
    max_hours = None if hours.using_default_value else hours.value
    options = _SLURM.made(resources=_REQUESTS.given(), max_hours=max_hours)
    sources = _settings_of_live_run() if options.add_collectors else None
    run = _REMOTE.run(_TRAIN, on_vertex=False, sources=sources)
    exporters = _TRAIN.exporters()
    metrics = as_flags(metrics_port=exporters.metrics_port, metrics_listen=exporters.metrics_listen)
    job = SlurmRun(run, options, metrics if exporters.metrics_port else ())
    return job.script(), job.notes()


def _settings_of_live_run() -> Sources:
    start = _TRAIN.start()
    if not (_TRAIN.root.value or start.run_id):
        raise SettingsError("--add_collectors needs the run's --run_id or --root_dir.")
    directory = run_directory(_TRAIN.root.value, start)
    if outcome := directory.outcome():
        raise SettingsError(f"The run in {directory.root} is {outcome}, and needs no collectors.")
    if not directory.config.exists():
        raise SettingsError(f"No run has begun in {directory.root}. Wait for its job to start.")
    return Sources([str(directory.config)])


def _for_vertex() -> tuple[str, list[str]]:
    run = _REMOTE.run(_TRAIN)
    return json.dumps(custom_job(run, _VERTEX.made()), indent=2) + "\n", run.notes()


if __name__ == "__main__":
    run_binary(main)
