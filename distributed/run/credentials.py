"""Keeps the passwords and tokens in URIs out of files and messages."""

import re

HIDDEN = "<hidden>"
_USER_INFO = re.compile(
    r"""(?<=://)(?:
        [^/?\#\s"]*                              # user:password
        | [^/?\#\s":\[]+:(?!\d*[/?\#])[^\s"]*   # The same with an unescaped slash; not a port.
    )@""",
    re.VERBOSE,
)
_SECRET_KEY = (
    r"[?&](?:sig|[\w-]*(?:token|password|secret|signature|credential|(?:api|access)[_-]?key))="
)
_QUERY_VALUE = re.compile(rf"""({_SECRET_KEY})[^&#\s'"\\]+""", re.IGNORECASE)
_EMPTIED_QUERY_VALUE = re.compile(rf"""({_SECRET_KEY})(?=[&#]|$)""", re.IGNORECASE)
_TOKENISER_OPTION = re.compile(r"[?&](?:bos|eos|pad|unk|sep|cls|mask)[_-]?token=", re.IGNORECASE)
_WEB_SCHEME = re.compile(r"(?:https?|wss?|redis|rediss|nats)://$", re.IGNORECASE)
_IMAGE_DIGEST = re.compile(r"sha\d+:")


def hide_credentials(text: str) -> str:
    """Puts `HIDDEN` in place of each password and token, so that their absence shows."""
    return _QUERY_VALUE.sub(_hide_query_value, _USER_INFO.sub(_hide_user_info, text))


def has_hidden_credentials(text: str) -> bool:
    return bool(re.search(f"://{HIDDEN}@|{_SECRET_KEY}{HIDDEN}", text, re.IGNORECASE))


def drop_credentials(text: str) -> str:
    """Removes all that may be a user name, password or token, and leaves no mark."""
    return _QUERY_VALUE.sub(r"\1", _USER_INFO.sub("", text))


def mark_dropped_credentials(text: str) -> str:
    """Marks the query values that `drop_credentials` emptied. A user name leaves no trace."""
    return _EMPTIED_QUERY_VALUE.sub(rf"\1{HIDDEN}", text)


def _hide_user_info(match: re.Match[str]) -> str:
    # A lone name may be a token on the web; elsewhere it is a user's, or an Azure container's.
    is_secret = ":" in match[0] or _WEB_SCHEME.search(match.string[: match.start()][-9:])
    is_image = _IMAGE_DIGEST.match(match.string, match.end())
    return f"{HIDDEN}@" if is_secret and not is_image else match[0]


def _hide_query_value(match: re.Match[str]) -> str:
    return match[0] if _TOKENISER_OPTION.match(match[0]) else match[1] + HIDDEN
