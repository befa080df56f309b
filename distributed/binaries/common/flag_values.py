"""Rollcast's flags, kept apart from absl's global ones, where users' modules define theirs."""

import functools
from collections.abc import Iterable

from absl import flags

FLAGS = flags.FlagValues()
DEFINE_bool = functools.partial(flags.DEFINE_bool, flag_values=FLAGS)
DEFINE_enum = functools.partial(flags.DEFINE_enum, flag_values=FLAGS)
DEFINE_float = functools.partial(flags.DEFINE_float, flag_values=FLAGS)
DEFINE_integer = functools.partial(flags.DEFINE_integer, flag_values=FLAGS)
DEFINE_multi_string = functools.partial(flags.DEFINE_multi_string, flag_values=FLAGS)
DEFINE_string = functools.partial(flags.DEFINE_string, flag_values=FLAGS)

_unlisted: set[str] = set()


def leave_out_of_help(names: Iterable[str]) -> None:
    """For flags that do not apply to a command, and that it accepts all the same."""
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
