"""Trains Rollcast or a peer until the return reaches a target."""

import dataclasses
import math
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.episodes import read_episodes
from benchmarks.processes import RunError, rollcast, running
from benchmarks.rates import peer_command
from benchmarks.workload import Peer
from benchmarks.zoo import Task
from distributed.algorithms.fitting import fit
from distributed.config.gin.loading import Sources, load_config
from distributed.envs.checker import check_env

# With networks this small, the speed benchmark's trials find this its fastest way.
_PEER = Peer("sb3", "dummy", threads=2)
_TIMEOUT_S = 2 * 3600
_POLL_S = 1.0
_SCORES_IN_A_RUN = 20
_EPISODES_IN_A_SCORE = 5


class Finish(NamedTuple):
    """From the command to the target. Both are infinite if the budget ran out first."""

    seconds: float
    steps: float


_NEVER = Finish(math.inf, math.inf)
_FinishIn = Callable[[Path, float], Finish | None]


@dataclasses.dataclass(frozen=True)
class Race:
    """Both sides have the same settings. It ends at a mean of the last training `episodes`."""

    gin_file: str
    target: float
    episodes: int
    bindings: tuple[str, ...] = ()

    def of_rollcast(self, seed: int, *flags: str) -> Finish:
        bindings = (f"--gin_bindings={binding}" for binding in self.bindings)
        flags = (
            f"--gin_files={self.gin_file}",
            *bindings,
            f"--seed={seed}",
            "--eval_freq=0",
            *flags,
        )
        return _watch_rollcast(flags, "monitor.csv", self._finish_in)

    def of_peer(self, seed: int) -> Finish:
        config = load_config(Sources([self.gin_file], self.bindings, {"seed": seed}))
        settings = fit(config, check_env(config.env))[0].bindings()
        return _watch_peer(_PEER, settings, "peer", self._finish_in)

    def _finish_in(self, monitor: Path, started: float) -> Finish | None:
        return _first_mean_at(self.target, monitor, started, self.episodes, stride=1)


@dataclasses.dataclass(frozen=True)
class ZooRace:
    """Rollcast has no settings, and a peer the zoo's. It ends at a greedy score of the zoo's.

    Rollcast's time includes its evaluator's share of the cores. A peer's clock stops for scores.
    """

    task: Task
    seed: int

    def of_rollcast(self) -> float:
        task = self.task
        flags = (
            f"--algorithm={task.algorithm}",
            f"--env={task.env}",
            f"--total_timesteps={task.steps}",
            f"--seed={self.seed}",
            f"--eval_freq={task.steps // _SCORES_IN_A_RUN}",
            f"--eval_episodes={_EPISODES_IN_A_SCORE}",
            "--gin_bindings=Evaluation.greedy = True",
            "--gin_bindings=Evaluation.video = False",
        )
        return _watch_rollcast(flags, "eval_monitor.csv", self._finish_in).seconds

    def of_peer(self, library: str, most_s: float) -> float:
        """Returns infinity if the peer is not there once its clock has passed `most_s`."""
        task = self.task
        return _watch_peer(
            # One environment and a small network gain nothing from a second thread.
            Peer(library, "dummy", threads=1 if task.algorithm == "ppo" else 2),
            task.zoo_settings or {},
            "zoo_peer",
            self._finish_in,
            algorithm=task.algorithm,
            env=task.env,
            steps=task.zoo_steps,
            seed=self.seed,
            freq=task.steps // _SCORES_IN_A_RUN,
            episodes=_EPISODES_IN_A_SCORE,
            deadline=time.time() + most_s,
        ).seconds

    def _finish_in(self, monitor: Path, started: float) -> Finish | None:
        episodes = _EPISODES_IN_A_SCORE
        return _first_mean_at(self.task.zoo_score, monitor, started, episodes, stride=episodes)


def _first_mean_at(
    target: float, monitor: Path, started: float, episodes: int, stride: int
) -> Finish | None:
    """Finds the first window of so many episodes whose mean return reaches `target`."""
    monitor_started, rows = read_episodes(monitor)
    if len(rows) < episodes:
        return None
    returns = [float(row["r"]) for row in rows]
    means = np.lib.stride_tricks.sliding_window_view(returns, episodes)[::stride].mean(axis=1)
    if not (reached := np.flatnonzero(means >= target)).size:
        return None
    rows = rows[: reached[0] * stride + episodes]
    seconds = monitor_started + float(rows[-1]["t"]) - started
    return Finish(seconds, sum(int(row["l"]) for row in rows))


def _watch_rollcast(flags: Sequence[str], monitor_name: str, finish_in: _FinishIn) -> Finish:
    with tempfile.TemporaryDirectory(prefix="rollcast-race-") as folder:
        command = rollcast("train", f"--root_dir={folder}/run", *flags)
        return _watch(
            command, {}, Path(folder, "run", monitor_name), Path(folder, "log"), finish_in
        )


def _watch_peer(
    peer: Peer, settings: Mapping[str, Any], module: str, finish_in: _FinishIn, **job: Any
) -> Finish:
    with tempfile.TemporaryDirectory(prefix="rollcast-race-") as folder:
        monitor = Path(folder, "monitor.csv")
        command, variables = peer_command(
            peer, settings, folder, module, monitor=str(monitor), **job
        )
        return _watch(command, variables, monitor, Path(folder, "log"), finish_in)


def _watch(
    command: Sequence[str],
    variables: Mapping[str, str],
    monitor: Path,
    log: Path,
    finish_in: _FinishIn,
) -> Finish:
    """Runs the command until `finish_in`, given the monitor and the starting time, has a result."""
    started = time.time()
    with running(command, log, variables) as process:
        while time.time() - started < _TIMEOUT_S:
            status = process.poll()
            if monitor.exists() and (finish := finish_in(monitor, started)):
                return finish
            if status == 0:
                return _NEVER
            if status is not None:
                raise RunError(f"A run exited with status {status}", log)
            time.sleep(_POLL_S)
    raise RunError(f"A run did not end in {_TIMEOUT_S:,} s", log)
