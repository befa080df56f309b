"""Measures trials on one device. It needs a new process, whose TensorFlow it sets up."""

import functools
from pathlib import Path

import numpy as np

from distributed.config.settings.options import Devices
from distributed.process.startup import claim_tpu, hide_accelerators, prepare_tensorflow
from distributed.roles.device_check.trials import STAGE_FILE, TRIALS


def measure_trials(names: list[str], folder: str, tpu: str | None, use_gpu: bool) -> None:
    """Writes NAME.npz for each, and keeps `STAGE_FILE` up to date in case it crashes."""
    devices = Devices(tpu, use_gpu)
    first = TRIALS[names[0]]
    if tpu:
        claim_tpu()
    if not use_gpu:
        hide_accelerators()
    prepare_tensorflow(convolutions=first.has_images, use_gpu=use_gpu)
    from distributed.algorithms.devices.strategy import make_strategy
    from distributed.roles.device_check.measuring import make_builder, measure
    from distributed.roles.learner.start import use_learner_threads

    def begin(name: str, stage: str) -> None:
        Path(folder, STAGE_FILE).write_text(f"{name}, {stage}")

    use_learner_threads(make_builder(first), devices)
    strategy = make_strategy(devices)
    learns = devices != Devices()
    for name in names:
        on_stage = functools.partial(begin, name)
        found = measure(TRIALS[name], strategy, Path(folder, name), on_stage, learns=learns)
        np.savez(Path(folder, f"{name}.npz"), **found)
