"""From the methods and encoders that the user names to what is compared."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from torch import nn

from statemetric.buffers.buffer import Buffer
from statemetric.comparison.acting import Acting
from statemetric.comparison.methods import (
    ComparedMethod,
    Fitted,
    Fixed,
    Offline,
    Oracle,
    RawReplay,
    users_representation,
)
from statemetric.errors import InputError, check_call, check_choice
from statemetric.learn.method import Method
from statemetric.methods import registry
from statemetric.methods.dqn import DQN

ORACLE = "factors"
CONTROLS: dict[str, Callable[[], ComparedMethod]] = {ORACLE: Oracle, "raw-replay": RawReplay}
MethodLike = str | Method | Callable[[Buffer, int], Any]
Methods = MethodLike | Iterable[MethodLike] | Mapping[str, MethodLike]


def named(methods: Methods | None) -> dict[str, MethodLike]:
    """In a list, a method goes by its own name."""
    if isinstance(methods, Mapping):
        return {str(name): method for name, method in methods.items()}
    given: Any = registry.DEFAULTS if methods is None else methods
    found: dict[str, MethodLike] = {}
    for method in given if isinstance(given, Iterable) and not isinstance(given, str) else [given]:
        name = str(getattr(method, "name", None) or getattr(method, "__name__", method))
        if found.setdefault(name, method) != method:
            raise InputError(f'Two methods are called "{name}". Give a dict, with a name for each.')
    return found


def compared(name: str, given: MethodLike, can_act: bool = False) -> ComparedMethod:
    if isinstance(given, str):
        check_choice("method", given, [*registry.METHODS, *CONTROLS])
        if given in CONTROLS:
            return CONTROLS[given]()
    elif isinstance(given, nn.Module):
        raise InputError(f'"{name}" is an encoder, not a way to train one. Pass it in encoders=.')
    elif callable(given) and not (isinstance(given, type) and issubclass(given, Method)):
        wanted = f'"{name}" must take (buffer, seed). If it is an encoder, pass it in encoders=.'
        check_call(given, 2, wanted)
        return Fitted(name, given)
    method = registry.method(given)  # type: ignore[arg-type]
    if isinstance(method, DQN) and method.acting and method.network == "layer" and can_act:
        return Acting(method)
    return Offline(method)


def all_compared(
    methods: Mapping[str, MethodLike], encoders: Mapping[str, Any] | None, can_act: bool
) -> dict[str, ComparedMethod]:
    found = {name: compared(name, method, can_act) for name, method in methods.items()}
    for name, encoder in (encoders or {}).items():
        if str(name) in {*found, ORACLE}:
            raise InputError(f'"{name}" is already the name of a method. Rename your encoder.')
        found[str(name)] = Fixed(users_representation(name, encoder, "yours"))
    return found
