"""Reads a command's flags, answers --help and --version, and explains what it refuses.

The help is the binary's docstring and its flags. If the docstring names a preset, all are listed.
"""

import collections
import inspect
import re
import shutil
import sys
import textwrap
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, TypeAlias

from absl import flags

from distributed.binaries.common import flag_values
from distributed.config.errors import SettingsError
from distributed.config.gin.parser import presets
from distributed.config.gin.shorthands import suggestion_for
from distributed.process.installation import version_text

_HELP = ("help", "helpshort", "helpfull", "h", "?")
_Flag: TypeAlias = flags.Flag[Any]
_OWN = "Flags"
_GROUPS = {
    "What to run": "gin_files gin_bindings algorithm total_timesteps seed deterministic",
    "The run directory": "root_dir run_id resume force init_from save_freq",
    "Environment": "env env_kwargs max_episode_steps env_python env_executable env_args",
    "Learning": "learning_rate gamma n_steps batch_size n_epochs policy_kwargs self_play",
    "Evaluation": "eval_freq eval_episodes opponent",
    "Size and devices": "n_envs collectors envs_per_collector use_gpu tpu replay_shards "
    "weights_relays",
    "Tracking": "mlflow_uri wandb_project artifact_folder metrics_port metrics_listen",
    "Servers and faults": "replay_buffer_server_address variable_container_server_address "
    "weights_address tls_dir server_timeout peer_timeout max_restarts when_done",
    "On a cluster": "training_location image collector_image tls service_account accelerator_type "
    "accelerator_count tpu_topology",
}
# A flag whose help begins with one of these and a colon is listed under it.
_PLATFORMS = ("Kubernetes and Slurm", "Kubernetes", "Slurm", "Vertex AI")
_GROUP_OF = {name: group for group, names in _GROUPS.items() for name in names.split()}
_PLACE = {name: place for place, name in enumerate(_GROUP_OF)}
_FEW_FLAGS = 8
_HELP_COLUMN, _NARROWEST, _WIDEST = 26, 60, 100


def parse_command_line(argv: list[str]) -> list[str]:
    """Returns the words that are no flags, or exits once it has printed what was asked for."""
    accepted = list(flag_values.FLAGS)
    listed = flag_values.listed()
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


def command_name() -> str:
    """Names the binary that this process runs."""
    return Path(sys.modules["__main__"].__file__ or "").stem


def _help(names: list[str]) -> str:
    docstring = sys.modules["__main__"].__doc__ or ""
    return help_text(command_name(), docstring, (flag_values.FLAGS[name] for name in names))


def _algorithm_in(argv: list[str]) -> str | None:
    """Finds --algorithm itself, as absl stops at the first unknown flag."""
    given = [word.partition("=")[2] for word in argv if word.startswith("--algorithm=")]
    return given[-1] if given else None


def help_text(command: str, docstring: str, listed: Iterable[_Flag]) -> str:
    width = min(max(shutil.get_terminal_size((_WIDEST, 0)).columns, _NARROWEST), _WIDEST)
    about = inspect.cleandoc(docstring)
    parts = [f"rollcast {command}: {about}"]
    if any(name in about for name in presets()):
        names = ", ".join(name.removesuffix(".gin") for name in presets())
        parts.append(f"Presets, for --gin_files:\n{_wrapped(names, '  ', '  ', width)}")
    for group, members in _grouped(list(listed)):
        parts.append("\n".join([f"{group}:", *(_entry(flag, group, width) for flag in members)]))
    parts.append("--helpfull lists every flag that is accepted, and --version gives the release.")
    return "\n\n".join(parts)


def _grouped(listed: list[_Flag]) -> Iterator[tuple[str, list[_Flag]]]:
    groups = collections.defaultdict(list)
    for flag in sorted(listed, key=lambda flag: _PLACE.get(flag.name, -1)):
        platform = _own_text(flag).partition(":")[0]
        group = _GROUP_OF.get(flag.name, platform if platform in _PLATFORMS else _OWN)
        groups[group if len(listed) > _FEW_FLAGS else _OWN].append(flag)
    return ((name, groups[name]) for name in (_OWN, *_GROUPS, *_PLATFORMS) if name in groups)


def _entry(flag: _Flag, group: str, width: int) -> str:
    text = _own_text(flag)
    if isinstance(flag.parser, flags.EnumParser):
        text = f"{text} One of: {', '.join(flag.parser.enum_values)}."
    if text.startswith(f"{group}: "):
        text = text.removeprefix(f"{group}: ")
        text = text[:1].upper() + text[1:]
    if isinstance(flag, flags.MultiFlag):
        text += " It may be repeated."
    if flag.default is not False and flag.default not in (None, []):
        is_float = isinstance(flag.default, float)
        text += f" Default: {flag.default:{'g' if is_float else ''}}."
    name = f"  --{'[no]' * (flag.boolean and flag.default is not False)}{flag.name}"
    indent = " " * _HELP_COLUMN
    if len(name) + 2 > _HELP_COLUMN:
        return f"{name}\n{_wrapped(text, indent, indent, width)}"
    return _wrapped(text, name.ljust(_HELP_COLUMN), indent, width)


def _own_text(flag: _Flag) -> str:
    """Returns a flag's help without the choices and the note on repeating that absl adds."""
    return re.sub(r"^<\S+>: |;\n +repeat this option.*", "", flag.help)


def _wrapped(text: str, first: str, indent: str, width: int) -> str:
    # A flag at the start of a line would look like an entry, so it stays with the word before it.
    lines = textwrap.fill(
        text.replace(" --", "\N{NO-BREAK SPACE}--"),
        width,
        initial_indent=first,
        subsequent_indent=indent,
        break_long_words=False,
        break_on_hyphens=False,
    )
    return lines.replace("\N{NO-BREAK SPACE}", " ")
