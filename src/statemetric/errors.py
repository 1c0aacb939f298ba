"""How the library tells its user that something is wrong, or was repaired."""

import importlib
import inspect
import math
import warnings
from collections.abc import Iterable
from numbers import Integral, Real
from types import ModuleType
from typing import Any


class InputError(ValueError):
    """Bad input, or input past a limit. The message says what is wrong, where, and what to do."""


class Notice(UserWarning):
    """The input was usable, after a repair or a choice that the user should know about."""


def notice(message: str) -> None:
    warnings.warn(message, Notice, stacklevel=3)


def listed(names: Iterable[object], most: int = 30) -> str:
    """Names for a message, which stays readable however many there are."""
    words = list(map(str, names))
    return ", ".join(words[:most]) + (f" and {len(words) - most:,} more" if words[most:] else "")


def import_extra(module: str, extra: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(
            f"This needs the package {module}, which did not import ({error}). "
            f'In the statemetric folder, run: pip install ".[{extra}]"'
        ) from error


def check_choice(name: str, value: object, choices: Iterable[object]) -> None:
    known = list(choices)
    if value not in known:
        shown = ", ".join(repr(own) if "," in str(own) else str(own) for own in known)
        raise InputError(f"Unknown {name} {value!r}. Choose from: {shown}.")


def check_unused(subject: str, **arguments: object) -> None:
    """Refuse any of the `arguments` that is not None."""
    if given := [name for name, value in arguments.items() if value is not None]:
        raise InputError(f"{given[0]} has no effect on {subject}. Leave it out.")


def check_call(function: Any, arguments: int, message: str) -> None:
    """That a user's function takes so many arguments, where it says what it takes."""
    try:
        inspect.signature(function).bind(*[None] * arguments)
    except TypeError:
        raise InputError(message) from None
    except ValueError:
        return


def check_count(name: str, value: object, least: int = 1) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}.")


def check_number(name: str, value: object, *, zero: bool = True, below: float = math.inf) -> None:
    """Require a number from 0 (left out unless `zero`) up to, but not including, `below`."""
    if isinstance(value, Real) and 0 <= float(value) < below and (zero or value != 0):
        return
    if not isinstance(value, Real):
        raise InputError(f"{name} must be a number, not the {type(value).__name__} {value!r:.60}.")
    limits = "at least 0" if zero else "above 0"
    limits += f" and below {below:g}" if below < math.inf else " and finite"
    raise InputError(f"{name} must be {limits}, not {value!r}.")
