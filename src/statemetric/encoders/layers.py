"""Any layer of any torch module as an encoder."""

import contextlib
import inspect
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.jit import ScriptModule

from statemetric.buffers.buffer import Buffer
from statemetric.buffers.observations import as_batch, take
from statemetric.encoders import stepping
from statemetric.encoders.encoder import as_function, as_inputs, has_forward
from statemetric.encoders.networks import undisturbed
from statemetric.encoders.recurrent import along_episodes
from statemetric.errors import InputError


class DidNotRunError(InputError):
    pass


def layer_names(module: nn.Module) -> dict[str, nn.Module]:
    return {key: part for key, part in module.named_modules(remove_duplicate=False) if key}


def hidden_layers(module: nn.Module, also: tuple[type, ...] = ()) -> list[str]:
    """Its activations; where those are functions and not modules, its layers with weights."""
    parts = [(name, part) for name, part in module.named_modules() if name]
    activations = [
        name
        for name, part in parts
        if type(part).__module__ == nn.ReLU.__module__
        and not isinstance(part, nn.MultiheadAttention)
    ]
    found = activations or [name for name, part in parts if isinstance(part, nn.Linear | nn.Conv2d)]
    return [name for name, part in parts if name in found or isinstance(part, also)]


def find_layer(module: nn.Module, name: str) -> nn.Module:
    layers = layer_names(module)
    if name not in layers:
        raise InputError(f"There is no layer named {name!r}. Choose from: {', '.join(layers)}.")
    return layers[name]


def _writes(value: Any) -> int:
    """How often a tensor was changed in place. Inference mode keeps no count."""
    return value._version if isinstance(value, Tensor) and not value.is_inference() else 0


class Tap(contextlib.ExitStack):
    """Records the last call of a layer while it is entered; without a name, of any linear layer."""

    value: Any = None  # the named layer's output, or the linear layer's input
    _output: Any = None

    def __init__(self, module: nn.Module, layer: str | None) -> None:
        super().__init__()
        linear = [part for part in module.modules() if isinstance(part, nn.Linear)]
        watched = [find_layer(module, layer)] if layer else linear
        self._named = bool(layer)
        if "torch._dynamo" in sys.modules:  # a compiled graph skips hooks that were added since
            self.enter_context(torch.compiler.set_stance("force_eager"))
        for part in watched:
            self.enter_context(part.register_forward_hook(self._keep))

    def _keep(self, _: nn.Module, given: Any, output: Any) -> None:
        value, self._output = output if self._named else given[0], output
        self._version = _writes(output)
        # A copy, in case an in-place activation follows.
        self.value = value.clone() if isinstance(value, Tensor) else value

    def gave(self, output: Any) -> bool:
        """Whether `output` is that of the recorded call, reshaped at most."""
        if not isinstance(output, Tensor) or self._output is None:
            return False
        shared = output.data_ptr() == self._output.data_ptr()
        return shared and _writes(self._output) == self._version  # no in-place activation


def layer_output(module: nn.Module, layer: str | None, run: Callable[[], object]) -> Tensor:
    """What `layer` gives while `run` runs. Without a name: what the last linear layer is given."""
    with Tap(module, layer) as tap, undisturbed(module):
        run()
    return single_tensor(tap.value, layer).reshape(len(tap.value), -1)


def single_tensor(value: Any, layer: str | None) -> Tensor:
    if value is None:
        problem = f"The layer {layer!r} did not run" if layer else "No linear layer ran"
        raise DidNotRunError(f"{problem} on these observations. Name another layer.")
    if not isinstance(value, Tensor):
        raise InputError(f"The layer {layer!r} gives no single tensor. Name another layer.")
    return value


def _watched(module: nn.Module, layer: str | None) -> nn.Module:
    """The default layer of an agent without `forward` is its actor's."""
    actors = (
        p for name, p in module.named_children() if name.startswith(("actor", "pi", "policy"))
    )
    return module if layer or has_forward(module) else next(actors, module)


