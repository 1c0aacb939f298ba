"""How to advance somebody's recurrent module by one step, in each of a batch of episodes.

There is no standard call. So the likely ones are tried on a few observations, and hooks check that
a recurrent layer sees one step of each episode, and not the batch as one sequence.
"""

import inspect
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any

import torch
from torch import nn

from statemetric.encoders.encoder import has_forward
from statemetric.encoders.inputs import map_tensors
from statemetric.errors import InputError

RECURRENT = nn.RNNBase, nn.RNNCellBase
# What agents without a `forward` are called by. CleanRL's scale their frames inside these.
ENTRIES = ("get_action_and_value", "get_action", "act", "get_value")
INITIAL = ("initial_state", "get_initial_state", "init_state", "init_hidden")
STATE = re.compile(r"state|hidden|memory|carry|hx|^hc?\d?$|^h_")
FLAGS = re.compile(r"done|start|reset|first|mask")
TRIED = 7  # episodes: a number that no other axis is likely to have
# From observations and the last step's state, or None at the start, to an output and a state.
Step = Callable[[Any, Any], tuple[Any, Any]]


def recurrent_layers(module: nn.Module) -> list[Any]:
    return [part for part in module.modules() if isinstance(part, RECURRENT)]


def first_tensor(value: Any) -> Any:
    if isinstance(value, Mapping):
        value = list(value.values())
    return first_tensor(value[0]) if isinstance(value, tuple | list) and value else value


def _entry(module: nn.Module) -> Any:
    methods = (getattr(module, name) for name in (*ENTRIES, "get_states") if hasattr(module, name))
    return module if has_forward(module) else next(methods, None)


def _after_observations(module: nn.Module) -> list[inspect.Parameter]:
    try:
        entry = module.forward if has_forward(module) else _entry(module)
        return list(inspect.signature(entry).parameters.values())[1:]
    except (TypeError, ValueError):
        return []


def _parameters(module: nn.Module) -> tuple[str | None, list[str]]:
    """The names of its entry's state, and of the flags that it needs about episodes."""
    others = _after_observations(module)
    flags = [p.name for p in others if FLAGS.search(p.name) and p.default is p.empty]
    open_ones = (p.name for p in others if p.default is None or p.default is p.empty)
    return next((n for n in open_ones if STATE.search(n) and not FLAGS.search(n)), None), flags


def may_recur(module: nn.Module) -> bool:
    return bool(recurrent_layers(module) or _parameters(module)[0])


@contextmanager
def attributes_kept(module: nn.Module) -> Iterator[Callable[[], bool]]:
    """Put back any state that a module keeps in itself. Gives a test of whether it set one."""
    parts = [part for part in module.modules() if not isinstance(part, RECURRENT)]
    before = [(own, dict(own)) for part in parts for own in (vars(part), part._buffers)]
    try:
        yield lambda: any(v is not old.get(k) for own, old in before for k, v in own.items())
    finally:
        for own, old in before:
            own.clear()
            own.update(old)


def _initial_states(module: nn.Module) -> list[Callable[[int], Any]]:
    """Ways to make the first state of n episodes: the module's own, else None or zeros."""

    def zeros(layer: Any, n: int) -> Any:
        depth = [layer.num_layers] if isinstance(layer, nn.RNNBase) else []
        c = next(layer.parameters()).new_zeros(*depth, n, layer.hidden_size)
        h = c[..., : getattr(layer, "proj_size", 0) or None].clone()
        return (h, c) if isinstance(layer, nn.LSTM | nn.LSTMCell) else h

    if own := [getattr(module, name) for name in INITIAL if callable(getattr(module, name, None))]:
        return own
    return [lambda n: None, *(partial(zeros, layer) for layer in recurrent_layers(module))]


def _timed(x: Any, axis: int | None) -> Any:
    return x if axis is None else map_tensors(lambda own: own.unsqueeze(axis), x)


@dataclass(frozen=True)
class _Passed:
    """The module takes its state as an argument, and returns the next one last."""

    module: nn.Module
    name: str
    flags: list[str]
    time_axis: int | None
    initial: Callable[[int], Any]
    flag_shape: tuple[int, ...]

    def __call__(self, x: Any, state: Any) -> tuple[Any, Any]:
        n, weight = len(first_tensor(x)), next(self.module.parameters(), torch.empty(0))
        # No episode ends during a call. A mask is 1 then, and any other flag 0.
        flags = {f: weight.new_full((n, *self.flag_shape), "mask" in f) for f in self.flags}
        given = {self.name: self.initial(n) if state is None else state}
        result = _entry(self.module)(
            _timed(x, self.time_axis), **given, **_timed(flags, self.time_axis)
        )
        is_state = not isinstance(result, tuple | list) or isinstance(self.module, nn.LSTMCell)
        return result, result if is_state else result[-1]


