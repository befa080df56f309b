"""The `sbatch` script of one run, and that of a further job of collectors."""

import dataclasses
import math
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from distributed.config.errors import SettingsError
from distributed.config.settings.section import Section, setting
from distributed.launchers.cluster import resources
from distributed.launchers.cluster.remote_run import RemoteRun
from distributed.launchers.cluster.replay_memory import estimate_replay_memory
from distributed.launchers.cluster.slurm.node import TIME_SIGNAL
from distributed.launchers.local.children import as_flags, deadline_flags
from distributed.process.resources import CORES_VARIABLE

# Slurm looks at the limits every 30 s, and may send the signal a minute sooner than it is asked to.
_WARNING_S = 60
_FEWEST_MINUTES = 3
_NAME = r"\w[\w.-]*"
_SBATCH_OPTION = r"--[a-z][a-z-]*(=[^\x00-\x1f\x7f\"'\\#]+)?"
_SETTLED = r"--(signal|no-requeue|array|wrap|ntasks|cpus-per-task|mem|mem-per-cpu|mem-per-gpu)"
_MEBIBYTE = 2**20


@dataclasses.dataclass(frozen=True)
class SlurmOptions(Section):
    """The flags of the same names. `resources` has those such as `learner_cpu`, by name."""

    account: str | None = setting(None, "Slurm: the account to charge.")
    partition: str | None = setting(None, "Slurm: the learner's partition.")
    collector_partition: str | None = setting(
        None, "Slurm: the collectors'; by default --partition, or with a GPU the cluster's default."
    )
    sbatch_options: str = setting("", "Slurm: more for the learner, such as '--qos=long'.")
    collector_sbatch_options: str = setting("", "Slurm: more for the collectors.")
    add_collectors: int | None = setting(
        None, "Slurm: print a job that adds so many collectors to a live run.", least=1
    )
    max_hours: float | None = None
    resources: Mapping[str, str] = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        resources.check_requests(self.resources)
        for flag in ("account", "partition", "collector_partition"):
            _check_name(flag, getattr(self, flag), rf"{_NAME}(,{_NAME})*")
        if self.max_hours is not None and self.max_hours * 60 < _FEWEST_MINUTES:
            raise SettingsError(
                f"--max_hours={self.max_hours:g} leaves no time to train before the run must be "
                f"saved. Give at least {_FEWEST_MINUTES / 60:g}."
            )


class _Task(NamedTuple):
    """What one task is given."""

    cores: int
    bytes: float

    @property
    def options(self) -> list[str]:
        # By core, since the parts of a heterogeneous job must all count memory in one way.
        mebibytes = math.ceil(self.bytes / self.cores / _MEBIBYTE)
        return [f"--cpus-per-task={self.cores}", f"--mem-per-cpu={mebibytes}M"]


