"""Finds the secrets in values that are already gin text."""

import tokenize
from collections.abc import Iterator
from typing import Any

from gin import config_parser

from distributed.config.credentials import HIDDEN, PLACEHOLDER, without_secrets
from distributed.config.values import GinExpression, from_gin, gin_text


class Placeholders(config_parser.ParserDelegate):
    """Lets gin's parser read references and macros that it does not know yet."""

    def configurable_reference(self, name: str, evaluate: bool) -> GinExpression:
        return GinExpression(f"@{name}()" if evaluate else f"@{name}")

    def macro(self, name: str) -> GinExpression:
        return GinExpression(f"%{name}")


def bound_values(statements: str) -> Iterator[tuple[str, Any]]:
    """Yields the name and the value of each binding in text that has one statement a line."""
    for line in statements.splitlines():
        name, _, text = line.partition(" = ")
        if text:
            yield name, _parsed(text)


def statements_without_secrets(statements: str) -> str:
    """Returns text that has one statement a line, with its bindings' secrets hidden."""
    lines = []
    for line in statements.splitlines():
        name, equals, text = line.partition(" = ")
        lines.append(name + equals + (text and _text_without_secrets(text, name)))
    return "\n".join(lines)


def comparable(text: str) -> str:
    """Returns a value's text in a form that is the same however its secrets were given."""
    return _text_without_secrets(PLACEHOLDER.sub(HIDDEN, text), "")


def _text_without_secrets(text: str, name: str) -> str:
    value = _parsed(text)
    hidden = without_secrets(value, name)
    if hidden == value:
        return text
    return hidden if value is text else gin_text(hidden)


def _parsed(text: str) -> Any:
    """Returns the value, or the text itself if it is prose."""
    try:
        (binding,) = config_parser.ConfigParser(f"a.b = {text}", Placeholders())
    except (SyntaxError, ValueError, tokenize.TokenError):
        return text
    return from_gin(binding.value)
