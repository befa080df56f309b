"""Rollcast's flags, kept apart from absl's global ones, where users' modules define theirs."""

import dataclasses
import functools
from collections.abc import Iterable
from typing import Any

from absl import flags

from distributed.config.settings.section import Section

FLAGS = flags.FlagValues()
DEFINE_bool = functools.partial(flags.DEFINE_bool, flag_values=FLAGS)
DEFINE_enum = functools.partial(flags.DEFINE_enum, flag_values=FLAGS)
DEFINE_float = functools.partial(flags.DEFINE_float, flag_values=FLAGS)
DEFINE_integer = functools.partial(flags.DEFINE_integer, flag_values=FLAGS)
DEFINE_multi_string = functools.partial(flags.DEFINE_multi_string, flag_values=FLAGS)
DEFINE_string = functools.partial(flags.DEFINE_string, flag_values=FLAGS)

_unlisted: set[str] = set()


def leave_out_of_help(names: Iterable[str]) -> None:
    """Hides flags that do not apply to a command, and that it accepts all the same."""
    _unlisted.update(names)


def listed() -> list[str]:
    return [name for name in FLAGS if name not in _unlisted]


def parse(argv: list[str]) -> list[str]:
    """Parses ours together with absl's own, such as --verbosity. Returns the other arguments."""
    flags.FLAGS.append_flag_values(FLAGS)
    try:
        return flags.FLAGS(argv)
    finally:
        flags.FLAGS.remove_flag_values(FLAGS)
        FLAGS.mark_as_parsed()


class SectionFlags:
    """Defines a flag for each field that has a doc, in a settings class but not in its `base`."""

    def __init__(self, section: type[Section], base: type[Section] = Section) -> None:
        self._section = section
        self._flags = {
            field.name: _define(section, field)
            for field in dataclasses.fields(section)
            if field.metadata.get("doc") and field.name not in base.field_names()
        }

    def values(self) -> dict[str, Any]:
        """Returns the flags by name. An empty one, as from an unset variable, is left out."""
        return {name: x.value for name, x in self._flags.items() if x.value not in (None, "")}

    def made(self, **others: Any) -> Any:
        """Returns the settings, with `others` for the fields that have no flag here."""
        return self._section(**others | self.values())


def _define(section: type[Section], field: dataclasses.Field[Any]) -> flags.FlagHolder[Any]:
    name = field.name
    doc = field.metadata["doc"]
    default: Any = None if field.default == "" else field.default
    bounds = field.metadata["least"], field.metadata["most"]
    if section.holds(name, bool):  # TF-Agents defines --use_gpu and --tpu too, when it is imported.
        return DEFINE_bool(name, default, doc, allow_override=True)
    if choices := section.allowed(name):
        return DEFINE_enum(name, default, choices, doc)
    if section.holds(name, str):
        return DEFINE_string(name, default, doc, allow_override=True)
    define = DEFINE_integer if section.holds(name, int) else DEFINE_float
    return define(name, default, doc, *bounds)
