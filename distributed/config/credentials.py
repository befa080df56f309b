"""Keeps secrets out of files and messages, and fills in those that a setting refers to.

A secret is known by its place: in a URI, or after a name such as `api_key` or `--password`.
Environment workers import this under other interpreters, so it needs only the standard library.
"""

import contextlib
import os
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from distributed.config.errors import SettingsError

HIDDEN = "<hidden>"
PLACEHOLDER = re.compile(r"\$\{(env|file):([^{}]+)\}")
"""Stands, in a setting's text, for an environment variable's value or a file's content."""

# It may follow a user's name, or a word such as "Bearer".
_ONLY_PLACEHOLDER = re.compile(rf"(?:(?:{PLACEHOLDER.pattern}|[^:]*):|\w+ )?{PLACEHOLDER.pattern}")

# Names are matched in lower case, with "_" between their words.
_PASSWORD_NAME = re.compile(r"(password|passwd|passphrase|(^|_)pwd|(db|user|admin)_?pass)s?$")
_TOKEN_NAME = re.compile(
    r"""(token|secrets?|credentials?|authorization|(^|_)auth|cookie
        |(api|access|secret|private|licen[cs]e|auth|client|account|subscription|app|encryption
          |signing|master|service)_?keys?)$""",
    re.VERBOSE,
)
_VOCABULARY_NAME = re.compile(
    r"(bos|eos|pad|unk|sep|cls|mask|start|stop|end|special|empty|player)_?token$"
)
_QUERY_NAME = re.compile(r"(^|_)(key|sig)$|signature$")
# Most keys name a field, so one that is called nothing more must also look like a secret.
_RANDOM_KEY = re.compile(rf"(?=.*\d)(?=.*[A-Z])\S{{8,}}|[0-9a-f-]{{24,}}|{HIDDEN}")
_SHORTEST_TOKEN = 4

_USER_INFO = re.compile(
    r"""(?<=://)(?:
        [^/?\#\s"]*                              # user:password
        | [^/?\#\s":\[]+:(?!\d*[/?\#])[^\s"]*   # The same with an unescaped slash; not a port.
    )@""",
    re.VERBOSE,
)
_WEB_SCHEME = re.compile(r"(?:https?|wss?|redis|rediss|nats)://$", re.IGNORECASE)
_IMAGE_DIGEST = re.compile(r"sha\d+:")
_BEARER = re.compile(r"\bBearer ([^\s'\"]{8,})")
_NAME = re.compile(r"(?<![\w.-])[\w.-]+")
_OPTION = re.compile(r"--?[\w-]+")
_QUOTED = r"""'((?:[^'\\]|\\.)+)'|"((?:[^"\\]|\\.)+)\""""
_WORD = r"""((?:[^\s;'"\\]|\\.|'[^']*'|"[^"]*")+)"""
_AFTER_QUERY_NAME = re.compile(r"""=([^&#\s'"\\]+)""")
_AFTER_OPTION = re.compile(rf"(?:=|[ \t]+(?!--))(?:(?:{_QUOTED})(?!\S)|{_WORD})")
_AFTER_NAME = re.compile(rf"""['"]? *[:=] *(?:{_QUOTED})|={_WORD}""")

# What version 1 of config.gin and run.json took for a secret in a query.
_DROPPED_NAME = (
    r"[?&](?:sig|[\w-]*(?:token|password|secret|signature|credential|(?:api|access)[_-]?key))="
)
_DROPPED_VALUE = re.compile(rf"""({_DROPPED_NAME})[^&#\s'"\\]+""", re.IGNORECASE)
_EMPTIED_VALUE = re.compile(rf"""({_DROPPED_NAME})(?=[&#]|$)""", re.IGNORECASE)

_known_secrets: set[str] = set()


def without_secrets(value: Any, name: str = "") -> Any:
    """Returns a setting's value with `HIDDEN` in place of each secret. `name` is the value's."""
    return _with_secrets_replaced(value, name, lambda _: HIDDEN)


def secrets_in(value: Any, name: str = "") -> list[str]:
    """Returns all that `without_secrets` would hide. `HIDDEN` is among them if one is missing."""
    found: list[str] = []

    def keep(secret: str) -> str:
        found.append(secret)
        return secret

    _with_secrets_replaced(value, name, keep)
    return found


def remember_secrets(value: Any, name: str = "") -> None:
    """Has `hide_credentials` hide this value's secrets, and those it refers to, in any text."""
    for secret in secrets_in(value, name):
        last_part = re.split("[: ]", secret)[-1]  # A password may be shown without its user.
        _known_secrets.update((secret, last_part))
    for placeholder in PLACEHOLDER.finditer(repr(value)):
        with contextlib.suppress(SettingsError):  # Only the roles that use it need have it.
            _filled(placeholder)