@dataclass(frozen=True)
class _Hooked:
    """The module takes no state that we know of, so hooks carry each recurrent layer's."""

    module: nn.Module
    time_axis: int | None
    layers: list[nn.Module]
    forgets: bool  # whether to drop, at the start, the state that it keeps in itself

    def __call__(self, x: Any, state: Any) -> tuple[Any, Any]:
        carried = dict(state or dict.fromkeys(self.layers if self.forgets else ()))

        def hand(layer: nn.Module, args: Any, kwargs: Any) -> Any:
            return ((args[0], carried[layer]), {}) if layer in carried else None

        def keep(layer: nn.Module, args: Any, output: Any) -> None:
            carried[layer] = output[1] if isinstance(layer, nn.RNNBase) else output

        with ExitStack() as hooks:
            for layer in self.layers:
                hooks.enter_context(layer.register_forward_pre_hook(hand, with_kwargs=True))
                hooks.enter_context(layer.register_forward_hook(keep))
            return _entry(self.module)(_timed(x, self.time_axis)), carried


def _stepping_layers(module: nn.Module, run: Callable[[], object]) -> list[nn.Module]:
    """Those that `run` advances by one step. Others may read a text or a stack of frames."""
    steps: dict[nn.Module, int] = {}

    def count(layer: Any, args: Any, _: Any) -> None:
        sizes = (
            (1, *args[0].shape[:-1])[-2:]
            if isinstance(layer, nn.RNNCellBase)
            else args[0].shape[:-1]
        )
        length, episodes = sizes[::-1] if getattr(layer, "batch_first", False) else sizes
        if getattr(layer, "bidirectional", False) and length == 1:
            raise ValueError("a bidirectional layer also reads the future")
        if episodes % TRIED:
            raise ValueError("a recurrent layer takes the batch for one sequence")
        steps[layer] = steps.get(layer, 0) + length

    with ExitStack() as hooks:
        for layer in recurrent_layers(module):
            hooks.enter_context(layer.register_forward_hook(count))
        run()
    return [layer for layer, length in steps.items() if length == 1]


def _checked(step: _Passed, x: Any) -> Step | None:
    _stepping_layers(step.module, lambda: step(x, None))
    if (state := step(x, None)[1]) is None:
        return None
    step(x, state)
    return step


def _hooked(module: nn.Module, time_axis: int | None, x: Any) -> Step | None:
    every = _Hooked(module, time_axis, recurrent_layers(module), forgets=True)
    with attributes_kept(module) as keeps_state:
        layers, forgets = _stepping_layers(module, lambda: every(x, None)), keeps_state()
    # An argument that we do not know by its name may still be the state.
    if not layers or (time_axis is None and not forgets and not _after_observations(module)):
        return None
    step = _Hooked(module, time_axis, layers, forgets)
    if time_axis is not None and not forgets:  # it takes sequences, so two steps can be checked
        y = map_tensors(lambda own: own.roll(1, 0), x)
        stepped = first_tensor(step(y, step(x, None)[1])[0])
        both = map_tensors(lambda own: torch.stack([own, own.roll(1, 0)], time_axis), x)
        whole = first_tensor(_entry(module)(both))
        last = whole if whole.shape == stepped.shape else whole.select(time_axis, -1)
        if not torch.allclose(last.flatten(), stepped.flatten(), 1e-2, 1e-3, equal_nan=True):
            raise ValueError("it reads more of a sequence than its recurrent layers carry")
    return step


def find_step(module: nn.Module, x: Any) -> Step | None:
    """None if the module carries nothing from one observation to the next. `x` has `TRIED` rows."""
    (name, flags), axes, errors = _parameters(module), (None, 0, 1), []
    attempts: list[Callable[[], Step | None]] = [partial(_hooked, module, a, x) for a in axes]
    if name is not None:
        ways = product(axes, _initial_states(module), [(1,), ()][: 1 + bool(flags)])
        attempts = [partial(_checked, _Passed(module, name, flags, *way), x) for way in ways]
    for attempt in attempts:
        try:
            with attributes_kept(module):
                return attempt()
        except Exception as error:  # a wrong shape fails with any kind of error
            errors.append(error)
    raise InputError(
        f"{type(module).__name__} is recurrent, and cannot be run step by step "
        f"({errors[0]!s:.150}). Wrap it in a module whose forward(obs, state=None) takes one "
        "observation per episode and returns (output, state), or record its latents yourself."
    ) from errors[0]
