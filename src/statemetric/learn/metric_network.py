"""Where observations do not repeat, behavioural distance is the distance between networks' outputs.

For the standard metric each action has its own coordinates, trained on Castro's (2020) sampled
update, and the largest of their L1 distances is the estimate. Castro takes that maximum against the
previous estimate instead, from which an error upwards never recovers. MICo has one set of
coordinates, and two more outputs: the self-distance and the expected reward.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from statemetric.buffers.buffer import Buffer, Selected
from statemetric.buffers.observations import Rows
from statemetric.estimates.steps import Steps, alike_pairs
from statemetric.files.atomic import PathLike
from statemetric.learn.encoder import Encoder, from_description
from statemetric.learn.methods.base import Batch, Method
from statemetric.learn.methods.critic import SlowEncoder, step_sampler
from statemetric.learn.run import Run

COORDINATES, PARTNERS = 16, 8
DEFAULTS = {"steps": 3000, "batch": 128, "weight_decay": 0.0, "rate": 2e-3}


@dataclass(frozen=True, eq=False)
class Network:
    encoder: Encoder

    def points(self, observations: Rows) -> NDArray[Any]:
        return _coordinates(self.encoder.encode(observations))

    def distance(self, first: NDArray[Any], second: NDArray[Any]) -> NDArray[Any]:
        return (np.abs(first - second) @ np.ones(COORDINATES, np.float32)).max(-1)

    def arrays(self) -> dict[str, Any]:
        weights = {f"weights/{k}": v.cpu().numpy() for k, v in self.encoder.state_dict().items()}
        return weights | {"encoder": json.dumps(self.encoder.description())}


def stored_network(arrays: Mapping[str, Any], source: PathLike) -> Network:
    encoder = from_description(json.loads(str(arrays["encoder"])), source)
    names = encoder.state_dict()
    encoder.load_state_dict({name: torch.tensor(arrays[f"weights/{name}"]) for name in names})
    return Network(encoder.eval())


def _coordinates(outputs: Any) -> Any:
    """(rows, sets, COORDINATES), without MICo's two further outputs."""
    sets = outputs.shape[1] // COORDINATES
    return outputs[:, : sets * COORDINATES].reshape(len(outputs), sets, COORDINATES)


def _sides(
    kind: str, c_t: float, now: Tensor, then: Tensor, steps: Steps, rows: NDArray[np.int64]
) -> tuple[Tensor, Tensor]:
    """For pairs of steps: the network's distance, and what the sampled update makes of it.

    The absorbing state is the origin, and each step is also paired with it.
    """
    size, standard, device = len(rows), kind == "standard", now.device
    first, second = alike_pairs(steps.actions[rows] if standard else None, size, PARTNERS)
    first, second = np.append(first, np.arange(size)), np.append(second, np.full(size, size))

    def ends(values: Tensor) -> tuple[Tensor, Tensor]:
        padded = torch.cat([values, torch.zeros_like(values[:1])])
        one, other = (padded.index_select(0, torch.tensor(i, device=device)) for i in (first, second))
        return one, other

    def apart(values: Tensor) -> Tensor:
        return torch.sub(*ends(values)).abs()

    then = then * torch.tensor(~steps.ends[rows], device=device)[:, None]
    future = apart(_coordinates(then)).sum(-1).amax(-1)
    if standard:
        own = _coordinates(now)[np.arange(size), steps.actions[rows]]
        rewards = now.new_tensor(steps.rewards[rows] / steps.reward_scale)
        return apart(own).sum(-1), apart(rewards) + c_t * future
    found = apart(now[:, :COORDINATES]).sum(-1) + torch.add(*ends(now[:, -2])) / 2
    future = future + torch.add(*ends(then[:, -2])) / 2
    return found, apart(now[:, -1].detach()) + c_t * future


def _method(kind: str, held_out: NDArray[np.int64]) -> Method:
    def loss(batch: Batch) -> dict[str, Tensor]:
        now, then, steps = batch.latents[0], batch.head(batch), batch.context.steps
        found, wanted = _sides(kind, batch.settings.gamma, now, then[1], steps, batch.rows[0])
        terms = {"distance": (found - wanted).square().mean()}
        if kind == "mico":
            terms["reward"] = (now[:, -1] - batch.rewards).square().mean()
        return terms

    def sampler(buffer: Buffer, settings: Any) -> Any:
        return step_sampler(buffer, settings, without=held_out)

    return Method(f"the {kind} metric", "", sampler, loss, DEFAULTS, False, SlowEncoder)


def fit_network(
    buffer: Buffer,
    steps: Steps,
    held_out: NDArray[np.int64],
    kind: str,
    c_t: float,
    seed: int,
    device: str,
    settings: Mapping[str, Any],
) -> tuple[Network, tuple[NDArray[np.float64], NDArray[np.float64]]]:
    """The network, in units of the largest reward, and both sides of held-out updates."""
    outputs = steps.n_actions * COORDINATES if kind == "standard" else COORDINATES + 2
    method = replace(_method(kind, held_out), defaults=DEFAULTS | {"latents": outputs, "gamma": c_t})
    run = Run(buffer, method, seed, device, settings)
    run.advance()
    encoder = run.result().cpu()
    now, then = (
        torch.from_numpy(encoder.encode(Selected(buffer.observations, rows)))
        for rows in (held_out, held_out + 1)
    )
    found, wanted = _sides(kind, c_t, now, then, steps, held_out)
    return Network(encoder), (found.double().numpy(), wanted.double().numpy())