def hide_credentials(text: str) -> str:
    """Returns a message with `HIDDEN` in place of each secret that is known by value or place."""
    for secret in sorted(_known_secrets, key=len, reverse=True):
        if len(secret) >= _SHORTEST_TOKEN and secret in text:
            text = text.replace(secret, HIDDEN)
    return _with_spans_replaced(text, lambda _: HIDDEN)


def filled_in(text: str) -> str:
    """Returns the text with the value of each placeholder, or raises `SettingsError`."""
    return PLACEHOLDER.sub(_filled, text)


def drop_credentials(text: str) -> str:
    """Removes all that may be a URI's user name, password or token, and leaves no mark."""
    return _DROPPED_VALUE.sub(r"\1", _USER_INFO.sub("", text))


def mark_dropped_credentials(text: str) -> str:
    """Marks the query values that `drop_credentials` emptied. A user name leaves no trace."""
    return _EMPTIED_VALUE.sub(rf"\1{HIDDEN}", text)


def _filled(placeholder: re.Match[str]) -> str:
    kind, name = placeholder.groups()
    try:
        value = os.environ[name] if kind == "env" else Path(name).read_text().rstrip("\r\n")
    except KeyError:
        raise SettingsError(
            f"A setting refers to the environment variable {name}, which is not set."
        ) from None
    except (OSError, ValueError) as error:
        raise SettingsError(f"A setting refers to the file {name}: {error}") from None
    _known_secrets.add(value)
    return value


def _with_secrets_replaced(value: Any, name: str, replace: Callable[[str], str]) -> Any:
    """Replaces each secret, which an item is if its own name or an outer one says so."""
    if isinstance(value, Mapping):
        is_secret = _is_secret(name, "any text")
        return {
            key: _with_secrets_replaced(item, name if is_secret else str(key), replace)
            for key, item in value.items()
        }
    if isinstance(value, list | tuple):
        items = []
        option = ""
        for item in value:
            items.append(_with_secrets_replaced(item, option or name, replace))
            option = item if isinstance(item, str) and _OPTION.fullmatch(item) else ""
        return items if isinstance(value, list) else tuple(items)
    if type(value) is int and _PASSWORD_NAME.search(_words(name)):
        return replace(str(value))
    if not isinstance(value, str | bytes):
        return value
    text = value if isinstance(value, str) else value.decode("latin-1")
    if _is_secret(name, text) and not _ONLY_PLACEHOLDER.fullmatch(text):
        return replace(text)
    return _with_spans_replaced(value, replace) if isinstance(value, str) else value


def _with_spans_replaced(text: str, replace: Callable[[str], str]) -> str:
    spans: list[tuple[int, int]] = []
    for start, end in sorted(_secret_spans(text)):
        if _ONLY_PLACEHOLDER.fullmatch(text, start, end):
            continue
        if spans and start <= spans[-1][1]:
            start, earlier_end = spans.pop()
            end = max(end, earlier_end)
        spans.append((start, end))
    for start, end in reversed(spans):
        text = text[:start] + replace(text[start:end]) + text[end:]
    return text


def _secret_spans(text: str) -> Iterator[tuple[int, int]]:
    for match in _USER_INFO.finditer(text):
        # A lone name may be a token on the web; elsewhere it is a user's, or an Azure container's.
        is_web = _WEB_SCHEME.search(text[max(0, match.start() - 9) : match.start()])
        is_secret = ":" in match[0] or is_web or match[0] == f"{HIDDEN}@"
        if is_secret and not _IMAGE_DIGEST.match(text, match.end()):
            yield match.start(), match.end() - 1
    for match in _BEARER.finditer(text):
        yield match.span(1)
    done = 0
    for match in _NAME.finditer(text):
        name = match[0]
        is_query = text[match.start() - 1 : match.start()] in ("?", "&")
        # Reading a value after every name, or twice, would take quadratic time in a long line.
        if match.start() < done or not _is_secret(name, HIDDEN, is_query=is_query):
            continue
        form = _AFTER_QUERY_NAME if is_query else _AFTER_OPTION if name[0] == "-" else _AFTER_NAME
        if value := form.match(text, match.end()):
            done = value.end()
            group = value.lastindex or 0
            if _is_secret(name, value[group], is_query=is_query):
                yield value.span(group)


def _is_secret(name: str, text: str, *, is_query: bool = False) -> bool:
    words = _words(name)
    if not text or _VOCABULARY_NAME.search(words):
        return False
    if _PASSWORD_NAME.search(words) or (is_query and _QUERY_NAME.search(words)):
        return True
    if _TOKEN_NAME.search(words):
        return is_query or len(text) >= _SHORTEST_TOKEN
    return words.endswith("key") and bool(_RANDOM_KEY.fullmatch(text))


def _words(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", "_", name).lower()
