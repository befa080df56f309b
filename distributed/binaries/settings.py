"""Lists every gin binding with its default and meaning, as a gin file.

Examples:
  rollcast settings | grep -B2 learning_rate
  rollcast settings --algorithm=sac > mine.gin
"""

import dataclasses
import inspect
import re
import textwrap
from collections.abc import Mapping
from typing import Any

from distributed.binaries.common import flag_values
from distributed.binaries.common.entry_point import run_binary
from distributed.config.gin.parser import presets
from distributed.config.gin.shorthands import ALGORITHM_SECTION, SHORTHANDS
from distributed.config.settings.config import SHARED_SECTIONS
from distributed.config.settings.registry import built_in_settings, settings_class_of
from distributed.config.settings.section import Section
from distributed.config.settings.shared import Run
from distributed.config.values import Reference, storable

_ALGORITHM = flag_values.DEFINE_string(
    "algorithm", None, "Print the defaults of a run with this algorithm."
)


def main() -> None:
    print(_listing(_ALGORITHM.value))


def _listing(algorithm: str | None) -> str:
    """Returns a gin file of the defaults; with no algorithm, PPO's, and the rest as comments."""
    running = settings_class_of(algorithm or Run.algorithm)
    parts = [
        _listed(section, {"algorithm": algorithm} if algorithm and section is Run else {})
        for section in (*SHARED_SECTIONS.values(), running)
    ]
    for name, other in built_in_settings().items():
        if not algorithm and other is not running:
            parts += [
                f"# A run takes one algorithm's section, so {other.__name__}'s is commented out.\n"
                f"# `rollcast settings --algorithm={name}` prints a file that uses it.\n",
                re.sub(r"^(?=\w)", "# ", _listed(other, {}), flags=re.MULTILINE),
            ]
    return "\n".join([*parts, f"# Presets: {', '.join(presets())}"])


def _listed(section: type[Section], values: Mapping[str, Any]) -> str:
    name = section.__name__
    defaults = section(**values)
    lines = [f"# ---- {name}: {(inspect.getdoc(section) or '').splitlines()[0]}", ""]
    for field in dataclasses.fields(section):
        value = storable(getattr(defaults, field.name))
        lines += textwrap.wrap(
            meaning(section, field), 100, initial_indent="# ", subsequent_indent="# "
        )
        lines.append(f"{name}.{field.name} = {list(value) if type(value) is tuple else value!r}")
    return "\n".join(lines) + "\n"


def meaning(section: type[Section], field: dataclasses.Field[Any]) -> str:
    """Returns a setting's doc, with the names that it takes, its flag and whether it is live."""
    sentences = [field.metadata.get("doc", "")]
    if allowed := section.allowed(field.name):
        takes_others = section.holds(field.name, bool) or section.holds(field.name, Reference)
        sentences.append(f"{'Names' if takes_others else 'One of'}: {', '.join(allowed)}.")
    own = section.__name__ if section in SHARED_SECTIONS.values() else ALGORITHM_SECTION
    for flag, shorthand in SHORTHANDS.items():
        if (shorthand.section, shorthand.field) == (own, field.name):
            sentences.append(f"Flag: --{flag}.")
    if field.name in section.live_fields():
        sentences.append("`rollcast set` can change it.")
    return " ".join(sentences)


if __name__ == "__main__":
    run_binary(main)
