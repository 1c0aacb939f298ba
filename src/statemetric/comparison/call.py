"""The line of Python that repeats a comparison, where one line can."""

import ast
from collections.abc import Mapping
from typing import Any

from statemetric.comparison.naming import MethodLike
from statemetric.learn.method import Method, changed
from statemetric.methods.registry import METHODS


def _literal(value: Any) -> str:
    ast.literal_eval(text := repr(value))
    return text


def _method(method: MethodLike) -> str:
    if not isinstance(method, Method) or type(method) not in METHODS.values():
        return _literal(method)
    settings = (f", {key}={_literal(value)}" for key, value in sorted(changed(method).items()))
    return f"sm.method({method.name!r}{''.join(settings)})"


def python_call(
    env: Any, methods: Mapping[str, MethodLike], arguments: Mapping[str, Any]
) -> str | None:
    """None if it was given any object of the user's own."""
    try:
        named = ", ".join(f"{name!r}: {_method(method)}" for name, method in methods.items())
        given = (f"{key}={_literal(v)}" for key, v in arguments.items() if v is not None)
        return f"sm.compare({', '.join([_literal(env), f'methods={{{named}}}', *given])})"
    except (ValueError, SyntaxError):
        return None
