"""Reports to W&B as a learner does, in a process of its own. Its argument is a JSON object."""

import json
import os
import sys
from pathlib import Path

import psutil

from distributed.config.settings.shared import Tracking
from distributed.reporting.trackers import tracker
from distributed.reporting.trackers import wandb_tracker as wandb_run
from distributed.reporting.trackers.scalars import Scalars


def main(root, tracking, rows, state="finished", keep_until=None, close_s=60):
    tracker._CLOSE_S = tracker._HURRIED_CLOSE_S = close_s
    wandb_run._OPEN_S = 120
    finish, commands = wandb_run.WandbRun.end, []

    def end(*arguments):
        commands.extend(child.cmdline() for child in psutil.Process().children())
        finish(*arguments)

    wandb_run.WandbRun.end = end
    scalars = Scalars(
        Path(root),
        Tracking(tensorboard=False, **tracking),
        run_id="my run",
        parameters={"PPO.gamma": 0.5, "Env.kwargs": {"url": "https://me:hunter2@host"}},
        keep_until=keep_until,
        tracker_run="key123",
    )
    for step, values in rows:
        scalars.write(step, values)
        scalars.flush()
    scalars.close(state, [Path(root, name) for name in ("config.gin", "policy", "absent")])
    has_sentry = sys.modules["wandb"]._sentry.scope is not None
    print(json.dumps({"commands": commands, "has_sentry": has_sentry}), flush=True)
    os._exit(0)


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
