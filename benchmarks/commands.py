"""Times the commands and functions that work on stored runs, each beside a plain program."""

import functools
import shutil
import sys
import time
import timeit
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnxruntime

import distributed
from benchmarks import floors
from benchmarks.processes import rollcast, run_to_end

SIZES = ("small", "large")
_TIMEOUT_S = 600
_ENV = "Acrobot-v1"
_CALLS = 3_000
_EPOCHS = 20


class Timing(NamedTuple):
    """The seconds that something took, and its floor's. A training also has those of start-up."""

    what: str
    seconds: float
    floor_s: float
    start_s: float | None = None


class Workshop:
    """A folder with a finished run of one size, which is trained when it is first needed."""

    def __init__(self, folder: Path, size: str) -> None:
        folder.mkdir()
        self.folder = folder
        self._is_large = size == "large"
        self.width = self.sized(32, 768)
        self.gin_file = folder / "run.gin"
        self.gin_file.write_text(
            f"Env.id = '{_ENV}'\nPolicy.net_arch = [{self.width}, {self.width}]\n"
            "Run.total_timesteps = 16384\nPPO.n_epochs = 1\n"
            "Evaluation.freq = 0\nEvaluation.episodes = 1\nEvaluation.video = False\n"
        )

    def sized(self, small: int, large: int) -> int:
        return large if self._is_large else small

    @functools.cached_property
    def run(self) -> Path:
        root = self.folder / "run"
        self.command_s("train", f"--root_dir={root}", f"--gin_files={self.gin_file}")
        return root

    def command_s(self, name: str, *flags: str) -> float:
        return self._process_s(name, rollcast(name, *flags))

    def floor_s(self, name: str, *arguments: object) -> float:
        """Times a program of benchmarks/floors.py, from its start to its exit."""
        words = [sys.executable, "-m", "benchmarks.floors", name, *map(str, arguments)]
        return self._process_s(f"The floor {name}", words)

    def _process_s(self, what: str, words: Sequence[str]) -> float:
        return _seconds(lambda: run_to_end(what, words, self.folder / "log", _TIMEOUT_S))


def _seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def time_pretrain(shop: Workshop) -> list[Timing]:
    steps = shop.sized(50_000, 10_000)
    observations = np.random.default_rng(0).uniform(-1, 1, (steps, 6)).astype(np.float32)
    data = shop.folder / "demonstrations.npz"
    np.savez(data, observation=observations, action=observations[:, :3].argmax(1))
    flags = f"--gin_files={shop.gin_file}", f"--demonstrations={data}", f"--n_epochs={_EPOCHS}"
    command = shop.command_s("pretrain", f"--root_dir={shop.folder}/clone", *flags)
    call = functools.partial(distributed.pretrain, n_epochs=_EPOCHS)
    function = _seconds(lambda: call(shop.folder / "other-clone", data, shop.gin_file))
    floor = shop.floor_s("fit", data, shop.width, _EPOCHS)
    return [Timing("`pretrain`", command, floor), Timing("`pretrain()`", function, floor)]


def time_play(shop: Workshop) -> list[Timing]:
    episodes = shop.sized(3, 100)
    flags = f"--root_dir={shop.run}", "--which=final", "--nosample", f"--episodes={episodes}"
    command = shop.command_s("play", *flags)
    call = functools.partial(distributed.evaluate, which="final", greedy=True, episodes=episodes)
    function = _seconds(lambda: call(shop.run))
    floor = shop.floor_s("play", shop.run / "policy" / "policy.onnx", _ENV, episodes)
    return [Timing("`play`", command, floor), Timing("`evaluate()`", function, floor)]


def time_policy_call(shop: Workshop) -> list[Timing]:
    policy = distributed.load_policy(shop.run, "final", greedy=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(shop.run / "policy" / "policy.onnx", options)
    observation = np.zeros(6, np.float32)
    calls = (
        lambda: policy(observation),
        lambda: session.run(None, {"observation": observation[None]})[0][0],
    )
    seconds = (min(timeit.repeat(call, number=_CALLS, repeat=3)) / _CALLS for call in calls)
    return [Timing("A call", *seconds)]


def time_exports(shop: Workshop) -> list[Timing]:
    floor = shop.floor_s("resave", shop.run / "policy" / "saved_model", shop.folder / "resaved")
    timings = []
    for form in ("onnx", "saved_model", "tflite"):
        flags = f"--root_dir={shop.run}", f"--format={form}", f"--output={shop.folder / form}"
        timings.append(Timing(f"`--format={form}`", shop.command_s("export", *flags), floor))
    return timings


def time_sweep(shop: Workshop) -> list[Timing]:
    """In place of a floor it has the other way to do its work: one `train` after another."""
    seeds = range(shop.sized(2, 6))
    settings = f"--gin_files={shop.gin_file}"
    flags = f"--root_dir={shop.folder}/sweep", settings, f"--seeds={','.join(map(str, seeds))}"
    command = shop.command_s("sweep", *flags)
    call = functools.partial(distributed.sweep, seeds=seeds, quiet=True)
    function = _seconds(lambda: call(shop.folder / "other-sweep", shop.gin_file))
    floor = len(seeds) * shop.command_s("train", f"--root_dir={shop.folder}/alone", settings)
    return [Timing("`sweep`", command, floor), Timing("`sweep()`", function, floor)]


def time_compare(shop: Workshop) -> list[Timing]:
    """Compares copies of the run, five seeds to a setting, with 1,000 rows of metrics each."""
    header, *_, last = (shop.run / "metrics.csv").read_text().splitlines()
    place = header.split(",").index("train/return")
    cells = [cell or "0" for cell in last.split(",")]
    rows = []
    for row in range(1_000):
        cells[0] = str(row)
        cells[place] = str(row - 500)
        rows.append(",".join(cells))
    runs = [shop.folder / "copies" / str(index) for index in range(shop.sized(5, 300))]
    for index, run in enumerate(runs):
        shutil.copytree(shop.run, run, ignore=shutil.ignore_patterns("checkpoints", "*_model"))
        (run / "metrics.csv").write_text("\n".join([header, *rows, ""]))
        with (run / "config.gin").open("a") as file:
            file.write(f"Run.seed = {index % 5}\nPPO.vf_coef = {1 + index // 5}\n")
    command = shop.command_s("compare", *map(str, runs))
    distributed.compare(runs[0])  # For its imports, which the floor does not count either.
    function = _seconds(lambda: distributed.compare(*runs))
    floor = shop.floor_s("read_metrics", *runs)
    reading = _seconds(lambda: floors.read_metrics(*map(str, runs)))
    return [Timing("`compare`", command, floor), Timing("`compare()`", function, reading)]


COMMANDS = {
    "pretrain": time_pretrain,
    "play": time_play,
    "load_policy": time_policy_call,
    "export": time_exports,
    "sweep": time_sweep,
    "compare": time_compare,
}
