"""The line of Python that repeats a comparison, where one line can."""

import ast
from collections.abc import Mapping
from typing import Any

from statemetric.comparison.rows import Row
from statemetric.learn.method import Method, changed
from statemetric.methods.registry import METHODS


def _literal(value: Any) -> str:
    ast.literal_eval(text := repr(value))
    return text


def _row(row: Row) -> str:
    if not isinstance(row, Method) or type(row) not in METHODS.values():
        return _literal(row)
    settings = (f", {key}={_literal(getattr(row, key))}" for key in sorted(changed(row)))
    return f"sm.method({row.name!r}{''.join(settings)})"


def python_call(env: Any, methods: Mapping[str, Row], arguments: Mapping[str, Any]) -> str | None:
    """None if it was given any object of the user's own."""
    try:
        rows = ", ".join(f"{name!r}: {_row(row)}" for name, row in methods.items())
        given = (f"{key}={_literal(v)}" for key, v in arguments.items() if v is not None)
        return f"sm.compare({', '.join([_literal(env), f'methods={{{rows}}}', *given])})"
    except (ValueError, SyntaxError):
        return None