class SlurmRun:
    """A heterogeneous job. One part has the primary replica, and the other the collectors."""

    def __init__(
        self, run: RemoteRun, options: SlurmOptions, exporters: Sequence[str] = ()
    ) -> None:
        """`exporters` are the learner's flags for its metrics."""
        self._run = run
        self._options = options
        self._exporters = exporters
        self._config = run.remote_config.config
        self._root_dir = run.root_dir or f"results/{run.run_id}"
        _check(run)
        if options.add_collectors and self._config.run.deterministic:
            raise SettingsError(
                "A deterministic run must keep its number of collectors. Leave out "
                "--add_collectors."
            )

    def notes(self) -> list[str]:
        return [*self._run.notes(), f"The nodes must share {self._root_dir}."]

    def script(self) -> str:
        count = self._options.add_collectors
        lines = self._added_collectors(count) if count else self._whole_run()
        return "\n".join(["#!/bin/bash", *lines, ""])

    def _whole_run(self) -> list[str]:
        run = self._run
        flags = [*run.learner_flags(self._root_dir), *self._shared_flags(), *self._exporters]
        flags += as_flags(
            use_gpu=run.use_gpu,
            replay_shards=run.replay_shards if run.replay_shards > 1 else None,
            weights_relays=run.weights_relays or None,
            tls_dir=run.tls_dir,
            notls=not run.tls,
        )
        flags += [f"--gin_bindings={statement}" for statement in run.remote_config.statements]
        task = self._primary_task()
        gpus = ["gpu", run.accelerator_type, run.accelerator_count or 1]
        primary = as_flags(
            signal=f"B:{TIME_SIGNAL.name.removeprefix('SIG')}@{_WARNING_S}",
            partition=self._options.partition,
            nodes=1,
            ntasks=1,
            gres=":".join(map(str, filter(None, gpus))) if run.use_gpu else None,
        )
        return [
            *self._directives(run.run_id, primary + task.options, "sbatch_options"),
            "#SBATCH hetjob",
            *self._collector_directives(run.run_id, self._config.collectors),
            "",
            f"trap '' {TIME_SIGNAL.name.removeprefix('SIG')}  # Until the replica takes it over.",
            self._srun("collector", "--het-group=1") + " &",
            f"export {CORES_VARIABLE}={task.cores}",
            _command(["exec", "rollcast", "replica", "--slurm=primary"], flags),
        ]

    def _added_collectors(self, count: int) -> list[str]:
        directives = self._collector_directives(f"{self._run.run_id}-collectors", count)
        return [*directives, "", self._srun("added_collector")]

    def _srun(self, role: str, *options: str) -> str:
        task = self._collector_task()
        # Some releases of Slurm do not pass these on from sbatch.
        start = [f"{CORES_VARIABLE}={task.cores}", "srun", *options, *task.options]
        flags = [*as_flags(root_dir=self._root_dir), *self._shared_flags()]
        return _command([*start, "--export=ALL", "rollcast", "replica", f"--slurm={role}"], flags)

    def _shared_flags(self) -> list[str]:
        return [*deadline_flags(self._run), *as_flags(max_restarts=self._run.max_restarts)]

    def _collector_directives(self, name: str, count: int) -> list[str]:
        usual_partition = None if self._run.use_gpu else self._options.partition
        own = as_flags(
            partition=self._options.collector_partition or usual_partition,
            ntasks=count,
        )
        return self._directives(
            name, own + self._collector_task().options, "collector_sbatch_options"
        )

    def _directives(self, name: str, own: Sequence[str], users_flag: str) -> list[str]:
        hours = self._options.max_hours
        usual = as_flags(
            **{"job-name": name, "open-mode": "append"},
            output="%x-%j.out",
            account=self._options.account,
            time=hours and math.ceil(round(hours * 60, 6)),
            requeue=True,
        )
        users = _sbatch_options(users_flag, getattr(self._options, users_flag))
        return [f"#SBATCH {option}" for option in (*usual, *own, *users)]

    def _primary_task(self) -> _Task:
        """Sums the requests of the learner, the evaluator and the servers."""
        run = self._run
        counts = {
            "learner": 1,
            "evaluator": int(bool(self._config.evaluation.freq)),
            "replay_server": run.replay_shards,
            "variable_server": 1,
            "weights_relay": run.weights_relays,
        }
        replay = estimate_replay_memory(run.remote_config, run.replay_shards)
        given = self._options.resources.get("replay_server_memory")
        if replay.why_unknown and not given:
            raise SettingsError(
                "Give --replay_server_memory. The buffer's size depends on the environment, which "
                f"could not be opened here. {replay.why_unknown}"
            )
        return self._task(counts, {"replay_server_memory": replay.request(given)})

    def _collector_task(self) -> _Task:
        processes = max(1, self._config.env.workers)
        # Slurm kills what outgrows its request, so each worker gets a whole collector's.
        each = resources.size_in_bytes(resources.REQUESTS["collector"]["memory"])
        usual = {
            "collector_cpu": str(processes),
            "collector_memory": f"{processes * each / _MEBIBYTE}Mi",
        }
        return self._task({"collector": 1}, usual)

    def _task(self, counts: Mapping[str, int], usual: Mapping[str, str]) -> _Task:
        chosen = {**usual, **self._options.resources}
        cores = size = 0.0
        for role, count in counts.items():
            request = resources.REQUESTS[role]
            cores += count * resources.cores_in(chosen.get(f"{role}_cpu", request["cpu"]))
            size += count * resources.size_in_bytes(chosen.get(f"{role}_memory", request["memory"]))
        return _Task(math.ceil(cores), size)


def _check(run: RemoteRun) -> None:
    if run.image or run.collector_image or run.service_account:
        raise SettingsError(
            "A Slurm job runs the `rollcast` on your PATH, as you. Leave out --image, "
            "--collector_image and --service_account."
        )
    if run.has_tpu:
        raise SettingsError("Slurm has no TPUs to give. Leave out --tpu and --tpu_topology.")
    if (run.accelerator_type or run.accelerator_count) and not run.use_gpu:
        raise SettingsError("An accelerator would go unused. Give --use_gpu too.")
    if "://" in (run.root_dir or ""):
        raise SettingsError("--root_dir must be a folder that the cluster's nodes share.")
    _check_name("accelerator_type", run.accelerator_type, _NAME)
    run.check_replicas(run.accelerator_count or 1)


def _check_name(flag: str, value: str | None, pattern: str) -> None:
    if value is not None and not re.fullmatch(pattern, value, re.ASCII):
        raise SettingsError(f"Slurm would refuse --{flag}={value}. Give a name that `sinfo` shows.")


def _sbatch_options(flag: str, text: str) -> list[str]:
    """Returns the user's options, quoted for `sbatch`, whose rules are not a shell's."""
    try:
        options = shlex.split(text)
    except ValueError as error:
        raise SettingsError(f"Cannot read --{flag}: {error}.") from None
    for option in options:
        if not re.fullmatch(_SBATCH_OPTION, option):
            raise SettingsError(f"--{flag} takes options such as --qos=long, not {option!r}.")
        if re.fullmatch(_SETTLED, option.partition("=")[0]):
            raise SettingsError(f"--{flag} cannot have {option}, since the run settles that.")
    return [re.sub(r"=(.* .*)", r'="\1"', option, count=1) for option in options]


def _command(start: Iterable[str], flags: Iterable[str]) -> str:
    return " \\\n  ".join([" ".join(start), *map(shlex.quote, flags)])
