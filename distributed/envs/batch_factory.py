"""Chooses how a role's environments are stepped."""

import dataclasses
import logging

from distributed.config.settings.shared import Env
from distributed.envs.adapters.vector import open_vector
from distributed.envs.batch import EnvBatch
from distributed.envs.factory import required_id
from distributed.envs.local_batch import OnePerProcessError
from distributed.envs.local_factory import open_local

_log = logging.getLogger(__name__)


def uses_workers(settings: Env) -> bool:
    """Tells whether the environments run in other processes, which keep their own deadlines."""
    return bool(settings.workers or settings.python or settings.executable)


def open_batches(
    settings: Env, count: int, *, render: bool = False, user_gin: str = "", first_index: int = 0
) -> list[EnvBatch]:
    """Opens `count` environments, as batches whose sizes sum to it.

    Args:
        settings: What to open, and where.
        count: How many.
        render: Make the first environment able to give pictures, if it can be.
        user_gin: The user's own gin bindings, for workers. This process has applied them already.
        first_index: What `{worker}` stands for in the first simulator build.

    Raises:
        SettingsError: No environment is set, or it cannot be made.
    """
    if not settings.executable:
        required_id(settings)
    if uses_workers(settings):
        from distributed.envs.workers.pool import open_workers

        return open_workers(
            settings, count, render=render, user_gin=user_gin, first_index=first_index
        )
    may_be_vector = (
        settings.native_vector
        and count > 1
        and not (settings.wrappers or render or settings.spaces_only)
    )
    vector = open_vector(settings, count) if may_be_vector else None
    try:
        return [vector or open_local(settings, count, render)]
    except OnePerProcessError as error:
        _log.warning(
            "%s cannot be made twice in a process (%s), so each gets a worker process.",
            settings.id,
            str(error).splitlines()[-1],
        )
    apart = dataclasses.replace(settings, workers=count)
    return open_batches(apart, count, render=render, user_gin=user_gin, first_index=first_index)
