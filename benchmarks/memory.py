"""Compares the memory check's estimate with what runs of several shapes really take."""

import argparse
import subprocess
import sys
import tempfile
from typing import Any

import psutil

from benchmarks.processes import ROOT, rollcast
from benchmarks.report import Report
from distributed.algorithms.fitting import fit, space_sizes
from distributed.config.gin.loading import Sources, load_config
from distributed.envs.checker import check_env
from distributed.process.memory_checks import estimate_memory, local_processes
from tests.support.sized_env import peak_memory

_TOLERATED_RATIO = 1.5
_COMMON = """
Env.id = 'tests.support.sized_env:Sized'
Env.max_episode_steps = 50
Evaluation.episodes = 1
Evaluation.video = False
"""
_SAC = "Run.algorithm = 'sac'; SAC.updates_per_step = 0.02; SAC.buffer_size = 5e4"
SHAPES: dict[str, tuple[dict[str, Any], str]] = {
    "Four numbers": ({"shape": [4]}, "Run.total_timesteps = 20_480"),
    "Four numbers, 16 collectors": (
        {"shape": [4]},
        "Run.total_timesteps = 102_400; Collection.collectors = 16",
    ),
    "100,000 numbers": (
        {"shape": [100_000]},
        "PPO.n_steps = 512; PPO.batch_size = 64; PPO.n_epochs = 1; Run.total_timesteps = 2048",
    ),
    "50,000 actions": (
        {"actions": 50_000},
        "PPO.n_steps = 4096; PPO.n_epochs = 1; Run.total_timesteps = 12_288",
    ),
    "128x128 images": (
        {"shape": [128, 128, 1]},
        "PPO.n_steps = 4096; PPO.n_epochs = 1; Run.total_timesteps = 12_288",
    ),
    "SAC, 5,000 numbers": (
        {"shape": [5_000], "actions": 0},
        f"{_SAC}; Run.total_timesteps = 30_000",
    ),
}


def measure(kwargs: dict[str, Any], bindings: str) -> dict[str, float]:
    gin = "\n".join([_COMMON, f"Env.kwargs = {kwargs}", *bindings.split("; ")])
    config = load_config(Sources(gin_bindings=[gin]))
    config, spec = fit(config, check_env(config.env))
    task = space_sizes(spec)
    with tempfile.TemporaryDirectory() as folder:
        command = rollcast("train", f"--root_dir={folder}", f"--gin_bindings={gin}")
        with psutil.Popen(command, cwd=ROOT, stdout=subprocess.DEVNULL) as train:
            peak = peak_memory(train)
    if train.returncode:
        raise subprocess.CalledProcessError(train.returncode, command)
    estimate = estimate_memory(config, task, local_processes(config, config.collectors))
    return {"estimate": estimate, "peak": peak, "ratio": estimate / peak}


def main() -> int:
    argparse.ArgumentParser(description=__doc__).parse_args()
    report, results = Report("memory"), {}
    for name, shape in SHAPES.items():
        results[name] = measure(*shape)
        report.add(name, results[name])
    rows = [
        [name, f"{r['estimate'] / 1e9:.2f} GB", f"{r['peak'] / 1e9:.2f} GB", f"{r['ratio']:.2f}"]
        for name, r in results.items()
    ]
    report.print_table(["Run", "Estimate", "Peak", "Ratio"], rows)
    report.print_footer()
    return int(any(max(r["ratio"], 1 / r["ratio"]) > _TOLERATED_RATIO for r in results.values()))


if __name__ == "__main__":
    sys.exit(main())
