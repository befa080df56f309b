"""A short real run of every role, and a check of what it produced."""

from collections.abc import Iterator

from distributed.api.functions import evaluate, train
from distributed.config.errors import RollcastError
from distributed.storage.directory import RunDirectory

_STEPS = 61_440
_LEARNT_RETURN = 100  # Random play scores about 22.
_FILES = (
    "config.gin",
    "run.json",
    "summary.json",
    "monitor.csv",
    "eval_monitor.csv",
    "metrics.csv",
    "curves.png",
    "train_fitness.txt",
    "finished",
    "tensorboard/events.*",
    "checkpoints/step-*/checkpoint.json",
    "policy/policy.onnx",
    "policy/saved_model/saved_model.pb",
    "best_model/policy.onnx",
    "logs/learner.log",
    "logs/evaluator.log",
)


def smoke_test(directory: RunDirectory) -> Iterator[str]:
    """Yields each check that passes, and raises `RollcastError` at the first that does not."""
    try:
        result = train(
            directory.root,
            "cartpole_ppo.gin",
            "Evaluation.video = False",
            total_timesteps=_STEPS,
            eval_freq=_STEPS // 3,
        )
        replayed = evaluate(directory.root, which="final").fitness
    except RollcastError as error:
        raise RollcastError(f"The smoke test failed. {error}") from error
    steps = result.summary["steps"]
    missing = [name for name in _FILES if not any(directory.root.glob(name))]
    checks = {
        f"every file is written; missing: {', '.join(missing) or 'none'}": not missing,
        f"{steps['trained']:,} steps of {_STEPS:,} are trained on": steps["trained"] >= _STEPS,
        f"the step counts balance: {steps}": 2 * steps["received"] == sum(steps.values()),
        f"the policy scores {result.fitness:g}, and needs {_LEARNT_RETURN}": (
            result.fitness >= _LEARNT_RETURN
        ),
        f"its export scores the same: {replayed:g}": replayed == result.fitness,
    }
    for claim, holds in checks.items():
        if not holds:
            raise RollcastError(f"The smoke test failed. This does not hold: {claim}.")
        yield claim
