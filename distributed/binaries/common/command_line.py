"""Reads a command's flags, answers --help and --version, and explains what it refuses."""

import sys
from pathlib import Path

from absl import flags

from distributed.binaries.common import flag_values
from distributed.binaries.common.help_text import help_text
from distributed.config.errors import SettingsError
from distributed.config.gin.suggestions import suggestion_for
from distributed.process.platform_check import version_text

_HELP = ("help", "helpshort", "helpfull", "h", "?")


def parse_command_line(argv: list[str]) -> list[str]:
    """Returns the words that are no flags, or exits once it has printed what was asked for."""
    accepted, listed = list(flag_values.FLAGS), flag_values.listed()
    for name in filter(flags.FLAGS.__contains__, _HELP):
        delattr(flags.FLAGS, name)  # absl's own would print its list while they are parsed.
    asked = {name: flag_values.DEFINE_bool(name, False, "Show this help.") for name in _HELP}
    version = flag_values.DEFINE_bool("version", False, "Show the release.")
    try:
        words = flag_values.parse(argv)[1:]
    except flags.UnrecognizedFlagError as error:
        known = [*listed, "help", "version"]
        hint = suggestion_for(error.flagname, known, _algorithm_in(argv), "--")
        raise SettingsError(
            f"There is no flag --{error.flagname}.{hint}\n--help lists the flags."
        ) from None
    except flags.Error as error:
        raise SettingsError(f"{error}\n--help lists the flags.") from None
    if any(flag.value for flag in asked.values()):
        print(_help(accepted if asked["helpfull"].value else listed))
        if asked["helpfull"].value:
            print(f"\nThe flags of absl:{flags.FLAGS.get_help(include_special_flags=True)}")
        sys.exit(0)
    if version.value:
        print(version_text())
        sys.exit(0)
    return words


def _help(names: list[str]) -> str:
    binary = sys.modules["__main__"]
    command = Path(binary.__file__ or "").stem
    return help_text(command, binary.__doc__ or "", (flag_values.FLAGS[name] for name in names))


def _algorithm_in(argv: list[str]) -> str | None:
    """absl stops at the first unknown flag, so it may not have come to this one."""
    given = [word.partition("=")[2] for word in argv if word.startswith("--algorithm=")]
    return given[-1] if given else None