def _entry_points(module: nn.Module) -> Iterator[Any]:
    """The methods that run a module without `forward` on observations alone."""
    for name in stepping.ENTRIES:
        with contextlib.suppress(AttributeError, TypeError):
            inspect.signature(getattr(module, name)).bind("observations")
            yield getattr(module, name)


class _Tapped(nn.Module):
    def __init__(self, module: nn.Module, layer: str | None) -> None:
        super().__init__()
        self.module, self.layer = module, layer

    def forward(self, observations: Any) -> Tensor:
        try:
            if has_forward(self.module):
                return layer_output(self.module, self.layer, lambda: self.module(observations))
            return self._without_forward(observations)
        except (RuntimeError, TypeError) as error:
            raise InputError(
                f"{type(self.module).__name__} cannot be run on these observations ({error}). "
                "Give a module whose forward takes a batch of them, and nothing else."
            ) from error

    def _without_forward(self, observations: Any) -> Tensor:
        module, layer, parts = self.module, self.layer, dict(self.module.named_children())
        watched, entries = _watched(module, layer), ", ".join(stepping.ENTRIES)
        for call in _entry_points(module):
            with contextlib.suppress(DidNotRunError):
                return layer_output(watched, layer, partial(call, observations))
        raise DidNotRunError(
            f"{type(module).__name__} has no forward, and none of {entries} runs this "
            "layer on observations alone, so its input is not known. Give a module whose forward "
            f"does, such as one of its parts: {', '.join(parts)}."
        )


def step_of(module: nn.Module, observations: Any) -> stepping.Step | None:
    """How a module is advanced, if it carries a state from one observation to the next."""
    if not stepping.may_recur(module):
        return None
    rows = observations.observations if isinstance(observations, Buffer) else as_batch(observations)
    few = take(rows, np.arange(stepping.TRIED) % len(rows))
    with undisturbed(module):
        return stepping.find_step(module, as_inputs(module, few))


@dataclass(frozen=True)
class RecurrentLayer:
    """A layer, or the `output`, of a module that may carry a state through an episode."""

    module: nn.Module
    layer: str | None
    output: bool = False

    def __call__(self, observations: Any) -> NDArray[Any]:
        module, layer = self.module, self.layer
        if (advance := step_of(module, observations)) is None:
            rows = observations.observations if isinstance(observations, Buffer) else observations
            return as_function(_Tapped(module, layer), layer or "the last hidden layer")(rows)

        def step(batch: NDArray[Any], state: Any) -> tuple[Tensor, Any]:
            result, state = advance(as_inputs(module, batch), state)
            whole = layer is None and (self.output or tap.value is None)
            return single_tensor(
                stepping.first_tensor(result if whole else tap.value), layer
            ), state

        tap = Tap(_watched(module, layer), layer)
        with tap, undisturbed(module), stepping.attributes_kept(module):
            return along_episodes(observations, step)


def layer_encoder(module: nn.Module, layer: str | None = None) -> Callable[[Any], NDArray[Any]]:
    """An encoder that reads one layer of a live module: by default, the last hidden one.

    Using it changes neither the module's weights, nor its mode, nor torch's random numbers. A
    module without `forward` is run by a method such as `get_action_and_value`.

    Args:
        module: A torch module that takes a batch of observations, and any state that it carries.
        layer: A name from `module.named_modules()`.

    Returns:
        A function from a batch of n observations to that layer's output, of shape (n, k).
        For a recurrent module give it a `Buffer`: the state starts afresh in each episode.
    """
    if not isinstance(module, nn.Module) or isinstance(module, ScriptModule):
        raise InputError(
            f"A {type(module).__name__} has no layers to read. Give a torch module that is not "
            "scripted, or use statemetric.sb3.agent_encoder for a Stable-Baselines3 agent."
        )
    if layer is not None:
        find_layer(module, layer)
    if stepping.may_recur(module):
        return RecurrentLayer(module, layer)
    return as_function(_Tapped(module, layer), layer or "the last hidden layer")
