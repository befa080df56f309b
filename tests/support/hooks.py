"""Hooks for a gin file to name."""

from pathlib import Path

import gin


def note_and_stop(event):
    with Path("events").open("a") as file:
        print(event.kind, file=file)
    event.stop()


@gin.configurable
def fitness(result, value=0.0):
    return value


def always(config):
    return True
