"""Encoders that are worse on purpose: stopped early, or damaged afterwards."""

import copy
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import nn

from statemetric.agents.observations import Representation
from statemetric.comparison.methods import ComparedMethod, representation
from statemetric.comparison.plan import Plan
from statemetric.encoders.encoder import Encoder
from statemetric.experiments.base import Row
from statemetric.experiments.buffer_only import entry
from statemetric.experiments.buffer_only.environments import plan_of
from statemetric.methods.training import train_encoder

SHARES = (0.05, 0.3)  # of the leaderboard's updates
RANK_LEFT, SHAKE = 2, 0.7
Damage = Callable[[list[nn.Linear], torch.Generator], None]


def _collapse(layers: list[nn.Linear], generator: torch.Generator) -> None:
    """Only two random directions of the latents are left."""
    last = layers[-1]
    kept = torch.linalg.qr(torch.randn(last.out_features, RANK_LEFT, generator=generator))[0]
    for weights in (last.weight, last.bias):
        weights.copy_(kept @ (kept.T @ weights))


def _shake(layers: list[nn.Linear], generator: torch.Generator) -> None:
    for weight in (layer.weight for layer in layers):
        weight += SHAKE * weight.std() * torch.randn(weight.shape, generator=generator)


@dataclass
class _Ready(ComparedMethod):
    encoder: Encoder

    def make(self, plan: Plan, seed: int, device: str) -> Representation:
        return representation(self.encoder, "offline", None)


@torch.no_grad()
def damaged(encoder: Encoder, damage: Damage, seed: int) -> Encoder:
    made = copy.deepcopy(encoder)
    layers = [layer for layer in made.network.modules() if isinstance(layer, nn.Linear)]
    damage(layers, torch.Generator().manual_seed(seed))
    return made


def run(world: str, scale: str, seed: int, device: str) -> list[Row]:
    steps, updates, effort, _ = entry.BUDGETS[scale]
    buffer = plan_of(world, steps, updates, effort, seed).training
    earliest, early = (
        train_encoder(buffer, "controllable", seed, device=device, steps=count, batch=128).cpu()
        for count in (max(1, round(share * updates)) for share in SHARES)
    )
    encoders = {"earliest": earliest, "early": early}
    encoders |= {
        "collapsed": damaged(early, _collapse, seed),
        "shaken": damaged(early, _shake, seed),
    }
    return [
        row
        for name, encoder in encoders.items()
        for row in entry.run(world, name, _Ready(encoder), scale, seed, device)
    ]
