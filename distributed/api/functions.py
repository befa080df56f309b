"""The functions that `distributed` exports. Any number of threads may call them at once."""

import contextlib
import os
import signal
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from distributed.api.arguments import checked, listed, sources_of, training_arguments
from distributed.api.callbacks import FitnessFn, Result
from distributed.api.hooks import UserHooks
from distributed.api.stored_runs import evaluate_here, load_chosen, pretrain_here
from distributed.api.training import run_directory, train_here
from distributed.collection.exported import Exported
from distributed.config.errors import Interrupted, SettingsError, called_from_python
from distributed.config.settings.config import Config
from distributed.config.settings.options import Start
from distributed.launchers.buckets.sync import exporting
from distributed.launchers.local.children import refuse_within_a_child
from distributed.process.installation import check_platform
from distributed.process.threads import separate_thread_faults
from distributed.roles.player import load_play_config
from distributed.storage.checkpoints import PolicyChoice
from distributed.storage.directory import RunDirectory
from distributed.storage.sweep_directory import SweepDirectory

if TYPE_CHECKING:  # Programs that only train do not import these.
    from distributed.api.sweeps.runner import SweepResult
    from distributed.reporting.comparison.results import Comparison

PathLike = str | os.PathLike[str]


@called_from_python()
def train(
    root_dir: PathLike | None = None,
    gin_files: PathLike | Sequence[PathLike] = (),
    gin_bindings: str | Sequence[str] = (),
    prune_fn: Callable[[Config], Any] | None = None,
    fitness_fn: FitnessFn | None = None,
    callbacks: Sequence[Any] = (),
    *,
    quiet: bool = False,
    **flags: Any,
) -> Result:
    """Trains on this host, as `rollcast train` does, and returns once the run has ended.

    Args:
        root_dir: The run directory; by default results/<run_id>.
        gin_files: Paths, or names of presets.
        gin_bindings: Gin statements.
        prune_fn: Sees the config before anything starts. If it returns true, nothing is trained.
        fitness_fn: Sees the result once the files are complete, and returns the fitness.
        callbacks: `Callback` objects, or functions of an `Event`.
        quiet: Show no progress.
        **flags: The other flags of `rollcast train`, shorthands included. `env` may also be
            a class or a function.

    Raises:
        SettingsError: Bad input. Nothing has been written.
        RollcastError: The run failed, or a hook raised. What was trained is kept.
    """
    check_platform()
    refuse_within_a_child()
    sources, start, options, exporters = training_arguments(gin_files, gin_bindings, flags)
    directory = run_directory(checked("root_dir", root_dir), start)
    hooks = UserHooks(prune_fn, fitness_fn, listed(callbacks))
    with _signal_passed_on(), separate_thread_faults(), exporting(exporters, directory, start):
        return train_here(directory, sources, start, options, hooks, quiet=quiet)


@called_from_python()
def sweep(
    root_dir: PathLike | None = None,
    gin_files: PathLike | Sequence[PathLike] = (),
    gin_bindings: str | Sequence[str] = (),
    *,
    search: Mapping[str, Any] | str | None = None,
    seeds: Iterable[int] | str | None = None,
    trials: int | None = None,
    jobs: int | None = None,
    prune: bool | None = None,
    prune_fn: Callable[[Config], Any] | None = None,
    fitness_fn: FitnessFn | None = None,
    callbacks: Sequence[Any] = (),
    quiet: bool = False,
    **flags: Any,
) -> "SweepResult":
    """Trains several seeds and settings on this host, as `rollcast sweep` does.

    The other arguments are those of `train`. The hooks are called for every run, on its thread.

    Args:
        root_dir: The sweep's directory; by default results/<run_id>.
        gin_files: Paths, or names of presets.
        gin_bindings: Gin statements.
        search: From a binding's name to a list of values, or to a dict of `low` and `high`, and
            optionally `log` or `step`.
        seeds: Each setting is trained once with each.
        trials: How many settings Optuna chooses. Without it, the whole grid is run.
        jobs: Runs at a time; by default as many as the cores and the memory allow.
        prune: With `trials`, those that score badly are ended early, unless this is False.

    Raises:
        SettingsError: Bad input. Nothing has been written.
        RollcastError: No trial finished.
    """
    from distributed.api.sweeps.plan import SweepFlags
    from distributed.api.sweeps.runner import sweep_here

    check_platform()
    refuse_within_a_child()
    given = training_arguments(gin_files, gin_bindings, flags)
    directory = SweepDirectory(run_directory(checked("root_dir", root_dir), given[1]).root)
    own = SweepFlags(search, seeds, trials, jobs, prune)
    hooks = UserHooks(prune_fn, fitness_fn, listed(callbacks))
    with _signal_passed_on(), separate_thread_faults():
        return sweep_here(directory, given, own, hooks, quiet=quiet)


