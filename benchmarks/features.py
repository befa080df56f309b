"""Times each feature on a small and on a large input, beside a floor.

A feature of training is measured as the speed workloads are. Its floor is the limit of the same
task without the feature, where there is such a task. benchmarks/commands.py has the other features.
"""

import argparse
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from benchmarks.commands import COMMANDS, SIZES, Timing, Workshop
from benchmarks.processes import RunError, exit_on_sigterm
from benchmarks.rates import measure_limit, measure_rollcast
from benchmarks.report import Report
from benchmarks.window import Window

_SHARED = """
Env.id = 'benchmarks.feature_tasks:Cycling'
Run.total_timesteps = 1_000_000_000
Evaluation.freq = 0
"""
_IMAGES = "Env.kwargs = {'image': [64, 64, 3]}\n"
_DQN = """
Run.algorithm = 'dqn'
DQN.buffer_size = 20_000
DQN.learning_starts = 500
DQN.updates_per_step = 0.25
DQN.priority_exponent = 0.6
"""
_STOCK = """
Run.algorithm = 'tf_agents'
TFAgents.agent = 'benchmarks.stock_ppo:make_agent'
TFAgents.n_steps = 2048
TFAgents.batch_size = 256
"""


class Training(NamedTuple):
    """A task as gin text, and the further `bindings` and `flags` that turn the feature on."""

    task: str
    bindings: str = ""
    flags: tuple[str, ...] = ()


def _own_model(width: int) -> Training:
    model = ("benchmarks.feature_tasks:keras_model", {"width": width})
    bindings = f"Policy.net_arch = None\nPolicy.model = {model}"
    return Training(f"Policy.net_arch = [{width}, {width}]", bindings)


def _with_arguments(plain: dict[str, int], **added: int) -> Training:
    return Training(f"Env.kwargs = {plain}", f"Env.kwargs = {plain | added}")


def _with_memory(image: list[int]) -> Training:
    return Training(f"Env.kwargs = {{'image': {image}}}\nPolicy.memory = 'gru'\nPPO.n_steps = 512")


def _crowd(agents: int) -> Training:
    env = f"Env.id = 'benchmarks.feature_tasks:Crowd'\nEnv.kwargs = {{'agents': {agents}}}"
    return Training(env)


def _game(name: str) -> Training:
    env = f"Env.id = 'pettingzoo.classic.{name}.{name}:raw_env'"
    return Training(f"{env}\nSelfPlay.enabled = True")


def _whole_episodes(length: int) -> Training:
    return Training(f"Env.kwargs = {{'length': {length}}}", "Collection.whole_episodes = True")


TRAININGS = {
    "own_model": (_own_model(48), _own_model(384)),
    "memory_with_images": (_with_memory([40, 40, 1]), _with_memory([96, 96, 3])),
    "masks": tuple(_with_arguments({"actions": count}, masked=True) for count in (9, 1_500)),
    "dict": tuple(_with_arguments({"size": 3 * keys}, keys=keys) for keys in (4, 48)),
    "agents": (_crowd(3), _crowd(40)),
    "self_play": (_game("tictactoe"), _game("connect_four")),
    "whole_episodes": (_whole_episodes(12), _whole_episodes(700)),
    "workers": (
        Training("", "Env.workers = 1"),
        Training(_IMAGES + "PPO.n_steps = 512", "Env.workers = 8"),
    ),
    "stock_agent": (Training(_STOCK), Training(_STOCK + "Env.kwargs = {'size': 600}")),
    "shards": (
        Training(_DQN, flags=("--replay_shards=2",)),
        Training(_DQN + _IMAGES, flags=("--replay_shards=4",)),
    ),
}


def measure_training(training: Training, seconds: float) -> Timing:
    """Returns the time of a step that is trained on, and the time to the first update."""
    with tempfile.TemporaryDirectory() as folder:
        plain = Path(folder, "plain.gin")
        plain.write_text(f"{_SHARED}{training.task}\n")
        featured = Path(folder, "featured.gin")
        featured.write_text(f"{plain.read_text()}{training.bindings}\n")
        # The export is rehearsed after the first update.
        window = Window(warmup_steps=1, seconds=seconds, least_steps=1, warmup_marks=1)
        ours = measure_rollcast(featured, window, *training.flags)
        limit = measure_limit(plain, seconds / 3)
    return Timing("A step", 1 / ours["steps_per_s"], 1 / limit["both"], ours["first_update_s"])


def _duration(seconds: float) -> str:
    unit, size = ("s", 1) if seconds >= 0.1 else ("ms", 1e-3) if seconds >= 1e-3 else ("µs", 1e-6)
    return f"{seconds / size:.3g} {unit}"


def main() -> None:
    names = [*TRAININGS, *COMMANDS]
    parser = argparse.ArgumentParser("scripts/benchmark features", description=__doc__)
    parser.add_argument("features", nargs="*", help=f"default: {' '.join(names)}")
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=SIZES, help="default: both")
    parser.add_argument("--seconds", type=float, default=3, help="the window of a training")
    options = parser.parse_args()
    if unknown := [name for name in options.features if name not in names]:
        parser.error(f"there is no feature {unknown[0]}; choose from {', '.join(names)}")

    exit_on_sigterm()
    report = Report("features")
    rows = []
    failed = []
    with tempfile.TemporaryDirectory(prefix="rollcast-features-") as folder:
        workshops = {size: Workshop(Path(folder, size), size) for size in options.sizes}
        for name in options.features or names:
            for size in options.sizes:
                try:
                    if name in TRAININGS:
                        training = TRAININGS[name][SIZES.index(size)]
                        timings = [measure_training(training, options.seconds)]
                    else:
                        timings = COMMANDS[name](workshops[size])
                except RunError as error:
                    print(error, file=sys.stderr)
                    failed.append(f"{name} ({size})")
                    continue
                for timing in timings:
                    report.add(f"{name}, {size}: {timing.what}", timing._asdict())
                    times = map(_duration, (timing.seconds, timing.floor_s))
                    ratio = f"{timing.seconds / timing.floor_s:.1f}"
                    start = f"{timing.start_s:.1f} s" if timing.start_s else ""
                    rows.append([name, size, timing.what, *times, ratio, start])
                    print(*rows[-1], sep=", ", file=sys.stderr, flush=True)
    columns = ["Feature", "Input", "What", "Rollcast", "Floor", "Ratio", "To the first update"]
    report.print_table(columns, rows)
    report.print_footer()
    if failed:
        sys.exit(f"Not measured: {', '.join(failed)}.")


if __name__ == "__main__":
    main()
