"""Prints what runs this config on Kubernetes or on Vertex AI. Advice goes to standard error."""

import json
import sys

from distributed.binaries.common import flag_values
from distributed.binaries.common.entry_point import run_binary
from distributed.binaries.common.train_command import KubernetesFlags, RemoteFlags, TrainFlags
from distributed.config.errors import SettingsError
from distributed.launchers.cluster.kubernetes.manifests import KubernetesRun
from distributed.launchers.cluster.kubernetes.pods import to_yaml
from distributed.launchers.cluster.remote_run import SERVER_TIMEOUT_S
from distributed.launchers.cluster.vertex.job import VertexOptions, custom_job

_TARGET = flag_values.DEFINE_enum("target", None, ["kubernetes", "vertex"], "Where the run goes.")
_RESULTS_POD = flag_values.DEFINE_bool(
    "results_pod", False, "Kubernetes: print only a pod to copy the results from."
)
_TRAIN = TrainFlags()
_REMOTE = RemoteFlags()
_KUBERNETES = KubernetesFlags()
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
    "On Vertex AI it is a gs:// URL; by default <bucket>/<run_id>."
)
flag_values.FLAGS["max_restarts"].help = (
    "Kubernetes: crashes of the learner that the Job survives in all. "
    "Vertex AI: times in a row that a role is started again."
)
flag_values.FLAGS["metrics_port"].help = "Serve Prometheus metrics there; on Kubernetes, else 9090."


def main() -> None:
    if not _TARGET.value:
        raise SettingsError("--target is required. Give it kubernetes or vertex.")
    run = _REMOTE.run(_TRAIN, on_vertex=_TARGET.value == "vertex")
    if _TARGET.value == "vertex":
        notes = run.notes()
        text = json.dumps(custom_job(run, _VERTEX.made()), indent=2) + "\n"
    else:
        cluster = KubernetesRun(run, _KUBERNETES.options(), _TRAIN.exporters().metrics_port)
        notes = [] if _RESULTS_POD.value else cluster.notes()
        text = to_yaml([cluster.results_pod()] if _RESULTS_POD.value else cluster.manifests())
    sys.stdout.write(text)
    for note in notes:
        print(note, file=sys.stderr)


if __name__ == "__main__":
    run_binary(main)
