r"""Trains several seeds, a grid of settings, or a search over them, on this host.

Examples:
  rollcast sweep --gin_files=cartpole_ppo.gin --run_id=grid --seeds=0,1,2 \
    --search='{"PPO.gamma": [0.9, 0.98]}'
  rollcast sweep --gin_files=cartpole_ppo.gin --trials=20 \
    --search='{"PPO.learning_rate": {"low": 1e-5, "high": 1e-2, "log": true}}'
  rollcast sweep --run_id=grid --resume
"""

from distributed.api.callbacks import is_in_hook
from distributed.api.hooks import UserHooks
from distributed.api.sweeps.plan import SweepFlags
from distributed.api.sweeps.runner import sweep_here
from distributed.api.training import run_directory
from distributed.binaries.common import flag_values
from distributed.binaries.common.entry_point import run_binary
from distributed.binaries.common.train_command import TrainFlags
from distributed.process.shutdown import enforce_shutdown_deadline
from distributed.reporting.comparison.results import one_line
from distributed.reporting.comparison.sweeps import value_text
from distributed.storage.sweep_directory import SweepDirectory

_OWN = {
    "search": flag_values.DEFINE_string(
        "search",
        None,
        'JSON from a binding\'s name to a list of values, or to a range: {"low": 1e-5, '
        '"high": 1e-3, "log": true}.',
    ),
    "seeds": flag_values.DEFINE_string("seeds", None, "Train each setting with these: 0,1,2."),
    "trials": flag_values.DEFINE_integer(
        "trials", None, "Have Optuna choose so many settings. Without it, the whole grid is run."
    ),
    "jobs": flag_values.DEFINE_integer(
        "jobs", None, "Runs at a time; by default as many as the cores and the memory allow."
    ),
    "prune": flag_values.DEFINE_bool(
        "prune", None, "With --trials, trials that score badly are ended early, unless --noprune."
    ),
}
_TRAIN = TrainFlags()
flag_values.leave_out_of_help(["metrics_port", "metrics_listen"])


def main() -> None:
    enforce_shutdown_deadline(is_stuck=is_in_hook)
    start = _TRAIN.start()
    directory = SweepDirectory(run_directory(_TRAIN.root.value, start).root)
    given = _TRAIN.sources(), start, _TRAIN.options(), _TRAIN.exporters()
    flags = SweepFlags(**{name: flag.value for name, flag in _OWN.items()})
    result = sweep_here(directory, given, flags, UserHooks())
    if best := result.best:
        print(f"The best is trial {best.number}, with a mean fitness of {best.fitness:g}.")
        for name, value in best.settings.items():
            print(one_line(f"  {name} = {value_text(value)}"))
    else:
        print("Every trial was pruned.")
    print(f"The results are in {result.root_dir}. `rollcast compare` ranks its settings.")


if __name__ == "__main__":
    run_binary(main)
