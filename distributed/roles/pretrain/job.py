"""Clones demonstrations into a policy, and writes it as a run directory."""

import math
import time
from collections.abc import Callable, Mapping
from typing import Any

import tensorflow as tf

from distributed.algorithms.agent import Agent
from distributed.algorithms.builder import builder_class
from distributed.algorithms.cloning.trainer import Cloner, freeze_statistics, require_cloneable
from distributed.algorithms.devices.strategy import make_strategy, use_threads
from distributed.algorithms.team import Team
from distributed.config import formats
from distributed.config.errors import Interrupted
from distributed.config.settings.config import WARNING
from distributed.config.settings.options import Devices
from distributed.config.settings.shared import POLICY
from distributed.coordination.messages import Snapshot
from distributed.experience.demonstrations.store import Demonstrations, steps_in
from distributed.policy.actor import Actor
from distributed.policy.export.exporter import Exporter
from distributed.process.deadlines import Watchdog
from distributed.reporting.records.counters import Counters
from distributed.roles.evaluator.scorer import Scorer
from distributed.roles.learner.checks.launch import CheckedRun
from distributed.roles.learner.claim import claim_directory, describe_run
from distributed.roles.learner.start import restore_weights, threads_per_operation
from distributed.storage.atomic_files import write_atomically, write_json
from distributed.storage.atomic_folders import remove_path
from distributed.storage.checkpoints import save_checkpoint
from distributed.storage.directory import CLONED_FROM, RunDirectory

_REPORTS = 10
_MOST_SILENT_S = 30.0


def pretrain(
    checked_run: CheckedRun,
    data: Demonstrations,
    source: str,
    use_gpu: bool,
    say: Callable[[str], None],
) -> dict[str, Any]:
    """Writes nothing until the clone is trained. Returns the content of pretrain.json."""
    config = checked_run.config
    warnings = [note.removeprefix(WARNING) for note in config.notes if note.startswith(WARNING)]
    warnings += data.warnings
    for warning in warnings:
        say(WARNING + warning)
    builder = builder_class(config)(config, checked_run.spec)
    use_threads(threads_per_operation(builder))
    make_strategy(Devices(use_gpu=use_gpu))  # Outside its scope, the first GPU does the work.
    tf.keras.utils.set_random_seed(config.run.seed)
    if config.run.deterministic:
        tf.config.experimental.enable_op_determinism()
    actor = builder.make_actor()
    require_cloneable(actor, config.run.algorithm)
    agent = builder.make_agent(actor)
    restore_weights(Team({POLICY: agent}), checked_run)
    actor.end_warm_up()  # The replay is to be filled by the clone.

    exporter = Exporter(builder.make_actor(), builder.config)
    directory = checked_run.directory
    replaces = checked_run.start.force and directory.holds_a_run()
    written = directory.draft() if replaces else directory
    with Scorer(config, exporter, written, Watchdog("pretrain"), lambda: None, 0) as scorer:
        scorer.rehearse(actor.flat_weights().numpy(), actor)
        report = _clone(actor, data, checked_run, say) | {"warnings": warnings}
        description = describe_run(checked_run) | {CLONED_FROM: source}
        claim_directory(checked_run, description)
        try:
            report = _save_and_score(
                agent, scorer, written, report, scores=not config.env.spaces_only
            )
        except BaseException as error:
            if replaces:
                remove_path(written.root)
            elif not isinstance(error, Interrupted | KeyboardInterrupt):
                written.mark("failed", str(error))
            raise
    if replaces:
        directory.promote_draft()
    return report


def _save_and_score(
    agent: Agent, scorer: Scorer, directory: RunDirectory, report: dict[str, Any], *, scores: bool
) -> dict[str, Any]:
    """Writes the clone as a finished run, and returns the report with its score."""
    actor = agent.actor
    state = {"counters": Counters().to_json(0)}
    save_checkpoint(directory.checkpoints, 0, agent.save, state)
    weights = actor.flat_weights().numpy()
    seen = scorer.observe(weights)
    facts = {"env_steps": 0, **scorer.way_of_acting(weights)}
    scorer.exporter.export(directory.policy, weights, facts, seen, actor)
    write_json(directory.pretrain_report, formats.PRETRAIN_REPORT.stamped(report))
    score = scorer.score(Snapshot("", 0, 0, True, weights)).value if scores else None
    fitness = -report["held_out" if "loss" in report["held_out"] else "train"]["loss"]
    fitness = fitness if score is None else score
    report = formats.PRETRAIN_REPORT.stamped(report | {"eval_return": score, "fitness": fitness})
    write_json(directory.pretrain_report, report)
    write_atomically(directory.fitness, f"{fitness!r}\n")
    directory.mark("finished")
    return report


def _clone(
    actor: Actor, data: Demonstrations, checked_run: CheckedRun, say: Callable[[str], None]
) -> dict[str, Any]:
    cloner = Cloner(actor, data, checked_run.config)
    steps = {"train": steps_in(cloner.training), "held_out": steps_in(cloner.held_out)}
    say(
        f"Cloning {steps['train']:,} steps for {cloner.epochs:,} epochs, "
        f"with {steps['held_out']:,} more held out."
    )
    if not checked_run.origin:  # Trained weights need the statistics that they have.
        cloner.fit_statistics()
    if checked_run.config.pretrain.freeze_normalization:
        freeze_statistics(actor)
    history: list[dict[str, Any]] = []
    every = math.ceil(cloner.epochs / _REPORTS)
    said_at = time.monotonic()
    for epoch in range(1, cloner.epochs + 1):
        train = cloner.train_epoch()
        is_due = epoch % every == 0 or time.monotonic() > said_at + _MOST_SILENT_S
        if is_due or epoch == cloner.epochs:
            held_out = cloner.score()
            said_at = time.monotonic()
            history.append({"epoch": epoch, "train": train, "held_out": held_out})
            say(f"Epoch {epoch:,}: {_described(train)}; held out: {_described(held_out)}.")
    last = {name: {"steps": count, **history[-1][name]} for name, count in steps.items()}
    return {"epochs": cloner.epochs, **last, "history": history}


def _described(means: Mapping[str, float]) -> str:
    forms = {"loss": "loss {:.4g}", "accuracy": "accuracy {:.2%}", "rms_error": "RMS error {:.3g}"}
    return ", ".join(forms[name].format(value) for name, value in means.items()) or "nothing"
