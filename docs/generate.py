"""Writes the pages of the reference that come from the source. Run: scripts/docs generate"""

import dataclasses
import inspect
import os
import re
import subprocess
import sys
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import distributed
from distributed import extend
from distributed.binaries.command import COMMANDS
from distributed.binaries.settings import meaning
from distributed.collection.exported import ExportedPolicy, ExportedTeam
from distributed.config.gin.parser import presets
from distributed.config.settings.capabilities import FEATURES
from distributed.config.settings.config import SHARED_SECTIONS
from distributed.config.settings.registry import built_in_settings
from distributed.config.settings.section import Section
from distributed.config.settings.shared import Run
from distributed.config.values import storable
from distributed.envs.atari import Atari
from distributed.envs.mario.options import Mario
from distributed.reporting.comparison.results import Group
from distributed.storage.sweep_directory import Trial

_ROOT = Path(__file__).parents[1]
_NOTICE = (
    "<!-- docs/generate.py writes this page. Edit the source, and run `scripts/docs generate`. -->"
)
_LEAST_SHARED_FLAGS = 4  # A smaller group is shown again, rather than linked to.
_OVERRIDDEN = ("__call__", "_update", "_train")


def settings_page() -> list[str]:
    """Lists every gin binding, the games' options, the presets and what works together."""
    parts = [
        "# Settings",
        "These are the bindings that a [gin file](../guides/configuration.md) takes. Every count "
        "is in environment steps over all collectors. A default of `None` often stands for a value "
        "that is [derived from the task](../guides/algorithms.md#defaults), where *dense networks* "
        "are those of one agent without images or memory. `rollcast settings` prints the same "
        "list as a gin file.",
    ]
    for section in (*SHARED_SECTIONS.values(), *built_in_settings().values()):
        name = section.__name__
        parts += [f"## {name}", _summary(section), _settings_table(section, f"{name}.")]
    for options in (Mario, Atari):
        game = options.__name__.lower()
        parts += [
            f"## {options.__name__}",
            f"`Env.id = 'distributed.envs.{game}:make'` takes these in `Env.kwargs`.",
            _settings_table(options, ""),
        ]
    return [*parts, "## Presets", _presets_table(), "## What works together", *_features()]


def _settings_table(section: type[Section], prefix: str) -> str:
    rows = []
    for field in dataclasses.fields(section):
        default = field.default_factory() if callable(field.default_factory) else field.default
        value = storable(default)
        shown = list(value) if isinstance(value, tuple) else value
        rows.append([f"`{prefix}{field.name}`", f"`{shown!r}`", _prose(meaning(section, field))])
    return _table(["Setting", "Default", "Meaning"], rows)


def _presets_table() -> str:
    rows = []
    for name in presets():
        opening = re.match(r"(#.*\n)+", (_ROOT / "gin" / name).read_text())
        assert opening, f"{name} must open with a comment that says what it is."
        first, *others = (line.lstrip("# ") for line in opening[0].splitlines())
        about = " ".join([first, *(line for line in others if line.startswith("Needs"))])
        rows.append([f"[`{name}`](../../gin/{name})", _prose(about)])
    return _table(["Preset", "What it is"], rows)


def _features() -> list[str]:
    algorithms = built_in_settings().values()
    rows = []
    for feature in FEATURES:
        required = [feature, feature.needs] if feature.needs else [feature]
        takers = ["yes" if all(x.is_taken_by(a) for x in required) else "no" for a in algorithms]
        rows.append([_named(feature), *takers, _named(feature.needs), _named(feature.excludes)])
    header = ["Feature", *(each.__name__ for each in algorithms), "Needs", "Not with"]
    return [
        "A feature that is not listed works with every algorithm and every other feature, unless "
        "its guide says otherwise. Each algorithm still takes only "
        "[its own kinds of action](../guides/algorithms.md). What cannot work is refused before "
        "launch.",
        _table(header, rows),
    ]


def _named(feature: Any) -> str:
    if feature is None:
        return ""
    is_code = " " not in feature.name or "=" in feature.name
    return f"`{feature.name.strip('`')}`" if is_code else str(feature.name)


def commands_page() -> list[str]:
    """Shows each command's --help."""
    parts = [
        "# Commands and flags",
        "Each section is what `rollcast COMMAND --help` prints. A command also runs as "
        "`python -m distributed.binaries.COMMAND`. `--helpfull` adds the flags that it accepts "
        "and does not use, and `--version` gives the release.",
        _table(["Command", "Job"], [[f"[`{x}`](#{x})", job] for x, job in COMMANDS.items()]),
    ]
    first_shown: dict[str, str] = {}
    for name in COMMANDS:
        shown = subprocess.check_output(
            [sys.executable, "-m", f"distributed.binaries.{name}", "--help"],
            env=os.environ | {"COLUMNS": "100"},
            text=True,
            timeout=120,
        )
        summary, *paragraphs, _ = shown.removeprefix(f"rollcast {name}: ").split("\n\n")
        own, shared = [], []
        for paragraph in paragraphs:
            owner = first_shown.setdefault(paragraph, name)
            if paragraph.startswith("Presets"):
                continue
            if owner == name or paragraph.count("\n  --") < _LEAST_SHARED_FLAGS:
                own.append(paragraph)
            else:
                shared.append(f"[{paragraph.partition(':')[0]}](#{owner})")
        parts += [f"## {name}", _prose(summary), "```text\n" + "\n\n".join(own) + "\n```"]
        if shared:
            parts.append(f"It also has these groups of flags: {', '.join(shared)}.")
    return parts


