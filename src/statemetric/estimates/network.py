"""Where observations do not repeat, behavioural distance is the distance between network outputs.

Castro's (2020) sampled update takes a maximum over actions. A network cannot take one against its
own previous estimate, as an error upwards would never recover, so it fits an upper expectile of the
updates instead. MICo's update is a mean, and needs two more outputs: the self-distance and the
expected reward.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import mse_loss, pad

from statemetric.buffers.buffer import Buffer, Selected
from statemetric.buffers.observations import Rows
from statemetric.buffers.steps import Steps
from statemetric.encoders.encoder import Encoder, from_description
from statemetric.files.atomic import PathLike
from statemetric.learn.run import Run
from statemetric.methods.base import Batch, Method
from statemetric.methods.critic import SlowEncoder, step_sampler

COORDINATES, MOST_HELD_OUT = 32, 1000
EXPECTILE = 0.9  # nearer to 1 is nearer to the maximum, but feeds on the network's own noise
INITIAL_SCALE = 0.05  # the fixed point is approached from below, as in the table
DEFAULTS = {"batch": 128, "weight_decay": 0.0, "rate": 2e-3}


@dataclass(frozen=True, eq=False)
class Network:
    encoder: Encoder

    def points(self, observations: Rows) -> NDArray[Any]:
        return self.encoder.encode(observations)[:, :COORDINATES]

    def distance(self, first: NDArray[Any], second: NDArray[Any]) -> NDArray[Any]:
        return np.linalg.norm(first - second, axis=-1)

    def arrays(self) -> dict[str, Any]:
        weights = {f"weights/{k}": v.cpu().numpy() for k, v in self.encoder.state_dict().items()}
        return weights | {"encoder": json.dumps(self.encoder.description())}


def stored_network(arrays: Mapping[str, Any], source: PathLike) -> Network:
    encoder = from_description(json.loads(str(arrays["encoder"])), source)
    names = encoder.state_dict()
    encoder.load_state_dict({name: torch.tensor(arrays[f"weights/{name}"]) for name in names})
    return Network(encoder.eval())


def _sides(
    kind: str, c_t: float, now: Tensor, then: Tensor, steps: Steps, rows: NDArray[np.int64]
) -> tuple[Tensor, Tensor]:
    """For pairs of steps: the network's distance, and what the sampled update makes of it.

    The absorbing state is the origin. It joins the steps as one more, which takes every action.
    """
    paid = now.new_tensor(steps.rewards[rows] / steps.reward_scale)[:, None]
    then = then * now.new_tensor(~steps.ends[rows])[:, None]
    now, then, paid = (pad(values, (0, 0, 0, 1)) for values in (now, then, paid))
    found, future = (torch.cdist(z[:, :COORDINATES], z[:, :COORDINATES]) for z in (now, then))
    paired = ~np.eye(len(now), dtype=bool)
    if kind == "standard":
        actions, idle = steps.actions[rows], steps.ahead[rows] == rows
        paired[:-1, :-1] &= (actions[:, None] == actions) | idle | idle[:, None]
    else:
        found = found + (now[:, -2, None] + now[:, -2]) / 2
        future = future + (then[:, -2, None] + then[:, -2]) / 2
        paid = now[:, -1:].detach()
    largest = 2 / (1 - c_t)  # rewards lie within 1 of 0
    wanted = ((paid - paid.T).abs() + c_t * future).clamp(max=largest)
    chosen = torch.from_numpy(paired).to(now.device)
    return found[chosen], wanted[chosen]


def _method(kind: str, c_t: float, held_out: NDArray[np.int64]) -> Method:
    def loss(batch: Batch) -> dict[str, Tensor]:
        now, then, steps = batch.latents[0], batch.head(batch)[1], batch.context.steps
        found, wanted = _sides(kind, c_t, now, then, steps, batch.rows[0])
        errors = (wanted - found).square()
        if kind == "mico":
            return {"distance": errors.mean(), "reward": mse_loss(now[:, -1], batch.rewards)}
        return {"distance": (torch.where(wanted > found, EXPECTILE, 1 - EXPECTILE) * errors).mean()}

    def sampler(buffer: Buffer, settings: Any) -> Any:
        return step_sampler(buffer, settings, without=held_out)

    defaults = DEFAULTS | {"latents": COORDINATES + 2 * (kind == "mico")}
    return Method(f"the {kind} metric", "", sampler, loss, defaults, False, SlowEncoder)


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
    held_out = held_out[:MOST_HELD_OUT]
    run = Run(buffer, _method(kind, c_t, held_out), seed, device, settings)
    with torch.no_grad():
        run.encoder.network[-1].get_parameter("weight").mul_(INITIAL_SCALE)
    run.advance()
    encoder = run.result().cpu()
    now, then = (
        torch.from_numpy(encoder.encode(Selected(buffer.observations, rows)))
        for rows in (held_out, held_out + 1)
    )
    found, wanted = _sides(kind, c_t, now, then, steps, held_out)
    return Network(encoder), (found.double().numpy(), wanted.double().numpy())
