"""The base of every settings dataclass: documented fields, checked once."""

import dataclasses
import functools
import math
import types
import typing
from collections.abc import Callable, Collection, Mapping
from typing import Any, Literal, Self

from distributed.config.errors import SettingsError, did_you_mean
from distributed.config.settings.suggestions import advice_for_value
from distributed.config.values import Reference

_LARGEST_COUNT = 10**15
_annotations: Callable[[Any], dict[str, Any]] = functools.cache(typing.get_type_hints)


Agreement = Literal["weights", "run", "items", "roles"]


def setting(
    default: Any,
    doc: str,
    *,
    least: float | None = None,
    above: float | None = None,
    most: float | None = None,
    agreed: Agreement | None = None,
    live: bool = False,
) -> Any:
    """Declares a field of a settings class.

    Args:
        default: Its value when nothing binds it.
        doc: Its meaning, as `rollcast settings` shows it.
        least: The smallest value allowed.
        above: A value that it must exceed.
        most: The largest value allowed.
        agreed: Why all roles of a run must have the same value, if they must. With "weights",
            saved weights depend on it; with "run", a resume cannot change it; with "items", the
            replay's items depend on it; with "roles", only the roles of one start must agree.
        live: `rollcast set` may change it during a run.
    """
    limits = {"least": least, "above": above, "most": most}
    metadata = {"doc": doc, **limits, "agreed": agreed, "live": live}
    if isinstance(default, dict):
        return dataclasses.field(default_factory=default.copy, metadata=metadata)
    return dataclasses.field(default=default, metadata=metadata)


def share(default: Any, doc: str, *, agreed: Agreement | None = None) -> Any:
    """Declares a field that runs from 0 to 1."""
    return setting(default, doc, least=0, most=1, agreed=agreed)


@dataclasses.dataclass(frozen=True)
class Section:
    """Settings that gin binds as `ClassName.field`.

    Making one converts each value to the field's type and checks its range.
    """

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            object.__setattr__(
                self, field.name, self.checked(field.name, getattr(self, field.name))
            )

    @classmethod
    def field_names(cls) -> list[str]:
        return [field.name for field in dataclasses.fields(cls)]

    def fields_with_own_code(self) -> set[str]:
        """Returns the fields whose value names a function or a class of the user's."""
        return {name for name in self.field_names() if isinstance(getattr(self, name), Reference)}

    @classmethod
    def agreed_fields(cls, *reasons: Agreement) -> list[str]:
        """Returns the fields that this class, or a base, declares `agreed` for such a reason."""
        return cls._fields_declared("agreed", reasons)

    @classmethod
    def live_fields(cls) -> list[str]:
        """Returns the fields that this class, or a base, declares `live`."""
        return cls._fields_declared("live", [True])

    @classmethod
    def _fields_declared(cls, key: str, values: Collection[Any]) -> list[str]:
        bases = filter(dataclasses.is_dataclass, cls.__mro__)
        fields = [field for base in bases for field in dataclasses.fields(base)]
        declared = {field.name for field in fields if field.metadata.get(key) in values}
        return [name for name in cls.field_names() if name in declared]

    @classmethod
    def from_keywords(cls, keywords: Mapping[str, Any]) -> Self:
        """Makes the settings. An unknown name raises `SettingsError` with a hint."""
        known = cls.field_names()
        for name in keywords:
            if name not in known:
                raise SettingsError(
                    f"{cls.__name__} has no option {name!r}.{did_you_mean(name, known)} "
                    f"Its options are {', '.join(known)}."
                )
        return cls(**keywords)

    @classmethod
    def allowed(cls, name: str) -> list[str]:
        """Returns the words that the field `name` chooses from, if it is such a field."""
        return _choices(_annotations(cls)[name])

    @classmethod
    def holds(cls, name: str, kind: type) -> bool:
        """Whether the field's values may be of this type."""
        return _mentions(_annotations(cls)[name], kind)

    @classmethod
    def holds_arguments(cls, name: str) -> bool:
        """Whether the field is keyword arguments for the user's code, which may be anything."""
        return bool(_annotations(cls)[name] == dict[str, Any])

    @classmethod
    def checked(cls, name: str, value: Any) -> Any:
        """Returns `value` in the type of the field `name`, or raises `SettingsError`."""
        annotation = _annotations(cls)[name]
        label = f"{cls.__name__}.{name}"
        try:
            converted = _convert(value, annotation)
        except (TypeError, ValueError, OverflowError):
            hint = did_you_mean(value, _choices(annotation)) if isinstance(value, str) else ""
            hint = advice_for_value(label, value) or hint
            raise SettingsError(
                f"{label} must be {_describe(annotation)}, not {value!r:.200}.{hint}"
            ) from None
        if isinstance(converted, int | float):
            _check_range(label, converted, cls.__dataclass_fields__[name].metadata)
        return converted


