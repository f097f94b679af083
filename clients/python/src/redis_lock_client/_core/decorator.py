"""What a lock that is used as a decorator needs to know about its function."""

import inspect
import sys
from collections.abc import AsyncGenerator, Callable, Generator
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from inspect import Parameter, Signature
from io import IOBase
from typing import Any

_BY_NAME = Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY
_UNFINISHED = Generator, AsyncGenerator, AbstractContextManager, AbstractAsyncContextManager


def result_check_for(function: Callable[..., Any]) -> Callable[[object], None]:
    """Refuses work that would run after the release.

    Another decorator may hide a generator. It may also run it to its end, so there only the result tells.
    """
    mistake = f"{function!r} would run after the release: take the lock inside it"
    if _is_generator(function):
        raise TypeError(mistake)
    hides_generator = _is_generator(inspect.unwrap(function))

    def check(result: object) -> None:
        if inspect.iscoroutine(result):
            result.close()
            raise TypeError(f"{function!r} returned a coroutine, which would run after the release")
        if hides_generator and isinstance(result, _UNFINISHED) and not isinstance(result, IOBase):
            raise TypeError(mistake)

    return check


def namer_for(function: Callable[..., Any], name: Callable[..., Any]) -> Callable[[Any, Any], Any]:
    """Matches arguments by name alone, so that how a caller passes them never changes the lock."""
    signature, wanted = _signature(function), _signature(name).parameters
    if any(it.kind not in _BY_NAME for it in wanted.values()):
        raise TypeError(f"The lock's name gets its arguments by name, so {name!r} must name each one that it needs")
    name_by_kind = {it.kind: it.name for it in signature.parameters.values()}
    more_args, more_kwargs = name_by_kind.get(Parameter.VAR_POSITIONAL, ""), name_by_kind.get(Parameter.VAR_KEYWORD, "")
    for it in wanted.values():
        if it.name not in signature.parameters and it.default is Parameter.empty and not more_kwargs:
            raise TypeError(f"The lock's name needs the argument {it.name!r}, which {function!r} does not have")

    def name_of(args: Any, kwargs: Any) -> Any:
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()
        arguments = bound.arguments.get(more_kwargs, {}) | bound.arguments
        # It may be among those, and its default would then give another lock.
        if more_kwargs and arguments.get(more_args) and (missing := wanted.keys() - arguments.keys()):
            raise TypeError(f"The lock's name needs the argument {min(missing)!r}: pass it to {function!r} by name")
        return name(**{it: arguments[it] for it in wanted if it in arguments})

    return name_of


def _is_generator(function: object) -> bool:
    return inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function)


def _signature(function: Callable[..., Any]) -> Signature:
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        # An annotation may name a class that does not exist yet.
        return inspect.signature(function, annotation_format=Format.STRING)
    return inspect.signature(function)
