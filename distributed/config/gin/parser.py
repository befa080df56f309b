"""Reads gin files and bindings into statements, leaving gin's global state alone."""

import codecs
import glob
import os
import re
import tokenize
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from gin import config_parser

from distributed.config import formats
from distributed.config.credentials import mark_dropped_credentials
from distributed.config.errors import SettingsError, did_you_mean
from distributed.config.gin.gin_state import DYNAMIC_REGISTRATION
from distributed.config.gin_secrets import Placeholders
from distributed.config.settings.config import GIN_HEADING, GIN_VERSION_LINE, SHARED_SECTIONS
from distributed.config.settings.suggestions import advice_for_value
from distributed.config.values import GinExpression, from_gin, mapped

_PACKAGE = Path(__file__).resolve().parents[2]
# A wheel carries the presets inside the package; a checkout has them beside it.
_PRESET_FOLDERS = (_PACKAGE / "presets", _PACKAGE.parent / "gin")
_LARGEST_FILE = 1_000_000
_MOST_INCLUDES = 1_000


class Binding(NamedTuple):
    """A statement `selector.field = value`, and where it was written. A macro has no field."""

    selector: str
    field: str
    value: Any
    origin: str


class Import(NamedTuple):
    """An import statement. `alias` is the name that `from` or `as` gives the module."""

    module: str
    origin: str
    alias: str = ""

    def __str__(self) -> str:
        if self.module == DYNAMIC_REGISTRATION:
            return "from __gin__ import dynamic_registration"
        return f"import {self.module}" + (self.alias and f" as {self.alias}")


Statement = Binding | Import


def presets() -> dict[str, Path]:
    """Returns the shipped gin files by name."""
    folder = next(filter(Path.is_dir, _PRESET_FOLDERS), _PRESET_FOLDERS[0])
    return {path.name: path for path in sorted(folder.glob("*.gin"))}


def read_file(name: str, *, is_stored: bool = False) -> list[Statement]:
    """Returns the statements of a gin file or preset, with its includes in their places.

    A run's config.gin is known by its heading or, should that be gone, by `is_stored`.
    """
    return list(_Reader(is_stored).file(_find(name, Path(), ""), ()))


def read_text(text: str, origin: str) -> list[Statement]:
    """Returns the statements of bindings that were given on the command line."""
    return list(_Reader().text(text.strip(), origin, ()))


class _Reader:
    def __init__(self, is_stored: bool = False) -> None:
        self._is_stored = is_stored
        self._files_read = 0

    def file(self, path: Path, including: tuple[Path, ...]) -> Iterator[Statement]:
        if path.resolve() in (parent.resolve() for parent in including):
            circle = " -> ".join(str(parent) for parent in (*including, path))
            raise SettingsError(f"Gin files include each other in a circle: {circle}.")
        self._files_read += 1
        if self._files_read > _MOST_INCLUDES or len(including) > 50:
            raise SettingsError(f"{including[0]} includes too many files.")
        text = _decoded(path)
        statements = self.text(text, str(path), (*including, path))
        if text.startswith(GIN_HEADING) or (self._is_stored and not including):
            statements = _upgraded(statements, text, path)
        yield from statements

    def text(self, text: str, source: str, including: tuple[Path, ...]) -> Iterator[Statement]:
        aliases: dict[str, str] | None = None  # Names mean modules only with dynamic registration.
        for statement in _parsed(text, source):
            origin = f"{source}, line {statement.location.line_num}" if including else source
            if isinstance(statement, config_parser.IncludeStatement):
                beside = including[-1].parent if including else Path()
                yield from self.file(_find(statement.filename, beside, f"{origin}: "), including)
            elif isinstance(statement, config_parser.ImportStatement):
                alias = statement.bound_name() if statement.is_from or statement.alias else ""
                if statement.module == DYNAMIC_REGISTRATION:
                    aliases = {}
                elif alias and aliases is not None:
                    aliases[alias] = statement.module
                yield Import(statement.module, origin, alias)
            elif isinstance(statement, config_parser.BindingStatement):
                selector = "/".join(filter(None, [statement.scope, statement.selector]))
                value = _without_aliases(from_gin(statement.value), aliases or {})
                if statement.arg_name:
                    selector = _full_name(selector, aliases or {})
                yield Binding(selector, statement.arg_name, value, origin)


def _without_aliases(value: Any, aliases: Mapping[str, str]) -> Any:
    def replace(leaf: Any) -> Any:
        if not isinstance(leaf, GinExpression) or leaf.is_macro:
            return leaf
        return GinExpression("@" + _full_name(leaf.text[1:], aliases))

    return mapped(value, replace) if aliases else value


