"""Runs Rollcast's commands and users' scripts as a user would, and reads what they leave."""

import contextlib
import csv
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import imageio_ffmpeg
import numpy as np
import psutil

ROOT = Path(__file__).parents[2]
TIMEOUT_S = 280
ROLLCAST = (sys.executable, "-c", "from distributed.binaries.command import main; main()")
NO_VIDEO = "--gin_bindings=Evaluation.video = False"
RUN_FILES = (
    "config.gin",
    "run.json",
    "summary.json",
    "monitor.csv",
    "eval_monitor.csv",
    "metrics.csv",
    "curves.png",
    "tensorboard/events.out.tfevents.*",
    "checkpoints/step-*/checkpoint.json",
    *(
        f"{folder}/{name}"
        for folder in ("policy", "best_model")
        for name in ("policy.onnx", "sampling.onnx", "policy.json", "saved_model/saved_model.pb")
    ),
    "videos/step-*.mp4",
    "finished",
    "train_fitness.txt",
    *(
        f"logs/{role}.log"
        for role in ("learner", "collector-0", "evaluator", "replay_server", "variable_server")
    ),
)


def task_for(preset):
    """Returns the flags, by name, that a preset with no task of its own needs."""
    return {"env": "Pendulum-v1"} if preset == "large_sac.gin" else {}


class Desk:
    """A user's working folder. Processes that start here are known by it."""

    def __init__(self, folder):
        self.folder = Path(folder).resolve()
        self.run = self.folder / "run"

    def rollcast(self, *arguments, status=0, **options):
        """Runs a command to its end, and returns what it printed."""
        return self.execute(*ROLLCAST, *arguments, status=status, **options)

    def train(self, *arguments, status=0):
        return self.rollcast("train", "--root_dir=run", *arguments, status=status)

    def play(self, *arguments):
        """Returns the content of play.json."""
        self.rollcast("play", "--root_dir=run", *arguments)
        return read_json(self.run / "play.json")

    def python(self, *arguments, status=0):
        return self.execute(sys.executable, *arguments, status=status)

    def execute(self, *command, status=0, variables=None):
        with self.started(*command, variables=variables) as process:
            return self.finish(process, status)

    @contextlib.contextmanager
    def started(self, *command, variables=None):
        hidden = ("DISPLAY", "WAYLAND_DISPLAY", "SDL_VIDEODRIVER", "TEST_UNDECLARED_OUTPUTS_DIR")
        environment = {name: value for name, value in os.environ.items() if name not in hidden}
        process = subprocess.Popen(
            [str(part) for part in command],
            cwd=self.folder,
            env=environment | {"PYTHONPATH": str(ROOT)} | (variables or {}),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        with process:
            try:
                yield process
            finally:
                process.kill()

    def finish(self, process, status=0):
        """Checks the exit status, and that no process is left behind."""
        output, _ = process.communicate(timeout=TIMEOUT_S)
        assert process.returncode == status, output
        wait_until(lambda: not self.processes(), "every process to end", 10)
        return output

    def processes(self):
        found = psutil.process_iter(["cwd", "cmdline"])
        return [each for each in found if each.info["cwd"] == str(self.folder)]

    def summary(self):
        path = self.run / "summary.json"
        return read_json(path) if path.exists() else {}

    def missing_files(self):
        return [pattern for pattern in RUN_FILES if not any(self.run.glob(pattern))]

    def markers(self):
        return [name for name in ("finished", "pruned", "failed") if (self.run / name).exists()]

    def contents(self):
        """Returns every path, with each file's content, to show that nothing has changed."""
        paths = (path for path in self.folder.rglob("*") if "__pycache__" not in path.parts)
        return {path: path.is_file() and path.read_bytes() for path in paths}

    def scores(self):
        """Returns the evaluation returns, by the step of their snapshot."""
        scores = {}
        for row in read_table(self.run / "eval_monitor.csv"):
            scores.setdefault(int(row["env_steps"]), []).append(row["r"])
        return scores


def wait_until(condition, what, timeout_s=TIMEOUT_S):
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline, f"Waited {timeout_s} s for {what}."
        time.sleep(0.1)
    return value


def read_json(path):
    return json.loads(Path(path).read_text())


def read_table(path):
    """Returns the rows of a CSV file as numbers by name, without the blanks."""
    lines = [line for line in Path(path).read_text().splitlines() if not line.startswith("#")]
    return [{name: float(x) for name, x in row.items() if x} for row in csv.DictReader(lines)]


def read_video(path):
    """Returns the frame rate, and the frames."""
    about, *frames = imageio_ffmpeg.read_frames(path)
    width, height = about["size"]
    pixels = [np.frombuffer(frame, np.uint8).reshape(height, width, 3) for frame in frames]
    return about["fps"], pixels


def shows_movement(frames):
    """Whether many pixels change by more than compression alone could explain."""
    first = frames[0].astype(int)
    return any((np.abs(frame - first).max(axis=2) > 64).sum() > 100 for frame in frames[1::5])
