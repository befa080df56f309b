"""Trains Rollcast or Stable-Baselines3 on the same settings until the return reaches a target."""

import dataclasses
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.episodes import read_episodes
from benchmarks.processes import RunError, rollcast, running
from benchmarks.rates import peer_command
from benchmarks.workload import Peer
from distributed.algorithms.fitting import fit
from distributed.config.gin.loading import Sources, load_config
from distributed.envs.checker import check_env

# With networks this small, the speed benchmark's trials find this its fastest way.
_PEER = Peer("sb3", "dummy", threads=2)
_TIMEOUT_S = 2 * 3600
_POLL_S = 1.0


class Finish(NamedTuple):
    """From the command to the target. Both are infinite if the budget ran out first."""

    seconds: float
    steps: float


@dataclasses.dataclass(frozen=True)
class Race:
    """Ends when the mean return of the last `episodes` training episodes reaches `target`."""

    gin_file: str
    target: float
    episodes: int
    bindings: tuple[str, ...] = ()

    def of_rollcast(self, seed: int, *flags: str) -> Finish:
        with tempfile.TemporaryDirectory(prefix="rollcast-race-") as folder:
            command = rollcast(
                "train",
                f"--root_dir={folder}/run",
                f"--gin_files={self.gin_file}",
                *(f"--gin_bindings={binding}" for binding in self.bindings),
                f"--seed={seed}",
                "--eval_freq=0",
                *flags,
            )
            return self._watch(command, {}, Path(folder, "run", "monitor.csv"), Path(folder, "log"))

    def of_peer(self, seed: int) -> Finish:
        config = load_config(Sources([self.gin_file], self.bindings, {"seed": seed}))
        settings = fit(config, check_env(config.env))[0].bindings()
        with tempfile.TemporaryDirectory(prefix="rollcast-race-") as folder:
            monitor = Path(folder, "monitor.csv")
            command, variables = peer_command(_PEER, settings, folder, monitor=str(monitor))
            return self._watch(command, variables, monitor, Path(folder, "log"))

    def _finish_in(self, monitor: Path, started: float) -> Finish | None:
        monitor_started, rows = read_episodes(monitor)
        if len(rows) < self.episodes:
            return None
        returns = [float(row["r"]) for row in rows]
        means = np.lib.stride_tricks.sliding_window_view(returns, self.episodes).mean(axis=1)
        if not (reached := np.flatnonzero(means >= self.target)).size:
            return None
        rows = rows[: reached[0] + self.episodes]
        seconds = monitor_started + float(rows[-1]["t"]) - started
        return Finish(seconds, sum(int(row["l"]) for row in rows))

    def _watch(
        self, command: Sequence[str], variables: Mapping[str, str], monitor: Path, log: Path
    ) -> Finish:
        started = time.time()
        with running(command, log, variables) as process:
            while time.time() - started < _TIMEOUT_S:
                status = process.poll()
                if monitor.exists() and (finish := self._finish_in(monitor, started)):
                    return finish
                if status == 0:
                    return Finish(float("inf"), float("inf"))
                if status is not None:
                    raise RunError(f"A run exited with status {status}", log)
                time.sleep(_POLL_S)
        raise RunError(f"A run did not end in {_TIMEOUT_S:,} s", log)
