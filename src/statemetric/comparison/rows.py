"""From what the user names to the candidates of a comparison."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from torch import nn

from statemetric.buffers.buffer import Buffer
from statemetric.comparison.acting import Acting
from statemetric.comparison.candidates import Candidate, Factors, Fitted, Given, Replaying, Trained
from statemetric.errors import InputError, check_call, check_choice
from statemetric.learn.method import Method
from statemetric.methods import registry
from statemetric.methods.dqn import DQN

FACTORS = "factors"
CONTROLS: dict[str, type[Candidate]] = {FACTORS: Factors, "raw-replay": Replaying}
Row = str | Method | Callable[[Buffer, int], Any]
Methods = Row | Iterable[Row] | Mapping[str, Row]


def named(methods: Methods | None) -> dict[str, Row]:
    """In a list, a method goes by its own name."""
    if isinstance(methods, Mapping):
        return {str(name): row for name, row in methods.items()}
    methods = registry.DEFAULTS if methods is None else methods
    rows: dict[str, Row] = {}
    for row in (
        methods if isinstance(methods, Iterable) and not isinstance(methods, str) else [methods]
    ):
        name = str(getattr(row, "name", None) or getattr(row, "__name__", row))
        if rows.setdefault(name, row) != row:
            raise InputError(f'Two methods are called "{name}". Give a dict, with a name for each.')
    return rows


def candidate(name: str, row: Row, can_act: bool) -> Candidate:
    if isinstance(row, str):
        check_choice("method", row, [*registry.METHODS, *CONTROLS])
        if row in CONTROLS:
            return CONTROLS[row]()
    elif isinstance(row, nn.Module):
        raise InputError(f'"{name}" is an encoder, not a way to train one. Pass it in encoders=.')
    elif callable(row) and not (isinstance(row, type) and issubclass(row, Method)):
        wanted = f'"{name}" must take (buffer, seed). If it is an encoder, pass it in encoders=.'
        check_call(row, 2, wanted)
        return Fitted(name, row)
    method = registry.method(row)  # type: ignore[arg-type]
    if isinstance(method, DQN) and method.acting and method.network == "layer" and can_act:
        return Acting(method)
    return Trained(method)


def candidates(
    methods: Methods | None, encoders: Mapping[str, Any] | None, can_act: bool
) -> dict[str, Candidate]:
    rows = {name: candidate(name, row, can_act) for name, row in named(methods).items()}
    for name, encoder in (encoders or {}).items():
        if str(name) in {*rows, FACTORS}:
            raise InputError(f'"{name}" is already a method in this table. Rename your encoder.')
        rows[str(name)] = Given(str(name), encoder)
    return rows
