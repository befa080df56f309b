"""Reads gin files and bindings into statements, leaving gin's global state alone."""

import codecs
import dataclasses
import tokenize
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from gin import config_parser

from distributed.run.errors import SettingsError, did_you_mean

_PACKAGE = Path(__file__).resolve().parents[1]
# A wheel carries the presets inside the package; a checkout has them beside it.
_PRESET_FOLDERS = (_PACKAGE / "presets", _PACKAGE.parent / "gin")
_LARGEST_FILE = 1_000_000
_MOST_INCLUDES = 1_000


class Binding(NamedTuple):
    """`selector.field = value`; a macro has no field. `origin` says where the user wrote it."""

    selector: str
    field: str
    value: Any
    origin: str


class Import(NamedTuple):
    module: str
    origin: str


Statement = Binding | Import


@dataclasses.dataclass(frozen=True)
class Macro:
    name: str


@dataclasses.dataclass(frozen=True)
class GinReference:
    name: str
    called: bool

    def __repr__(self) -> str:
        return f"@{self.name}{'()' if self.called else ''}"


class _Placeholders(config_parser.ParserDelegate):
    def configurable_reference(self, name: str, evaluate: bool) -> GinReference:
        return GinReference(name, evaluate)

    def macro(self, name: str) -> Macro:
        return Macro(name)


def presets() -> dict[str, Path]:
    """Returns the shipped gin files by name."""
    return {path.name: path for folder in _PRESET_FOLDERS for path in sorted(folder.glob("*.gin"))}


def read_file(name: str) -> list[Statement]:
    """Returns the statements of a gin file or preset, with its includes in their places."""
    return list(_Reader().file(_find(name, Path(), ""), ()))


def read_text(text: str, origin: str) -> list[Statement]:
    """Returns the statements of bindings that were given on the command line."""
    return list(_Reader().text(text.strip(), origin, ()))


class _Reader:
    def __init__(self) -> None:
        self._files_read = 0

    def file(self, path: Path, including: tuple[Path, ...]) -> Iterator[Statement]:
        if path.resolve() in (parent.resolve() for parent in including):
            circle = " -> ".join(str(parent) for parent in (*including, path))
            raise SettingsError(f"Gin files include each other in a circle: {circle}.")
        self._files_read += 1
        if self._files_read > _MOST_INCLUDES or len(including) > 50:
            raise SettingsError(f"{including[0]} includes too many files.")
        yield from self.text(_decoded(path), str(path), (*including, path))

    def text(self, text: str, source: str, including: tuple[Path, ...]) -> Iterator[Statement]:
        for statement in _parsed(text, source):
            origin = f"{source}, line {statement.location.line_num}" if including else source
            if isinstance(statement, config_parser.IncludeStatement):
                beside = including[-1].parent if including else Path()
                yield from self.file(_find(statement.filename, beside, f"{origin}: "), including)
            elif isinstance(statement, config_parser.ImportStatement):
                if statement.is_from or statement.alias:
                    raise SettingsError(f"{origin}: write this as `import {statement.module}`.")
                yield Import(statement.module, origin)
            elif isinstance(statement, config_parser.BindingStatement):
                selector = "/".join(filter(None, [statement.scope, statement.selector]))
                yield Binding(selector, statement.arg_name, statement.value, origin)


def _parsed(text: str, source: str) -> list[Any]:
    try:
        return list(config_parser.ConfigParser("\n".join(_lines(text)) + "\n", _Placeholders()))
    except SyntaxError as error:
        line = _lines(text)[min(error.lineno or 1, len(_lines(text))) - 1].strip()
        raise SettingsError(
            f"{source}, line {error.lineno}: cannot read `{line}`. {error.msg.splitlines()[0]} "
            "A binding looks like Env.id = 'CartPole-v1', with text in straight quotes."
        ) from None
    except (tokenize.TokenError, StopIteration):
        raise SettingsError(f"{source}: a bracket or quote is never closed.") from None
    except (ValueError, TypeError, RecursionError) as error:
        raise SettingsError(f"{source}: cannot read this as gin: {error}") from None


def _lines(text: str) -> list[str]:
    return text.replace("\r\n", "\n").replace("\r", "\n").split("\n")


def _find(name: str, beside: Path, prefix: str) -> Path:
    given = Path(name).expanduser()
    for path in (beside / given, given):
        if path.exists():
            return path
    shipped = presets()
    for preset in (name.removeprefix("gin/"), f"{name}.gin"):
        if preset in shipped:
            return shipped[preset]
    hint = did_you_mean(given.name, shipped) or f" The presets are: {', '.join(shipped)}."
    raise SettingsError(f"{prefix}There is no gin file {name}.{hint}")


def _decoded(path: Path) -> str:
    try:
        with path.open("rb") as file:
            content = file.read(_LARGEST_FILE + 1)
    except OSError as error:
        raise SettingsError(f"Cannot read the gin file {path}: {error.strerror}.") from None
    if len(content) > _LARGEST_FILE:
        raise SettingsError(f"{path} is over {_LARGEST_FILE:,} bytes, too large for a gin file.")
    wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = content.decode("utf-16" if wide else "utf-8-sig")
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise SettingsError(f"{path} is not UTF-8 text. Save it as UTF-8.")
    return text
