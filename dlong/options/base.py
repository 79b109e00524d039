"""Declare options as dataclass fields, and convert what users type to the declared types."""

import math
import os
from collections.abc import Iterable, Mapping
from copy import copy
from dataclasses import dataclass, field, fields
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

from dlong.core.errors import InputError

# A path or URL or, in Python, the same thing in memory.
Source = Any


def option(
    default: Any, help: str, *, metavar: str | None = None, many: bool = False, secret: bool = False
) -> Any:
    """Declare an option.

    With `many`, the command line takes several words, and commas are not separators.
    A `secret` is left out of everything that is printed or saved.
    """
    metadata = {"help": help, "metavar": metavar, "many": many, "secret": secret}
    return field(default=default, repr=not secret, metadata=metadata)


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


@dataclass(frozen=True, kw_only=True)
class Options:
    """A group of options. The first line of a subclass's docstring is its title in the help."""

    def __post_init__(self) -> None:
        for declared in fields(self):
            value = getattr(self, declared.name)
            if value is None:
                value = "none" if "none" in get_args(declared.type) else declared.default
            elif declared.metadata["many"] and isinstance(value, str):
                value = _convert([value], declared.type, declared.name)
            else:
                value = _convert(value, declared.type, declared.name)
            object.__setattr__(self, declared.name, value)
        self.validate()

    def validate(self) -> None:
        """Refuse values that are out of range, or that contradict each other."""

    def to_json(self) -> dict[str, Any]:
        shown = (declared.name for declared in fields(self) if not declared.metadata["secret"])
        return {name: _describe(getattr(self, name)) for name in shown}


def option_of(group: type[Options], name: str) -> Any:
    """Take one option from a group whose others would have no effect."""
    return copy(group.__dataclass_fields__[name])


def _describe(value: Any) -> Any:
    if isinstance(value, tuple | list):
        return [_describe(item) for item in value]
    if isinstance(value, str) and "://" in value:
        # A URL can carry a password before its host, and a token in its query.
        scheme, _, rest = value.partition("://")
        host, slash, path = rest.partition("?")[0].partition("/")
        return f"{scheme}://{host.rpartition('@')[2]}{slash}{path}"
    if value is None or isinstance(value, str | int | float):
        return value
    return f"<{type(value).__name__} in memory>"


def _convert(value: Any, kind: Any, name: str) -> Any:
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    origin, arguments = get_origin(kind), get_args(kind)
    if origin in (Union, UnionType):
        return _convert(value, next(k for k in arguments if k is not NoneType), name)
    if origin is tuple:
        items = _items(value, keep_whole=arguments[0] is Source)
        return tuple(_convert(item, arguments[0], name) for item in items)
    if origin is Literal:
        if (word := str(value).strip().lower()) not in arguments:
            raise InputError(f"{flag(name)} must be one of {', '.join(arguments)}, not {value!r}.")
        return word
    if kind is bool and value not in (True, False):
        raise InputError(f"{name} must be True or False, not {value!r}.")
    if kind in (int, float):
        return _number(value, kind, name)
    if kind is str and not isinstance(value, str | int | float):
        raise InputError(f"{name} takes text or a path, not a {type(value).__name__}.")
    return kind(value) if kind in (str, bool) else value


def _items(value: Any, keep_whole: bool) -> Iterable[Any]:
    if keep_whole:
        return value if isinstance(value, list | tuple) else [value]
    if isinstance(value, str):
        return [item.strip() for item in value.split(",") if item.strip()]
    return value if isinstance(value, Iterable) and not isinstance(value, Mapping) else [value]


def _number(value: Any, kind: type, name: str) -> float:
    try:
        number = float(value)
    except (TypeError, ValueError):
        number = math.nan
    if not math.isfinite(number) or (kind is int and not number.is_integer()):
        noun = "a whole number" if kind is int else "a number"
        raise InputError(f"{flag(name)} must be {noun}, not {value!r}.")
    return kind(number)
