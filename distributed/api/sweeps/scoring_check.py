"""Refuses a search whose trials would be scored in different ways, and so could not be ranked.

Which of the user's own bindings an environment takes shows only when it is made. That happens in a
process of its own, which runs this module.
"""

import json
import re
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from distributed.config.errors import SettingsError
from distributed.config.gin.gin_state import apply_user_gin, operative_bindings
from distributed.config.gin.loading import Sources, load_config
from distributed.config.settings.agreement import Terms, scoring_terms
from distributed.config.settings.config import Config
from distributed.config.user_code import take_over_process
from distributed.config.values import gin_text
from distributed.envs.env_checker import examine_env
from distributed.envs.rendering import install_gl_selection
from distributed.launchers.local.memory_files import MemoryFile, run_module
from distributed.process.shutdown import exit_with

_SLACK_S = 60.0
_NO_PART_OF_A_SCORE = re.compile(r"Evaluation\.(freq|video.*|stop_at_return|patience)")
_OF_THE_ENV = (
    "Evaluation.env_id",
    "Evaluation.env_kwargs",
    "Evaluation.wrappers",
    "Evaluation.max_episode_steps",
)


def scoring_difference(configs: Sequence[Config], *, has_own_code: bool) -> str | None:
    """Says how these trials would be scored differently, and what to do; None if they would not.

    Args:
        configs: One for each searched value.
        has_own_code: The user has code outside the environment that may take gin bindings.
    """
    if name := _first_difference([_terms(config) for config in configs]):
        if name in _OF_THE_ENV:
            return (
                "the trials would be scored in different environments. Set "
                f"{name} to the one value that all are to be scored with."
            )
        return f"the trials would be scored with different values of {name}. Do not search over it."
    distinct = list({config.user_gin: config for config in configs}.values())
    if len(distinct) == 1:
        return None
    name = _first_difference([_bindings_used_in_scoring(config) for config in distinct])
    # A few steps need not call all of an environment's code.
    is_trained_in = distinct[0].evaluation.env(distinct[0].env) == distinct[0].env
    if not name and (has_own_code or not is_trained_in):
        return None
    return (
        f"{name or 'your own binding'} may change the environment that the trials are scored in. "
        "Name one that it does not change: leave the wrapper out of Evaluation.wrappers, or fix "
        "the value there or in Evaluation.env_kwargs."
    )


def _terms(config: Config) -> Terms:
    bindings = config.bindings()
    others = {
        name: gin_text(value)
        for name, value in bindings.items()
        if name.startswith("Evaluation.") and not _NO_PART_OF_A_SCORE.fullmatch(name)
    }
    return others | scoring_terms(bindings)


def _first_difference(terms: Sequence[Terms]) -> str | None:
    names = dict.fromkeys(name for each in terms for name in each)
    return next((name for name in names if len({each.get(name) for each in terms}) > 1), None)


def _bindings_used_in_scoring(config: Config) -> Terms:
    timeout_s = config.env.start_timeout_s + config.env.step_timeout_s + _SLACK_S
    with (
        MemoryFile(config.to_gin(keep_credentials=True)) as question,
        MemoryFile() as answer,
        tempfile.TemporaryFile() as log,
    ):
        run_module(__name__, [question.path, answer.path], [question, answer], log, timeout_s)
        text = answer.read()
    if not text:
        raise SettingsError("The evaluation environment passed one check, and failed the next.")
    return dict(json.loads(text))


def _answer(question: str, answer: Path) -> None:
    take_over_process()
    install_gl_selection()
    config = load_config(Sources([question]))
    apply_user_gin(config.user_gin)
    examine_env(config.evaluation.env(config.env), user_gin=config.user_gin, count=1)
    answer.write_text(json.dumps(operative_bindings()))
    exit_with(None, at_once=True)


if __name__ == "__main__":
    _answer(sys.argv[1], Path(sys.argv[2]))
