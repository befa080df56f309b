"""The help of the flags that stand for a setting, with the default that the setting has."""

import collections

from distributed.config.gin.shorthands import ALGORITHM_SECTION, SHORTHANDS
from distributed.config.settings.config import SHARED_SECTIONS
from distributed.config.settings.registry import built_in_settings
from distributed.config.settings.section import Section

_SECTIONS = {each.__name__: each for each in SHARED_SECTIONS.values()}
_ALGORITHMS = ("ppo", "sac", "dqn")


def shorthand_help(name: str) -> str:
    section, field, _, doc = SHORTHANDS[name]
    if name == "envs_per_collector":
        return f"{doc} {default_by_algorithm('default_envs_per_collector')}"
    if section == ALGORITHM_SECTION:
        return f"{doc} {default_by_algorithm(field)}"
    return with_default(doc, _SECTIONS[section], field) if field else doc


def with_default(doc: str, section: type[Section], field: str) -> str:
    default = _default(section, field)
    return f"{doc} Default: {default}." if default else doc


def default_by_algorithm(attribute: str) -> str:
    users = collections.defaultdict(list)
    for settings in (built_in_settings()[name] for name in _ALGORITHMS):
        if default := _default(settings, attribute):
            users[default].append(settings.__name__)
    if len(users) == 1:
        return f"Default: {next(iter(users))}."
    each = [f"for {' and '.join(names)} {default}" for default, names in users.items()]
    return f"Default: {'; '.join(each)}."


def _default(section: type[Section], attribute: str) -> str:
    """A setting's own text says what None stands for."""
    value, field = getattr(section, attribute, ""), section.__dataclass_fields__.get(attribute)
    if value is None and field:
        return str(field.metadata["doc"]).partition("None: ")[2].removesuffix(".")
    if isinstance(value, bool):
        return "on" if value else ""
    return f"{value:_}" if isinstance(value, int) and value >= 10_000 else str(value)