def _full_name(scoped_name: str, aliases: Mapping[str, str]) -> str:
    scopes, slash, selector = scoped_name.rpartition("/")
    first, dot, rest = selector.partition(".")
    return f"{scopes}{slash}{aliases.get(first, first) if dot else first}{dot}{rest}"


def _upgraded(statements: Iterable[Statement], text: str, path: Path) -> Iterator[Statement]:
    """Reads a config.gin so that it means what it did in the release that wrote it."""
    stamp = re.search(rf"^{GIN_VERSION_LINE}(\d+)", text, re.MULTILINE)
    version = formats.CONFIG.version_of({formats.VERSION_KEY: int(stamp[1]) if stamp else 1}, path)
    shared = {each.__name__ for each in SHARED_SECTIONS.values()}
    for later in range(version + 1, formats.CONFIG.version + 1):
        for name, value in formats.ADDED_SETTINGS.get(later, {}).items():
            section, field = name.split(".")
            # Of the algorithms' sections, a config.gin has only its own.
            if section in shared or re.search(rf"^{section}\b", text, re.MULTILINE):
                yield Binding(section, field, value, f"{path}, which is older than {name}")
    for each in statements:
        if version == 1 and isinstance(each, Binding) and each.selector != "Tracking":
            each = each._replace(value=mapped(each.value, _with_dropped_credentials_marked))
        yield each


def _with_dropped_credentials_marked(value: Any) -> Any:
    return mark_dropped_credentials(value) if isinstance(value, str) else value


def _parsed(text: str, source: str) -> list[Any]:
    lines = re.split(r"\r\n|\r|\n", text)
    statements = []
    started = 1
    try:
        parser = config_parser.ConfigParser("\n".join(lines) + "\n", Placeholders())
        while statement := parser.parse_statement():
            statements.append(statement)
            started = parser.current_token.start[0]
    except SyntaxError as error:
        number = min(error.lineno or 1, len(lines))
        line = lines[number - 1]
        raise SettingsError(
            f"{source}, line {number}: cannot read `{line.strip():.200}`. {_advice(line, error)}"
        ) from None
    except (tokenize.TokenError, StopIteration):
        raise SettingsError(
            f"{source}, from line {started} on: a bracket or quote is left unmatched."
        ) from None
    except (ValueError, TypeError, RecursionError) as error:
        raise SettingsError(f"{source}, from line {started} on: this is no gin: {error}") from None
    return statements


def _advice(line: str, error: SyntaxError) -> str:
    code = re.sub(r"'[^']*'|\"[^\"]*\"|#.*", "''", line)
    if odd := re.search(r"[^\w\t -~]", code):
        name = unicodedata.name(odd[0], repr(odd[0])).lower()
        return f"It has a {name}: use plain spaces, straight quotes and hyphens."
    if re.search(r"=\s*[\d_]+(,\d+)+", code):
        return "Write numbers without commas: 0.5, 5_000_000 or 5e6."
    setting, _, value = (part.strip() for part in code.removesuffix("''").partition("="))
    if advice := advice_for_value(setting, value):
        return advice.lstrip()
    if word := re.search(r"Failed to parse token '-?([A-Za-z_]\w*)'", error.msg):
        if word[1].lower() in ("true", "false", "none", "null"):
            return "Write True, False or None."
        return (
            "A value is a number, text in quotes, a list or a dict. On a command line, quote "
            "twice: --gin_bindings=\"Env.id='CartPole-v1'\"."
        )
    return f"{error.msg.splitlines()[0]} A binding looks like Env.id = 'CartPole-v1'."


def _find(name: str, beside: Path, prefix: str) -> Path:
    given = Path(os.path.expanduser(name))
    # Anything but a folder, since a shell's <(...) is a pipe.
    for path in (beside / given, given):
        if os.path.exists(path) and not path.is_dir():
            return path
    shipped = presets()
    for preset in (name.removeprefix("gin/"), f"{name}.gin"):
        if preset in shipped:
            return shipped[preset]
    if os.path.isfile(given / "config.gin"):
        hint = f" That is a folder; did you mean {given / 'config.gin'}?"
    elif "," in name:
        hint = " Give --gin_files once for each file."
    else:
        neighbours = glob.glob(os.path.join(glob.escape(str(beside / given.parent)), "*.gin"))
        known = [*map(os.path.basename, neighbours), *shipped]
        hint = did_you_mean(given.name, known) or f" The presets are: {', '.join(shipped)}."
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