def _check_range(label: str, value: float, limits: Mapping[str, Any]) -> None:
    least, above, most = limits.get("least"), limits.get("above"), limits.get("most")
    most = _LARGEST_COUNT if most is None else most
    if least is not None and value < least:
        hint = advice_for_value(label, value)
        raise SettingsError(f"{label} must be at least {least}, not {value}.{hint}")
    if above is not None and value <= above:
        raise SettingsError(f"{label} must be above {above}, not {value}.")
    if value > most:
        raise SettingsError(f"{label} must be at most {most:,}, not {value:,}.")


def _mentions(annotation: Any, kind: type) -> bool:
    return annotation is kind or any(_mentions(each, kind) for each in typing.get_args(annotation))


def _is_union(annotation: Any) -> bool:
    return typing.get_origin(annotation) in (typing.Union, types.UnionType)


def _convert(value: Any, annotation: Any) -> Any:
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if _is_union(annotation):
        for option in arguments:
            try:
                return _convert(value, option)
            except (TypeError, ValueError):
                continue
    elif origin is Literal:
        if value in arguments:
            return value
    elif origin in (tuple, list):
        if isinstance(value, list | tuple):
            return tuple(_convert(item, arguments[0]) for item in value)
    elif origin is dict:
        if isinstance(value, Mapping):
            return {_convert(k, str): _convert(v, arguments[1]) for k, v in value.items()}
    elif annotation in (int, float):
        return _number(value, annotation)
    elif annotation is Reference:
        return _reference(value)
    elif annotation is Any or isinstance(value, annotation):
        return value
    raise TypeError


def _number(value: Any, kind: type) -> float:
    # Counts are often typed as 5e6, which Python reads as a float.
    if isinstance(value, bool) or not math.isfinite(value) or (kind is int and value % 1):
        raise TypeError
    number: float = kind(value)
    return number


def _reference(value: Any) -> Reference:
    if isinstance(value, Reference):
        return value
    path, kwargs = (value, {}) if isinstance(value, str) else value
    if isinstance(path, Reference):
        return dataclasses.replace(path, kwargs=_convert(kwargs, dict[str, Any]))
    if not all(_convert(path, str).partition(":")):
        raise ValueError
    return Reference(path, _convert(kwargs, dict[str, Any]))


def _choices(annotation: Any) -> list[str]:
    if typing.get_origin(annotation) is Literal:
        return list(typing.get_args(annotation))
    return [choice for option in typing.get_args(annotation) for choice in _choices(option)]


def _describe(annotation: Any) -> str:
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if _is_union(annotation):
        return " or ".join(_describe(option) for option in arguments)
    if origin is Literal:
        return "one of " + ", ".join(map(repr, arguments))
    if origin in (tuple, list):
        return f"a list (each {_describe(arguments[0])})"
    if origin is dict:
        values = "" if arguments[1] is Any else f" (each value {_describe(arguments[1])})"
        return f"a dict with text keys{values}"
    return {
        int: "a whole number",
        float: "a finite number",
        bool: "True or False",
        str: "text in quotes",
        types.NoneType: "None",
        Reference: "'module:name', ('module:name', {keyword arguments}) or a gin @reference",
    }.get(annotation, getattr(annotation, "__name__", str(annotation)))
