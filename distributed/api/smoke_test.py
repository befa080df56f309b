"""A short real run of every role, and a check of what it produced."""

import dataclasses
import logging
import os
from collections.abc import Iterator

from distributed.api.device_check import device_checks
from distributed.api.functions import evaluate, train
from distributed.config.errors import RollcastError
from distributed.config.settings.options import Devices
from distributed.process.installation import SERVER_PYTHON, has_reverb
from distributed.storage.directory import RunDirectory

_STEPS = 61_440
_LEARNT_RETURN = 100  # Random play scores about 22.
_FILES = (
    "config.gin",
    "run.json",
    "summary.json",
    "monitor.csv",
    "eval_monitor.csv",
    "metrics.csv",
    "curves.png",
    "train_fitness.txt",
    "finished",
    "tensorboard/events.*",
    "checkpoints/step-*/checkpoint.json",
    "policy/policy.onnx",
    "policy/saved_model/saved_model.pb",
    "best_model/policy.onnx",
    "logs/learner.log",
    "logs/evaluator.log",
)
_log = logging.getLogger(__name__)


def smoke_test(directory: RunDirectory, devices: Devices) -> Iterator[str]:
    """Yields a line for each check, and raises `RollcastError` at the end if any does not hold."""
    failed = []
    try:
        for claim, holds in _checks(directory, devices):
            failed += [] if holds else [claim]
            yield f"{'ok' if holds else 'FAILED'}: {claim}"
    except RollcastError as error:
        raise RollcastError(f"The smoke test failed. {error}") from error
    if failed:
        raise RollcastError(f"The smoke test failed. This does not hold: {'; '.join(failed)}.")


def _checks(directory: RunDirectory, devices: Devices) -> Iterator[tuple[str, bool]]:
    if devices.tpu or devices.use_gpu:
        yield from device_checks(devices)
        if not (has_reverb() or os.getenv(SERVER_PYTHON)):
            _log.warning("No whole run is made, since that needs Reverb. See %s.", SERVER_PYTHON)
            return
    yield from _checks_of_a_run(directory, devices).items()


def _checks_of_a_run(directory: RunDirectory, devices: Devices) -> dict[str, bool]:
    result = train(
        directory.root,
        "cartpole_ppo.gin",
        "Evaluation.video = False",
        total_timesteps=_STEPS,
        eval_freq=_STEPS // 3,
        **dataclasses.asdict(devices),
    )
    replayed = evaluate(directory.root, which="final").fitness
    steps = result.summary["steps"]
    missing = [name for name in _FILES if not any(directory.root.glob(name))]
    return {
        f"every file is written; missing: {', '.join(missing) or 'none'}": not missing,
        f"{steps['trained']:,} steps of {_STEPS:,} are trained on": steps["trained"] >= _STEPS,
        f"the step counts balance: {steps}": 2 * steps["received"] == sum(steps.values()),
        f"the policy scores {result.fitness:g}, and needs {_LEARNT_RETURN}": (
            result.fitness >= _LEARNT_RETURN
        ),
        f"its export scores the same: {replayed:g}": replayed == result.fitness,
    }
