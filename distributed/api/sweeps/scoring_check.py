"""Refuses a search whose trials would be scored in different ways, and so could not be ranked.

Which of the user's own bindings an environment takes shows only when it is made. That happens in a
process of its own, which runs this module.
"""

import re
from collections.abc import Sequence

from distributed.config.errors import SettingsError
from distributed.config.gin.gin_state import operative_bindings
from distributed.config.settings.agreement import Terms, scoring_terms
from distributed.config.settings.config import Config
from distributed.config.values import gin_text
from distributed.envs.env_checker import examine_env
from distributed.launchers.local.children import ChildFailure, call_in_child, config_in_child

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
    gin = config.to_gin(keep_credentials=True)
    try:
        return dict(call_in_child(_used_bindings, gin, timeout_s=timeout_s))
    except ChildFailure:
        raise SettingsError(
            "The evaluation environment passed one check, and failed the next."
        ) from None


def _used_bindings(gin: str) -> Terms:
    config = config_in_child(gin)
    examine_env(config.evaluation.env(config.env), user_gin=config.user_gin, count=1)
    return operative_bindings()
