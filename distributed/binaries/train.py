"""Starts and watches every role of one run, on this host or as a Vertex AI job.

Examples:
  rollcast train --gin_files=cartpole_ppo.gin --run_id=first
  rollcast train --env=Pendulum-v1 --algorithm=sac --total_timesteps=20_000
  rollcast train --gin_files=lunar_lander_ppo.gin --gin_bindings="PPO.ent_coef = 0.01"
  rollcast train --run_id=first --resume --total_timesteps=1e6

The defaults below hold where no gin file sets the value.
"""

import sys

from distributed.binaries.common import flag_values
from distributed.binaries.common.entry_point import run_binary
from distributed.binaries.common.train_command import RemoteFlags, TrainFlags, train_on_this_host
from distributed.launchers.cluster.vertex.gcloud import Gcloud
from distributed.launchers.cluster.vertex.job import VertexOptions, custom_job, results_folder

_TRAIN = TrainFlags()
_LOCATION = flag_values.DEFINE_enum(
    "training_location", "local", ["local", "gcp"], "This host, or a Vertex AI job."
)
_WAIT = flag_values.DEFINE_bool("wait", False, "Vertex AI: wait for the job, and exit as it ends.")
_REMOTE = RemoteFlags()
_VERTEX = flag_values.SectionFlags(VertexOptions)


def main() -> None:
    if _LOCATION.value == "gcp":
        _train_on_vertex()
    else:
        train_on_this_host(_TRAIN, _TRAIN.options())


def _train_on_vertex() -> None:
    """Submits the job. Only its id goes to standard output, for scripts to keep."""
    options = _VERTEX.made()
    run = _REMOTE.run(_TRAIN)
    job = custom_job(run, options)
    gcloud = Gcloud(options)
    for note in (*run.notes(), f"Results go to {results_folder(run, options).url}."):
        _say(note)
    name = gcloud.submit(job)
    print(name, flush=True)
    _say(f"`gcloud ai custom-jobs stream-logs {name}` follows the job, and `cancel` ends it.")
    if _WAIT.value:
        gcloud.wait(name, lambda state: _say(f"The job's state is: {state}."))


def _say(text: str) -> None:
    print(text, file=sys.stderr)


if __name__ == "__main__":
    run_binary(main)
