"""Any layer of any torch module as an encoder."""

from collections.abc import Callable
from typing import Any

from numpy.typing import NDArray
from torch import Tensor, nn

from statemetric.encoders.encoder import as_function
from statemetric.encoders.networks import undisturbed
from statemetric.errors import InputError


def find_layer(module: nn.Module, name: str) -> nn.Module:
    layers = {key: part for key, part in module.named_modules(remove_duplicate=False) if key}
    if name not in layers:
        raise InputError(f"There is no layer named {name!r}. Choose from: {', '.join(layers)}.")
    return layers[name]


def layer_output(module: nn.Module, layer: str | None, run: Callable[[], object]) -> Tensor:
    """What `layer` gives while `run` runs. Without a name: what the last linear layer is given."""
    seen: list[Any] = []

    def keep(value: Any) -> None:  # a copy, in case an in-place activation follows
        seen.append(value.clone() if isinstance(value, Tensor) else value)

    if layer is None:
        linear = (part for part in module.modules() if isinstance(part, nn.Linear))
        hooks = [part.register_forward_pre_hook(lambda _, given: keep(given[0])) for part in linear]
    else:
        hooks = [find_layer(module, layer).register_forward_hook(lambda _, __, out: keep(out))]
    try:
        with undisturbed(module):
            run()
    finally:
        for hook in hooks:
            hook.remove()
    if not seen or not isinstance(seen[-1], Tensor):
        name = "No linear layer" if layer is None else f"The layer {layer!r}"
        problem = "ran" if layer is None else "gives no single tensor" if seen else "did not run"
        raise InputError(f"{name} {problem} on these observations. Name another layer.")
    return seen[-1].flatten(1)


class _Tapped(nn.Module):
    def __init__(self, module: nn.Module, layer: str | None) -> None:
        super().__init__()
        self.module, self.layer = module, layer

    def forward(self, observations: Any) -> Tensor:
        return layer_output(self.module, self.layer, lambda: self.module(observations))


def layer_encoder(module: nn.Module, layer: str | None = None) -> Callable[[Any], NDArray[Any]]:
    """An encoder that reads one layer of a live module: by default, the last hidden one.

    Using it changes neither the module's weights, nor its mode, nor torch's random numbers.
    """
    if layer is not None:
        find_layer(module, layer)
    return as_function(_Tapped(module, layer), layer or "the last hidden layer")
