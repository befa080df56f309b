"""Kills the learner of a self-play run, and checks what the next one has of its pool."""

import os
import signal

import numpy as np

from distributed.storage.checkpoints import newest_checkpoint
from tests.support.commands import ROLLCAST, read_json, wait_until


def saved_pool(checkpoint):
    with np.load(checkpoint.prefix + ".opponents.npz") as stored:
        return [row.tobytes() for row in stored["weights"]]


def survive_a_killed_learner(desk, flags, least_ratings):
    """Finishes the run, and returns the last checkpoint before the kill and the last of all."""

    def rated_checkpoint(after=-1):
        found = newest_checkpoint(desk.run / "checkpoints")
        is_rated = found and len(found.state.get("ratings", ())) >= least_ratings
        return found if is_rated and found.state["counters"]["trained"] > after else None

    with desk.started(*ROLLCAST, "train", f"--root_dir={desk.run}", *flags) as process:
        wait_until(rated_checkpoint, "ratings in a checkpoint")
        os.kill(read_json(desk.run / "lease.json")["learner"]["pid"], signal.SIGKILL)
        before = rated_checkpoint()
        steps = before.state["counters"]["trained"]
        wait_until(lambda: rated_checkpoint(steps + 10_000), "the next learner's checkpoints")
        process.send_signal(signal.SIGTERM)
        process.wait(60)
    assert f"Restored {before.folder}" in (desk.run / "logs/learner.log").read_text()
    desk.train("--resume", f"--total_timesteps={desk.summary()['env_steps'] + 512}")

    after = rated_checkpoint()
    pools = saved_pool(before), saved_pool(after)
    assert pools[1][: len(pools[0])] == pools[0] != pools[1]
    opponents = read_json(desk.run / "ratings.json")["opponents"]
    assert opponents.items() > before.state["ratings"].items()
    return before, after
