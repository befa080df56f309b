"""Makes the errors of the Python API name arguments where those of the commands name flags."""

import functools
import inspect
import os
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any, ParamSpec, TypeVar

from distributed.api.arguments import TRAINING_KEYWORDS
from distributed.config.errors import RollcastError

_Arguments = ParamSpec("_Arguments")
_Returned = TypeVar("_Returned")

_SWITCHES = ("resume", "force", "use_gpu", "deterministic", "self_play", "prune")
_DEEPEST_ARGUMENT = 6
# Messages quote values and commands. Tracebacks and programs' output follow the first line, and
# an exception's own message follows its type or the word "raised".
_NOT_OURS = (
    r"`[^`\n]*`",
    r"(?<!\w)'(?:[^'\\\n]|\\.)*'(?!\w)",
    r'(?<!\w)"(?:[^"\\\n]|\\.)*"',
    r"(?:\n|\braised\b|(?:Error|Exception|Exit)[:(])[\s\S]*",
)
_WORD = r"""[^\s,;:)'"]*[^\s,;:.)'"]"""


def speaks_of_arguments(
    function: Callable[_Arguments, _Returned],
) -> Callable[_Arguments, _Returned]:
    """Rewords what `function` raises: --resume becomes resume=True, and --root_dir root_dir.

    Only a flag that `function` has an argument for is reworded. If it takes `**flags`, those are
    the keywords of `train`. The error keeps its type, its cause and its traceback.
    """
    parameters = inspect.signature(function).parameters
    takes_flags = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    names = {*parameters, *(TRAINING_KEYWORDS if takes_flags else ())}

    @functools.wraps(function)
    def reworded(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Returned:
        try:
            return function(*args, **kwargs)
        except RollcastError as error:
            cause = None if isinstance(error.__cause__, RollcastError) else error.__cause__
            given = set(_texts_in([args, kwargs, str(cause or "")], _DEEPEST_ARGUMENT))
            error.args = (_with_arguments(str(error), names, given),)
            raise

    return reworded


def _with_arguments(message: str, names: Collection[str], given: Collection[str]) -> str:
    """Leaves the texts in `given`, and all else that is not Rollcast's wording, as they are."""
    literal = [re.escape(text) for text in sorted(given, key=len, reverse=True) if text.strip()]
    kept = [text for text in literal if re.search(r"\\-\\-|['\"`\n]|Error|raised", text)]
    value = "|".join([*(rf"{text}(?=[:;,.]?(?:\s|$))" for text in literal), _WORD])
    flag = rf"(?<![^\s(])--(?P<name>{'|'.join(names)})(?![\w-])(?P<equals>=(?P<value>{value})?)?"

    def replace(match: re.Match[str]) -> str:
        name, text = match["name"], match["value"]
        if not name:
            return match[0]
        if not match["equals"]:
            return f"{name}=True" if name in _SWITCHES else name
        if not text or re.fullmatch(r"-?\d[\d,._e-]*|True|False", text):
            return f"{name}={text or ''}"
        return f'{name}="{text}"'

    return re.sub("|".join([*kept, *_NOT_OURS, flag]), replace, message)


def _texts_in(value: Any, depth: int) -> Iterator[str]:
    if isinstance(value, str | os.PathLike):
        text = os.fsdecode(value)
        yield from (text, os.path.normpath(text))
    elif isinstance(value, Mapping | list | tuple) and depth:
        for item in value.items() if isinstance(value, Mapping) else value:
            yield from _texts_in(item, depth - 1)
