"""Compares a resume with what its run has stored, so that no change is lost or ignored."""

import re
from pathlib import Path
from typing import Any

from distributed.algorithms.replay.saved_replay import missing_files, saved_files
from distributed.algorithms.replay.settings import ReplaySettings
from distributed.config.errors import SettingsError, option
from distributed.config.settings.agreement import bindings_of_env, item_terms
from distributed.config.settings.config import WARNING, Config
from distributed.roles.learner.budgets import Budgets
from distributed.storage.checkpoints import Checkpoint

Changes = dict[str, tuple[str, str]]
"""By gin name, a setting's stored value and its new one, as text."""

BUDGETS = "budgets"
"""A key of run.json."""
# These change neither what a finished run has learnt nor its scores.
_WITHOUT_EFFECT = re.compile(
    r"(Tracking|Hooks|Pretrain)\..*|\w+\.save_replay|Collection\.collectors|Evaluation\.freq"
    r"|Run\.(save_freq|save_interval_s|keep_checkpoints|log_freq|learner_threads)"
    r"|Env\.(\w+_timeout_s|max_restarts|workers|python)"
)
_OF_SCORING = re.compile(r"Evaluation\.(?!freq|patience|stop_at_return).*|SelfPlay\.opponent")
_UNBOUND = "unbound"


def changed_settings(stored: Config, config: Config) -> Changes:
    """Returns what `config` would change in config.gin."""
    before = _written(stored)
    return {
        name: (before.get(name, _UNBOUND), value)
        for name, value in _written(config).items()
        if before.get(name) != value
    }


def described_changes(changes: Changes) -> str:
    return "; ".join(
        f"{name} from {old:.200} to {new:.200}" for name, (old, new) in changes.items()
    )


def changes_scoring(changes: Changes) -> bool:
    return any(map(_OF_SCORING.fullmatch, changes))


def require_steps_for(changes: Changes, env_steps: int, *, is_finished: bool) -> None:
    """Refuses changes to the training of a run whose budget is spent, as they would do nothing.

    A run that has not finished may lower its budget, to be exported and scored as it stands.
    """
    unused = {
        name: change
        for name, change in changes.items()
        if not (_WITHOUT_EFFECT.fullmatch(name) or _OF_SCORING.fullmatch(name))
    }
    if not is_finished:
        unused.pop("Run.total_timesteps", None)
    if unused:
        raise SettingsError(
            f"Cannot resume, because the run has spent its budget at {env_steps:,} steps, and "
            f"nothing would be trained with the change of {described_changes(unused)}. For a new "
            f"run, give another {option('root_dir')} or {option('run_id')} (RUN_ID with Compose). "
            f"To go on with this one, give a larger {option('total_timesteps')}."
        )


def stored_budgets(described: dict[str, Any], stored: Config) -> Budgets:
    """Returns the budgets in run.json. Earlier releases kept only the last, in config.gin."""
    if BUDGETS not in described:
        return Budgets.of(stored.run.total_timesteps)
    return Budgets(tuple((start, total) for start, total in described[BUDGETS]))


def with_checked_replay(
    config: Config, changes: Changes, checkpoint: Checkpoint, folder: Path
) -> Config:
    """Refuses changes that the saved replay does not fit, and warns if part of it is gone."""
    settings = config.algorithm
    if not (isinstance(settings, ReplaySettings) and settings.save_replay):
        return config
    saved = checkpoint.state.get("dataset", {})
    needed = saved_files(saved)
    missing = missing_files(saved, folder)
    names = set(item_terms(config))
    bindings = config.bindings()
    names |= bindings_of_env(changes, bindings["Env.id"], bindings["Env.wrappers"]).keys()
    unfit = {name: change for name, change in changes.items() if name in names}
    if unfit and missing != needed:
        raise SettingsError(
            f"Cannot resume, because the saved replay does not fit the change of "
            f"{described_changes(unfit)}. To go on with an empty replay, move {folder} away."
        )
    if not missing:
        return config
    return config.noting(
        f"{WARNING}{len(missing)} of the saved replay's {len(needed)} file(s) are no longer in "
        f"{folder}. The run goes on with the rest."
    )


def _written(config: Config) -> dict[str, str]:
    statements = (line.partition(" = ") for line in config.to_gin().splitlines())
    return {name: value for name, is_binding, value in statements if is_binding}
