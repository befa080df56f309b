"""Measures a collector's start-up and memory, as it joins a run that is waiting for it."""

import argparse
import secrets
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.by_hand import Run, new_run
from benchmarks.processes import ROOT, RunError, exit_on_sigterm, running
from benchmarks.report import Report
from distributed.config.gin.loading import Sources, load_config
from distributed.config.values import Reference
from distributed.transport.tls import SECRET, SECRET_BYTES

_COMMANDS = {
    "rollcast-collector": ROOT / ".venv-collector" / "bin" / "rollcast",
    "rollcast": Path(sys.executable).with_name("rollcast"),
}
_CASES = (("cartpole_ppo", False), ("cartpole_ppo", True), ("cartpole_memory_ppo", False))
_WORKING_S = 10.0  # By then its memory has settled.
_COMPILING_S = 120


def join_once(run: Run, command: Path, marks: Path) -> tuple[float, float]:
    """Returns the seconds from the command to the first step, and the peak memory in MB."""
    before = run.until(lambda now: now["gauges"]["collectors"] == 0)
    time.sleep(1)  # For the learner to come to rest.
    words = [str(command), "collector", *run.shared_flags, *run.client_flags()]
    start = time.time()
    with running(words, marks / "log") as collector:
        run.after(run.until(lambda now: now["updates"] > before["updates"]), _WORKING_S)
        status = Path(f"/proc/{collector.pid}/status").read_text()
    peak_kib = int(status.partition("VmHWM:")[2].split()[0])
    return float((marks / str(collector.pid)).read_text()) - start, peak_kib * 1024 / 1e6


def measure(preset: str, repeats: int, *, tls: bool) -> dict[str, tuple[float, float]]:
    """Returns the median start and the highest peak of each distribution."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, SECRET).write_bytes(secrets.token_bytes(SECRET_BYTES))
        config = load_config(Sources([f"{preset}.gin"]))
        marking = Reference("benchmarks.sleeping_env:MarksFirstStep", {"folder": folder})
        config = config.changed("env", wrappers=(*config.env.wrappers, marking))
        gin = f"{config.to_gin()}\nRun.total_timesteps = 1_000_000_000\nEvaluation.freq = 0"
        with new_run(gin) as run:
            run.shared_flags += [f"--tls_dir={folder}"] * tls
            run.start_servers_and_learner()
            results = {}
            for name, command in _COMMANDS.items():
                joins = [join_once(run, command, Path(folder)) for _ in range(repeats)]
                seconds, megabytes = zip(*joins, strict=True)
                results[name] = statistics.median(seconds), max(megabytes)
    return results


def main() -> None:
    parser = argparse.ArgumentParser("scripts/benchmark collector", description=__doc__)
    parser.add_argument("--repeats", type=int, default=3, help="Starts to take the median of.")
    repeats = parser.parse_args().repeats
    exit_on_sigterm()
    for command in _COMMANDS.values():  # As pip would have, were the installs not editable.
        words = [f"{command.parent}/python", "-m", "compileall", "-q", "distributed", "benchmarks"]
        subprocess.run(words, check=True, timeout=_COMPILING_S, cwd=ROOT)
    report = Report("collector")
    rows = []
    try:
        for preset, tls in _CASES:
            case = preset + ", with TLS" * tls
            report.add(case, results := measure(preset, repeats, tls=tls))
            for name, (seconds, megabytes) in results.items():
                rows.append([case, name, f"{seconds:.2f} s", f"{megabytes:.1f} MB"])
    except RunError as error:
        sys.exit(str(error))
    report.print_table(["Run", "Distribution", "To the first step", "Peak memory"], rows)
    report.print_footer()


if __name__ == "__main__":
    main()
