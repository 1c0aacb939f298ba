"""Reading encoders of formats 1 and 2, alone or inside metrics, checkpoints and saved agents.

Their network is one `Sequential` that reads all keys as one input. Weights are renamed while a
state dict loads, since Stable-Baselines3 loads those of a saved agent itself.
"""

import re
from collections.abc import Mapping
from typing import Any

from torch import nn

from statemetric.encoders.trunks import UserTrunk

_PARTS = {"slow_encoder": "target_encoder", "slow_values": "target_values", "chart": "embedding"}


def upgraded(description: Mapping[str, Any]) -> Mapping[str, Any]:
    if description["format_version"] >= 3:
        return description
    architecture = {**description["architecture"], "flat": True}
    return {"network_seed": 0, **description, "architecture": architecture}


def rename_statistics(state: dict[str, Any], prefix: str, trunk: str) -> None:
    for name in ("mean", "deviation"):
        if prefix + name in state:
            state[f"{prefix}{trunk}.{name}"] = state.pop(prefix + name)


def rename_layers(state: dict[str, Any], prefix: str, network: nn.Module) -> None:
    """The layers with weights were numbered, in the order in which they still run."""
    numbered = re.compile(re.escape(prefix) + r"(\d+)(\..+)")
    old = [match for key in state if (match := numbered.fullmatch(key))]
    numbers = sorted({int(match[1]) for match in old})
    # Matched from the end, since a user's trunk may have no weights.
    names = dict(zip(numbers[::-1], _weighted_layers(network)[::-1], strict=False))
    for match in old:
        if name := names.get(int(match[1])):
            state[prefix + name.removeprefix(".") + match[2]] = state.pop(match[0])


def _weighted_layers(module: nn.Module, path: str = "") -> list[str]:
    if isinstance(module, nn.Linear | nn.Conv2d | UserTrunk):
        return [path]
    children = module.named_children()
    return [found for name, part in children for found in _weighted_layers(part, f"{path}.{name}")]


def checkpoint_key(key: str) -> str:
    """A checkpoint of format 1 has one phase, its heads in a module, and a bare target critic."""
    key = re.sub(r"^model/head\.", "model/", key).replace("slow_values.", "slow_values.network.")
    return f"encoder/{key}"


def objective_key(key: str, objective: nn.Module) -> str:
    """Checkpoints of formats 1 and 2 have other names for some parts of our objectives."""
    part, dot, rest = key.partition(".")
    return key if hasattr(objective, part) else _PARTS.get(part, part) + dot + rest
