"""Give a function the keywords, defaults and help of its command."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar

from dlong.core.errors import InputError
from dlong.options.base import flag
from dlong.options.commands import Command, Settings

Result = TypeVar("Result")


def verb(command: Command) -> Callable[[Callable[[Settings], Result]], Callable[..., Result]]:
    """Turn a function of `Settings` into one that takes each of the command's options."""
    names = [*command.positional, *(n for n in command.options if n not in command.positional)]
    parameters = [
        inspect.Parameter(
            name,
            inspect.Parameter.POSITIONAL_OR_KEYWORD
            if name in command.positional
            else inspect.Parameter.KEYWORD_ONLY,
            default=command.default(name),
        )
        for name in names
    ]
    signature = inspect.Signature(parameters)
    described = (f"{name}\n    {command.options[name].metadata['help']}" for name in names)
    parameter_help = "\n".join(["Parameters", "----------", *described])

    def decorate(function: Callable[[Settings], Result]) -> Callable[..., Result]:
        @wraps(function)
        def call(*arguments: Any, **keywords: Any) -> Result:
            given = signature.bind(*arguments, **keywords).arguments
            for name in command.required:
                value = given.get(name)
                if value is None or (isinstance(value, str | list | tuple) and not value):
                    raise InputError(f"{command.name} needs {flag(name)}.")
            return function(Settings(command, given))

        call.__signature__ = signature  # type: ignore[attr-defined]
        call.__doc__ = f"{inspect.getdoc(function)}\n\n{parameter_help}"
        return call

    return decorate
