"""Clones demonstrations through the `pretrain` binary, for the Python API."""

import logging

from distributed.api.results import Result
from distributed.api.stored_policies import run_command
from distributed.config.gin.loading import Sources
from distributed.launchers.local.env_registrations import with_importable_ids
from distributed.roles.learner.launch_checks import Start
from distributed.roles.pretrain.checks import demonstrations_path, load_pretrain_config
from distributed.storage.atomic_files import read_json
from distributed.storage.directory import RunDirectory

_log = logging.getLogger(__name__)


def pretrain_here(
    directory: RunDirectory, demonstrations: str, sources: Sources, start: Start, use_gpu: bool
) -> Result:
    flags = [f"--demonstrations={demonstrations_path(demonstrations)}"]
    flags += [f"--force={start.force}", f"--use_gpu={use_gpu}"]
    flags += [f"--init_from={start.init_from}"] if start.init_from else []
    config = with_importable_ids(load_pretrain_config(directory, sources, start))
    run_command("pretrain", directory, config, *flags)
    report = read_json(directory.pretrain_report)
    for warning in report["warnings"]:
        _log.warning("%s", warning)
    return Result(directory.root, "finished", report["fitness"], report["eval_return"], report)
