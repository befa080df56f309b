"""Refuses sizes that cannot be sent or held, before anything is allocated."""

from __future__ import annotations

import itertools
from typing import TYPE_CHECKING

from distributed.run.algorithm_settings import OnPolicySettings, Task
from distributed.run.errors import SettingsError
from distributed.run.machine import usable_memory
from distributed.run.sac_settings import SAC

if TYPE_CHECKING:
    from distributed.run.config import Config

# Reverb items and ONNX graphs are protocol buffers.
_LARGEST_MESSAGE = 2**31
_REVERB_BYTES_PER_ITEM = 1_500
_SCALARS_OF_A_STEP = 16
# The unrolls, the batch that is made of them, and TensorFlow's copy of that.
_COPIES_IN_THE_LEARNER = 3


def check_messages(config: Config, task: Task) -> None:
    """Refuses an unroll or a network that is too large on any machine."""
    step = _step_bytes(task) - task.image_bytes + task.newest_frame_bytes
    if config.unroll_steps * step >= _LARGEST_MESSAGE:
        raise SettingsError(
            f"An unroll of {config.unroll_length:,} steps in {config.envs_per_collector:,} "
            f"environments takes {_gigabytes(config.unroll_steps * step)}, and one message holds "
            f"{_gigabytes(_LARGEST_MESSAGE)}. Keep Collection.unroll_length times "
            f"Collection.envs_per_collector under {_LARGEST_MESSAGE // 2 // step:,}."
        )
    for head in ("pi", "vf", "qf"):
        if (size := 4 * _weights(config, task, head)) >= _LARGEST_MESSAGE:
            raise SettingsError(
                f"The network '{head}' would have about {_gigabytes(size)} of weights, and the "
                f"most is {_gigabytes(_LARGEST_MESSAGE)}. Narrow Policy.net_arch"
                + (" or Policy.features_dim, or shrink the images." if task.has_images else ".")
            )


def check_update_memory(config: Config, task: Task) -> None:
    """Refuses an update or a replay that this machine could not hold."""
    settings, step = config.algorithm, _COPIES_IN_THE_LEARNER * _step_bytes(task)
    if isinstance(settings, OnPolicySettings):
        name, steps = f"{type(settings).__name__}.n_steps", settings.n_steps
    elif isinstance(settings, SAC):
        name = "SAC.batch_size times SAC.gradient_steps"
        steps = settings.batch_size * settings.gradient_steps
        step *= 2  # A transition has two observations.
        _check_replay(settings, task)
    else:
        return
    if steps * step > (memory := usable_memory()):
        raise SettingsError(
            f"An update of {steps:,} steps needs about {_gigabytes(steps * step)}, and this "
            f"machine has {_gigabytes(memory)}. Keep {name} under {memory // 2 // step:,}."
        )


def _check_replay(settings: SAC, task: Task) -> None:
    vectors = 2 * (task.observation_bytes - task.image_bytes) + 4 * task.action_size + 8
    per_block = _REVERB_BYTES_PER_ITEM + task.image_bytes
    transition = vectors + task.newest_frame_bytes + per_block // settings.block_length
    if (size := settings.buffer_size * transition) > (memory := usable_memory()):
        raise SettingsError(
            f"SAC.buffer_size = {settings.buffer_size:,} needs about {_gigabytes(size)}, and this "
            f"machine has {_gigabytes(memory)}. A buffer of {memory // 2 // transition:,} would "
            "take half of it."
        )


def _step_bytes(task: Task) -> int:
    return task.observation_bytes + 4 * task.action_size + _SCALARS_OF_A_STEP


def _weights(config: Config, task: Task, head: str) -> int:
    """Counts the weights of the dense layers, roughly."""
    policy = config.policy
    widths = policy.layers(head)
    if policy.encoder is None and task.has_images:
        # Both CNNs end with about as many numbers as one frame has pixels.
        widths = (task.newest_frame_bytes, policy.features_dim or 0, *widths)
    elif policy.encoder is None:
        widths = (task.observation_bytes // 4, *widths)
    return sum(inputs * outputs for inputs, outputs in itertools.pairwise(widths))


def _gigabytes(size: int) -> str:
    return f"{size / 1e9:,.1f} GB"
