"""A lock's name as a function of the arguments of the call that it decorates."""

import inspect
import sys
from collections.abc import Callable
from inspect import Parameter, Signature
from typing import Any


def namer_for(function: Callable[..., Any], name: Callable[..., Any]) -> Callable[[Any, Any], Any]:
    """Matches arguments by name alone, so that how a caller passes them never changes the lock."""
    signature, wanted = _signature(function), _signature(name).parameters.values()
    if any(it.kind in (Parameter.POSITIONAL_ONLY, Parameter.VAR_POSITIONAL) for it in wanted):
        raise TypeError(f"The lock's name gets its arguments by name, but {name!r} takes some by position")
    named = [it for it in wanted if it.kind is not Parameter.VAR_KEYWORD]
    takes_all = len(named) < len(wanted)
    extras = next((it.name for it in signature.parameters.values() if it.kind is Parameter.VAR_KEYWORD), "")
    unknown = [it.name for it in named if it.name not in signature.parameters and it.default is Parameter.empty]
    if unknown and not extras:
        raise TypeError(f"The lock's name needs the argument {unknown[0]!r}, which {function!r} does not have")

    def name_of(args: Any, kwargs: Any) -> Any:
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()
        arguments = bound.arguments.get(extras, {}) | bound.arguments
        if takes_all:
            return name(**arguments)
        return name(**{it.name: arguments[it.name] for it in named if it.name in arguments})

    return name_of


def _signature(function: Callable[..., Any]) -> Signature:
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        # An annotation may name a class that does not exist yet.
        return inspect.signature(function, annotation_format=Format.STRING)
    return inspect.signature(function)
