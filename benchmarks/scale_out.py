"""Measures what relays save the variable server, and what TLS, shards and a relay cost in speed."""

import argparse
import re
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.by_hand import new_run
from benchmarks.processes import RunError, exit_on_sigterm
from benchmarks.rates import measure_rollcast
from benchmarks.report import Report
from benchmarks.workload import WORKLOADS, gin_file
from distributed.transport.tls import make_certificates

_COLLECTORS_AND_RELAYS = ((32, 0), (100, 0), (100, 1), (100, 4))
# Few steps, and slowly, so that two cores can train a Nature CNN and carry its weights.
_UNROLL_S = 12.0
_VERSIONS = 3
_NATURE_CNN = f"""
Env.id = 'benchmarks.sleeping_env:Sleeping'
Env.kwargs = {{'step_s': [{_UNROLL_S}], 'image': (84, 84, 4)}}
Env.max_episode_steps = 200
Run.total_timesteps = 1_000_000_000
Evaluation.freq = 0
Collection.envs_per_collector = 1
Collection.unroll_length = 1
PPO.n_epochs = 1
PPO.batch_size = 32
"""
_COSTS = {
    "cartpole": ("tls", "shards", "relay"),
    "sac": ("tls", "shards"),
    "dqn_prioritized": ("shards",),
    "mario_retro": ("tls",),
}


def measure_traffic(collectors: int, relays: int) -> dict[str, float]:
    """Each update takes an unroll from every collector, so each needs about every version."""
    with new_run(f"{_NATURE_CNN}PPO.n_steps = {collectors}") as run:
        roles = [run.start_servers_and_learner()["variable_server"]]
        roles += [run.start_relay() for _ in range(relays)]
        run.until(lambda _: True)
        run.start_collectors(collectors)
        first = run.warmed_up(collectors, updates=2)
        before = _bytes_sent_from(run.variables_port)
        for role in roles:
            role.cpu_percent()
        last = run.until(lambda now: now["updates"] >= first["updates"] + _VERSIONS)
        sent_mb = (_bytes_sent_from(run.variables_port) - before) / 1e6
        cores = [role.cpu_percent() / 100 for role in roles]
    return {
        "mb_per_version": sent_mb / (last["updates"] - first["updates"]),
        "mb_per_s": sent_mb / (last["elapsed_s"] - first["elapsed_s"]),
        "variable_server_cores": cores[0],
        "all_relays_cores": sum(cores[1:]),
    }


def _bytes_sent_from(port: int) -> int:
    """Asks the kernel, so it counts heartbeats, tickets and gRPC's framing too."""
    command = ["ss", "--tcp", "--info", "--numeric", f"sport = :{port}"]
    listing = subprocess.run(command, capture_output=True, text=True, check=True, timeout=60).stdout
    return sum(map(int, re.findall(r"bytes_acked:(\d+)", listing)))


def _report_traffic(report: Report) -> None:
    rows = []
    for collectors, relays in _COLLECTORS_AND_RELAYS:
        print(f"{collectors} collectors, {relays} relay(s)...", file=sys.stderr)
        report.add(
            f"{collectors} collectors, {relays} relays",
            result := measure_traffic(collectors, relays),
        )
        rows.append([str(collectors), str(relays), *(f"{value:,.2f}" for value in result.values())])
    columns = ["Collectors", "Relays", "MB a version", "MB/s", "Its cores", "All relays' cores"]
    report.print_table(columns, rows)


def _report_costs(report: Report, tls_dir: Path, repeats: int) -> None:
    """The variants take turns, so that a drift in the machine's speed touches them alike."""
    flags = {
        "plain": [],
        "tls": [f"--tls_dir={tls_dir}"],
        "shards": ["--replay_shards=2"],
        "relay": ["--weights_relays=1"],
    }
    rows = []
    for workload, variants in _COSTS.items():
        rates: dict[str, list[float]] = {name: [] for name in ("plain", *variants)}
        for name in [*rates] * repeats:
            print(f"{workload}, {name}...", file=sys.stderr)
            result = measure_rollcast(gin_file(workload), WORKLOADS[workload].window, *flags[name])
            rates[name].append(result["steps_per_s"])
        report.add(workload, rates)
        for name, runs in rates.items():
            share = statistics.median(runs) / statistics.median(rates["plain"])
            rows.append([workload, name, "; ".join(f"{r:,.0f}" for r in runs), f"{share:.0%}"])
    report.print_table(["Workload", "With", "Steps/s", "Median, of plain"], rows)


def main() -> None:
    parser = argparse.ArgumentParser("scripts/benchmark scale_out", description=__doc__)
    parser.add_argument("--only", choices=["traffic", "costs"], help="One of the two tables.")
    parser.add_argument("--repeats", type=int, default=3, help="Runs of each cost.")
    options = parser.parse_args()
    exit_on_sigterm()
    report = Report("scale_out")
    try:
        if options.only != "costs":
            _report_traffic(report)
        if options.only != "traffic":
            with tempfile.TemporaryDirectory() as folder:
                make_certificates(Path(folder), days=1)
                _report_costs(report, Path(folder), options.repeats)
    except RunError as error:
        sys.exit(str(error))
    report.print_footer()


if __name__ == "__main__":
    main()
