"""Searches PPO's settings on CartPole with Optuna, several trials at once.

    python examples/optuna_sweep.py --trials=20 --jobs=2

It needs the `sweep` extra. Each trial is a whole run, in a folder of its own.
"""

import argparse
import functools
from pathlib import Path

import optuna

import distributed

SCORES_PER_TRIAL = 5


class Pruning(distributed.Callback):
    """Reports each score to Optuna, and abandons the run if its pruner says so."""

    def __init__(self, trial: optuna.Trial) -> None:
        self.trial = trial

    def on_evaluation(self, event: distributed.Event) -> None:
        self.trial.report(event.metrics["eval/return"], event.env_steps)
        if self.trial.should_prune():
            event.prune()


def objective(trial: optuna.Trial, folder: Path, steps: int) -> float:
    gae_lambda = trial.suggest_float("gae_lambda", 0.8, 1.0)
    result = distributed.train(
        folder / f"trial-{trial.number}",
        gin_files="cartpole_ppo.gin",
        gin_bindings=[f"PPO.gae_lambda = {gae_lambda}", "Evaluation.video = False"],
        learning_rate=trial.suggest_float("learning_rate", 1e-6, 1e-2, log=True),
        total_timesteps=steps,
        eval_freq=steps // SCORES_PER_TRIAL,
        collectors=1,
        callbacks=[Pruning(trial)],
        quiet=True,
    )
    if result.state == "pruned":
        raise optuna.TrialPruned
    return result.fitness


def main() -> None:
    parser = argparse.ArgumentParser(description="Searches PPO's settings on CartPole.")
    parser.add_argument("--trials", type=int, default=20)
    parser.add_argument("--jobs", type=int, default=2, help="Trials that run at once.")
    parser.add_argument("--steps", type=int, default=102_400, help="The budget of one trial.")
    parser.add_argument("--folder", type=Path, default=Path("results/sweep"))
    options = parser.parse_args()

    pruner = optuna.pruners.MedianPruner(n_startup_trials=2)
    study = optuna.create_study(direction="maximize", pruner=pruner)
    study.enqueue_trial({"learning_rate": 1e-3, "gae_lambda": 0.95})  # The preset's own values.
    run_trial = functools.partial(objective, folder=options.folder, steps=options.steps)
    study.optimize(run_trial, options.trials, n_jobs=options.jobs)
    best = study.best_trial
    print(f"The best is trial-{best.number}, which scores {best.value:g} with {best.params}.")


if __name__ == "__main__":
    main()
