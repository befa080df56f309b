"""Records what a batch of environments does under a constant action."""

import contextlib
import copy

import numpy as np

from distributed.envs.opening import open_batches

GOES_ON, TERMINATED, TRUNCATED = "goes on", "terminated", "truncated"


@contextlib.contextmanager
def opened(settings, count=1, render=False):
    (batch,) = open_batches(settings, count, render=render)
    with contextlib.closing(batch):
        yield batch


def transitions(batch, count, field="observation"):
    """Returns, by row, (value acted on, reward, outcome, true next value) for `count` steps."""
    rows, action = [[] for _ in range(batch.size)], batch.spec.action
    before = copy.deepcopy(batch.reset(list(range(batch.size))))
    for _ in range(2 * count):
        batch.send(np.zeros((batch.size, *action.shape), action.dtype))
        step = batch.receive()
        last = {ending.env: ending.last_observation[field] for ending in step.endings}
        for row, played in enumerate(rows):
            if step.idle is None or not step.idle[row]:
                cut = TRUNCATED if step.truncated[row] else GOES_ON
                outcome = TERMINATED if step.terminated[row] else cut
                after = last.get(row, step.observation[field][row]).tolist()
                played.append((before[field][row].tolist(), step.reward[row], outcome, after))
        before = copy.deepcopy(step.observation)
    return [played[:count] for played in rows]


def counted(length, outcome, count):
    """Returns the transitions of an environment that shows and pays its step count."""
    steps = (index % length + 1 for index in range(count))
    return [(n - 1, n, outcome if n == length else GOES_ON, n) for n in steps]
