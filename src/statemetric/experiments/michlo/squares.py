"""The one-agent XYSquares of Fig. 3, and the encoders that are compared in it."""

from functools import lru_cache
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from statemetric.buffers.buffer import Buffer
from statemetric.buffers.collecting import collect_from
from statemetric.encoders.encoder import Encoder
from statemetric.envs.xysquares import XYSquares
from statemetric.mdp.model import MDP
from statemetric.methods.training import train_encoder
from statemetric.scores.scoring import score

# The authors draw Ada-GVAE's pairs from the true factors, so it is supervised here too.
ENCODERS: dict[str, tuple[str, dict[str, Any]]] = {
    "β-VAE": ("beta-vae", {}),
    "Ada-GVAE": ("ada-gvae", {"supervised": True}),
    "β-TVAE temporal": ("beta-tvae", {}),
    "β-TVAE supervised": ("beta-tvae", {"supervised": True}),
    "Ada-TVAE temporal": ("ada-tvae", {}),
    "Ada-TVAE supervised": ("ada-tvae", {"supervised": True, "omega": 0.5}),
    "Ada-TVAE temporal, ω = 0.5": ("ada-tvae", {"omega": 0.5}),
    "Ada-TVAE temporal, blend": ("ada-tvae", {"ada": "blend"}),
    "Ada-TVAE supervised, blend": ("ada-tvae", {"supervised": True, "ada": "blend"}),
    "Ada-TVAE temporal, actions": ("ada-tvae", {"ada": "actions"}),
}
IN_THE_PAPER = tuple(ENCODERS)[:6]
AUTHORS = {"network": "paper", "anneal": False, "weight_decay": 0.0}


def training(scale: str, method: str, supervised: bool = False) -> dict[str, Any]:
    if scale != "paper":
        return {"steps": 10 if scale == "quick" else 1200}
    settings = {"steps": 10_000, "batch": 64, "rate": 1e-4, "beta": 1e-4, "standardise": False}
    if "tvae" in method:
        settings |= {"beta": 1e-3, "alpha": 1.0}
        settings |= {} if supervised else {"window": 16, "both_ways": False}
    return AUTHORS | settings


def model(step_size: int = 8, positions: int = 8) -> MDP:
    mdp = XYSquares(step_size, positions=positions).mdp
    assert mdp is not None
    return mdp


@lru_cache(maxsize=1)
def walk(scale: str, seed: int, step_size: int = 8, positions: int = 8) -> Buffer:
    env = gym.make("statemetric/XYSquares-v0", step_size=step_size, positions=positions)
    return collect_from(env, 300 if scale == "quick" else 20_000, seed)


def trained(name: str, scale: str, seed: int, device: str) -> Encoder:
    method, settings = ENCODERS[name]
    mdp = model()
    assert mdp.observations is not None
    buffer = (
        Buffer(mdp.observations, factors=mdp.factors)
        if settings.get("supervised")
        else walk(scale, seed)
    )
    settings = training(scale, method, settings.get("supervised", False)) | settings
    return train_encoder(buffer, method, seed, device=device, **settings)


def rank_correlation(latents: NDArray[Any], factors: Any) -> float:
    """Spearman between L1 factor and Euclidean latent distances; 0 where it is undefined."""
    return score(latents, factors=np.asarray(factors), dci=False)["factors"]["spearman"] or 0.0
