"""Checks that each algorithm learns on an accelerator, and compares its update with the CPU's.

Each device gets a process of its own, since TensorFlow settles its devices and threads only once.
"""

import itertools
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from distributed.config.errors import RollcastError, SettingsError
from distributed.config.settings.options import Devices
from distributed.launchers.local.children import ChildFailure, call_in_child
from distributed.roles.device_check.trials import LEARNT_REWARD, STAGE_FILE, TRIALS

# Adam moves a weight as far for a tiny gradient as for a large one, so the fewer bits of an
# accelerator's products change a part of any update.
_MOST_DISAGREEMENT = 0.3
_TIMEOUT_S = 1800.0  # A driver may first have to compile TensorFlow's kernels.
_JOB = "distributed.roles.device_check.job:measure_trials"


def device_checks(devices: Devices) -> Iterator[tuple[str, bool]]:
    """Yields each claim about the accelerator, and whether it holds."""
    kind = "TPU" if devices.tpu else "GPU"
    with tempfile.TemporaryDirectory() as folder:
        found = _measured(kind, list(TRIALS), folder, devices)
        on_cpu: dict[str, Any] = {}
        # A CPU's set-up for images slows the other trials.
        for _, names in itertools.groupby(TRIALS, lambda name: TRIALS[name].has_images):
            on_cpu |= _measured("CPU", list(names), folder, Devices())
    for name, theirs in found.items():
        ours = on_cpu[name]
        reward = float(theirs["reward"])
        yield (
            f"{name} learns on the {kind}: it earns {reward:.2f} a step, and needs {LEARNT_REWARD}",
            reward >= LEARNT_REWARD,
        )
        error = np.linalg.norm(theirs["change"] - ours["change"]) / np.linalg.norm(ours["change"])
        yield (
            f"{name} agrees with the CPU: its update is {error:.2%} off, and may be "
            f"{_MOST_DISAGREEMENT:.0%}. It takes {1000 * theirs['seconds']:.1f} ms, a speed-up of "
            f"{ours['seconds'] / theirs['seconds']:.2f}",
            float(error) <= _MOST_DISAGREEMENT,
        )


def _measured(kind: str, names: list[str], folder: str, devices: Devices) -> dict[str, Any]:
    stage = Path(folder, STAGE_FILE)
    stage.write_text("starting TensorFlow")
    try:
        call_in_child(_JOB, names, folder, devices.tpu, devices.use_gpu, timeout_s=_TIMEOUT_S)
    except SettingsError as error:
        raise RollcastError(f"On the {kind}, in {stage.read_text()}: {error}") from None
    except ChildFailure as failure:
        status, output = failure.args
        raise RollcastError(
            f"On the {kind}, it broke off in {stage.read_text()} (exit status: {status}).\n{output}"
        ) from None
    return {name: dict(np.load(Path(folder, f"{name}.npz"))) for name in names}
