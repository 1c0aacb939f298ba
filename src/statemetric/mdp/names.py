"""From the user's labels for states and actions to an MDP's numbers."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from statemetric.errors import InputError


def _whole(label: object) -> str:
    """3.0 and "3.000e+00" both mean 3."""
    try:
        number = float(str(label).replace(",", "."))
    except ValueError:
        return ""
    return str(int(number)) if number.is_integer() else ""


def numbers_of(
    labels: Any, names: Sequence[str], kind: str, place: Callable[[int], str] = "Row {}".format
) -> NDArray[np.int64]:
    """A label is a name. Unless the names are themselves numbers, it may also be a position."""
    known = {name: i for i, name in enumerate(names)}
    if not all(name.lstrip("+-").isdigit() for name in names):
        known = {str(i): i for i in range(len(names))} | known
    distinct, inverse = np.unique(labels, return_inverse=True)
    numbers = np.array([known.get(str(x), known.get(_whole(x), -1)) for x in distinct.tolist()])
    for row in np.flatnonzero(numbers[inverse] < 0)[:1]:
        raise InputError(
            f'{place(row)} has the {kind} "{labels[row]}", which the MDP lacks. '
            f'Its {len(names)} {kind}s run from "{names[0]}" to "{names[-1]}".'
        )
    return numbers[inverse]