@called_from_python()
def compare(
    *runs: PathLike, target: float | None = None, by: str = "steps", output: PathLike | None = None
) -> "Comparison":
    """Ranks the settings of run directories and sweeps, as `rollcast compare` does.

    Args:
        *runs: Their paths.
        target: The training return that steps and time are counted to.
        by: The horizontal axis of the curves: "steps" or "time".
        output: A .png file to draw the curves in.
    """
    from distributed.api.comparing import compare_here

    paths = [checked("root_dir", path) for each in runs for path in listed(each)]
    return compare_here(paths, target, by, checked("output", output))


@called_from_python()
def change(root_dir: PathLike, values: Mapping[str, Any]) -> int:
    """Changes a live run, as `rollcast set` does. Returns the step from which the values hold.

    Args:
        root_dir: The run directory.
        values: By a setting's gin name, or by "env." and the name of an environment's attribute.

    Raises:
        SettingsError: One of them cannot be changed to that value. Nothing is changed.
    """
    from distributed.api.changing import TIMEOUT_S, change_in

    return change_in(_existing(root_dir), values, TIMEOUT_S)


@contextlib.contextmanager
def _signal_passed_on() -> Iterator[None]:
    try:
        yield
    except Interrupted as interruption:
        # The roles have ended in good order; now the signal takes its usual course.
        signal.raise_signal(interruption.exit_status - 128)
        raise


@called_from_python()
def pretrain(
    root_dir: PathLike,
    demonstrations: PathLike,
    gin_files: PathLike | Sequence[PathLike] = (),
    gin_bindings: str | Sequence[str] = (),
    *,
    force: bool = False,
    init_from: PathLike | None = None,
    use_gpu: bool = False,
    **flags: Any,
) -> Result:
    """Clones demonstrations, as `rollcast pretrain` does. The result's summary is pretrain.json.

    Args:
        root_dir: The run directory to write, which `train` then takes as `init_from`.
        demonstrations: An .npz file, or the folder of a Minari data set.
        gin_files: Paths, or names of presets.
        gin_bindings: Gin statements.
        force: Replace an earlier run.
        init_from: A run whose weights the cloning starts from.
        use_gpu: Train on the first GPU.
        **flags: Shorthands. `n_epochs`, `batch_size` and `learning_rate` apply to the cloning.

    Raises:
        SettingsError: Bad settings or demonstrations. Nothing has been written.
    """
    check_platform()
    refuse_within_a_child()
    start = Start(force=bool(checked("force", force)), init_from=checked("init_from", init_from))
    return pretrain_here(
        _existing(root_dir),
        checked("demonstrations", demonstrations),
        sources_of(gin_files, gin_bindings, flags),
        start,
        bool(checked("use_gpu", use_gpu)),
    )


@called_from_python()
def evaluate(
    root_dir: PathLike,
    name: str | None = None,
    *,
    which: PolicyChoice | None = None,
    episodes: int | None = None,
    greedy: bool | None = None,
    seed: int | None = None,
    side: str | None = None,
    fitness_fn: FitnessFn | None = None,
    gin_files: PathLike | Sequence[PathLike] = (),
    gin_bindings: str | Sequence[str] = (),
    **flags: Any,
) -> Result:
    """Scores a run's exported policy. By default it repeats the evaluator's episodes.

    Args:
        root_dir: The run directory.
        name: With one, `<name>_config.gin` and `<name>_fitness.txt` are written there.
        which: "best", "final" or a checkpoint's step; by default the best, else the final one.
        episodes: How many to play.
        greedy: True takes the likeliest actions, and False samples them. By default the policy
            acts as it did when it was scored.
        seed: Episode i is seeded with seed + i.
        side: With several policies, the one whose return counts, and that meets `opponent`.
        fitness_fn: Sees the result, and returns the fitness. By default that is the mean return,
            or against an opponent the lead in Elo.
        gin_files: Overrides of the run's config, like the next two.
        gin_bindings: Gin statements.
        **flags: Shorthands, such as `env_kwargs`.
    """
    check_platform()
    refuse_within_a_child()
    directory = _existing(root_dir)
    given = {"eval_episodes": checked("episodes", episodes)} if episodes is not None else {}
    sources = sources_of(gin_files, gin_bindings, flags | given | {"seed": seed})
    config = load_play_config(directory, sources, checked("greedy", greedy), side=side)
    return evaluate_here(directory, config, which, checked("name", name), fitness_fn, side)


@called_from_python()
def load_policy(
    root_dir: PathLike,
    which: PolicyChoice | None = None,
    *,
    greedy: bool | None = None,
    seed: int | None = None,
) -> Exported:
    """Returns a callable from one observation, as the wrapped environment gives it, to an action.

    Args:
        root_dir: The run directory.
        which: "best", "final" or a checkpoint's step; by default the best, else the final one.
        greedy: True takes the likeliest actions, and False samples them. By default the policy
            acts as it did when it was scored.
        seed: Seeds that sampling.
    """
    greedy = checked("greedy", greedy)
    return load_chosen(_existing(root_dir), which, None, greedy=greedy, seed=checked("seed", seed))


def _existing(root_dir: PathLike) -> RunDirectory:
    if not (root := checked("root_dir", root_dir)):
        raise SettingsError("root_dir is required. Give it the run's directory.")
    return RunDirectory(root)
