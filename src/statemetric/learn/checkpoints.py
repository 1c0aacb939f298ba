"""The state of a training run in one safetensors file, so that it can resume after a kill."""

import json
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import nn

from statemetric.errors import InputError
from statemetric.files.archives import check_version
from statemetric.files.atomic import atomic_file

FORMAT_VERSION = 1


def save(
    path: Path, model: nn.Module, optimiser: torch.optim.Optimizer, facts: dict[str, Any]
) -> None:
    tensors = {f"model/{name}": value for name, value in model.state_dict().items()}
    for number, state in optimiser.state_dict()["state"].items():
        tensors |= {f"optimiser/{number}/{name}": value for name, value in state.items()}
    tensors = {name: value.cpu().contiguous() for name, value in tensors.items()}
    metadata = {"facts": json.dumps(facts | {"format_version": FORMAT_VERSION})}
    with atomic_file(path) as file:
        file.write(safetensors.torch.save(tensors, metadata))


def restore(
    path: Path, model: nn.Module, optimiser: torch.optim.Optimizer, run: Any
) -> dict[str, Any]:
    """Load the state, if the checkpoint belongs to this `run`, and return its facts."""
    try:
        with safetensors.safe_open(path, "pt") as file:
            facts: dict[str, Any] = json.loads(file.metadata()["facts"])
            tensors = {name: file.get_tensor(name).clone() for name in list(file.keys())}
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"{path} is not a checkpoint. Move it away, or choose another path."
        ) from error
    check_version(path, facts.get("format_version"), FORMAT_VERSION)
    # A setting that the checkpoint does not name is newer than it, and at its default.
    if differing := [key for key in run if facts["run"].get(key, run[key]) != run[key]]:
        raise InputError(
            f"{path} is the checkpoint of a run with another {differing[0]}. "
            "Repeat that run's settings to resume it, or delete the file to start afresh."
        )
    model.load_state_dict(
        {k.removeprefix("model/"): v for k, v in tensors.items() if k.startswith("model/")}
    )
    state = optimiser.state_dict()
    parameters = optimiser.param_groups[0]["params"]
    for key, value in tensors.items():
        if key.startswith("optimiser/"):
            _, number, name = key.split("/")
            # The fused update walks raw memory, so moments must be laid out as their weights are.
            laid_out = (
                torch.empty_like(parameters[int(number)]).copy_(value) if value.ndim else value
            )
            state["state"].setdefault(int(number), {})[name] = laid_out
    optimiser.load_state_dict(state)
    return facts