def api_page() -> list[str]:
    """Describes what `import distributed` gives."""
    parts = [
        "# Python API",
        "These are the names that `import distributed` gives. "
        "[Training from Python](../guides/python.md) shows them in use.",
    ]
    for name in sorted(distributed.__all__, key=str.swapcase):  # Functions first.
        parts += _entry(name, getattr(distributed, name))
    for title, returned in (
        ("The loaded policy", ExportedPolicy),
        ("The loaded policies of several sides", ExportedTeam),
        ("A trial of a sweep", Trial),
        ("A group of a comparison", Group),
    ):
        parts += _entry(title, returned, shows_arguments=False)
    return parts


def extend_page() -> list[str]:
    """Describes what `distributed.extend` gives."""
    parts = [
        "# distributed.extend",
        "These are the names for [a network](../guides/networks.md) or "
        "[an algorithm](../guides/adding-an-algorithm.md) of your own. Importing them imports "
        "TensorFlow.",
    ]
    for name in sorted(extend.__all__, key=str.lower):
        parts += _entry(name, getattr(extend, name))
    return parts


def _entry(title: str, thing: Any, *, shows_arguments: bool = True) -> list[str]:
    if not inspect.isclass(thing):
        return [f"## {title}", f"`{_call(title, thing)}`", _docstring(thing)]
    parts = [f"## {title}"]
    ours = [each for each in thing.__mro__ if each.__module__.startswith("distributed.")]
    has_arguments = any({"__init__", "_fields"} & vars(each).keys() for each in ours)
    if shows_arguments and has_arguments and not issubclass(thing, Section | Exception):
        parts.append(f"`{_call(title, thing)}`")
    parts.append(_docstring(thing))
    if bases := [each.__name__ for each in ours[1:] if each.__name__ in extend.__all__]:
        parts.append(f"It derives from {', '.join(f'[`{x}`](#{x.lower()})' for x in bases)}.")
    if (
        issubclass(thing, Section)
        and thing not in built_in_settings().values()
        and thing.field_names()
    ):
        parts.append(_settings_table(thing, ""))
    if members := list(_members(thing)):
        parts.append(_table(["Member", "What it does"], members))
    return parts


def _members(owner: type) -> Iterable[list[str]]:
    """Yields the documented methods and properties that no other entry has."""
    found: dict[str, Any] = {}
    for base in owner.__mro__:
        if base is not owner and (base.__name__ in extend.__all__ or base is Section):
            break
        if base.__module__.startswith("distributed."):
            found |= {name: x for name, x in vars(base).items() if name not in found}
    for name, member in found.items():
        function = getattr(member, "fget", None) or getattr(member, "__func__", member)
        is_public = name in _OVERRIDDEN or not name.startswith("_")
        if is_public and inspect.isfunction(function) and function.__doc__:
            shown = name if isinstance(member, property) else _call(name, function)
            text = _docstring(function).replace("\n- ", "<br>")
            yield [f"`{shown}`", " ".join(text.split())]


def _call(name: str, function: Callable[..., Any]) -> str:
    """Returns how it is called, without annotations."""
    given = inspect.signature(function).parameters.values()
    parameters = [x.replace(annotation=x.empty) for x in given if x.name not in ("self", "cls")]
    public = [each for each in parameters if not each.name.startswith("_")]
    return f"{name}{inspect.Signature(public)}".replace(repr(Run()), "Run()")


def _docstring(thing: Any) -> str:
    """Returns a Google-style docstring as Markdown."""
    text = inspect.cleandoc(thing.__doc__ or "")
    assert text and not text.startswith(f"{thing.__name__}("), f"{thing} needs a docstring."
    text = re.sub(r"\n {8,}", " ", text)
    text = re.sub(r"^ {4}([\w*, ]+): ", r"- `\1`: ", text, flags=re.MULTILINE)
    text = re.sub(r"^ {4}", "", text, flags=re.MULTILINE)
    text = re.sub(r"^(\w+):$", r"**\1**\n", text, flags=re.MULTILINE)
    return _prose(text.replace("**Args**", "**Arguments**"))


def _summary(thing: Any) -> str:
    return _docstring(thing).splitlines()[0]


def _prose(text: str) -> str:
    """Keeps what Markdown would take for HTML or a link as text, and sets flags as code."""
    parts = re.split(r"(`[^`]*`)", text)
    parts[::2] = [re.sub(r"--\w+", r"`\g<0>`", x.replace("<", "&lt;")) for x in parts[::2]]
    return "".join(parts).replace("] [", "] \\[")


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(row)} |" for row in (header, *rows)]
    lines.insert(1, "|---" * len(header) + "|")
    return "\n".join(lines)


def write_pages(folder: Path) -> None:
    makers = {
        "settings": settings_page,
        "commands": commands_page,
        "python-api": api_page,
        "extend": extend_page,
    }
    for name, make in makers.items():
        title, *parts = make()
        (folder / f"{name}.md").write_text("\n\n".join([title, _NOTICE, *parts]) + "\n")


if __name__ == "__main__":
    write_pages(Path(sys.argv[1]))
