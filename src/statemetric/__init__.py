"""Measure and learn state representations for reinforcement learning.

Public names load on first use, so that nothing imports torch until something trains.
"""

import importlib
from typing import TYPE_CHECKING, Any

import gymnasium

if TYPE_CHECKING:
    from statemetric.buffers.buffer import Buffer as Buffer
    from statemetric.buffers.overlap import overlap as overlap
    from statemetric.comparison.main import compare as compare
    from statemetric.envs.wrappers import SuperfluousFeature as SuperfluousFeature
    from statemetric.errors import InputError as InputError
    from statemetric.errors import Notice as Notice
    from statemetric.estimates.learned import LearnedMetric as LearnedMetric
    from statemetric.integrations.wrappers import encode_observations as encode_observations
    from statemetric.learn.encoder import Encoder as Encoder
    from statemetric.learn.encoder import load_encoder as load_encoder
    from statemetric.learn.estimation import learn_metric as learn_metric
    from statemetric.learn.layers import layer_encoder as layer_encoder
    from statemetric.learn.training import train_encoder as train_encoder
    from statemetric.mdp.model import MDP as MDP
    from statemetric.metrics.metric import Metric as Metric
    from statemetric.metrics.solve import bisimulation_metric as bisimulation_metric
    from statemetric.progress import show_progress as show_progress
    from statemetric.scores.scoring import score as score
    from statemetric.sources import collect as collect
    from statemetric.sources import load_buffer as load_buffer
    from statemetric.sources import load_mdp as load_mdp
    from statemetric.sources import load_metric as load_metric
    from statemetric.sources import make_env as make_env

__version__ = "0.1.0"

_HOMES = {
    "Buffer": "buffers.buffer",
    "Encoder": "learn.encoder",
    "InputError": "errors",
    "LearnedMetric": "estimates.learned",
    "MDP": "mdp.model",
    "Metric": "metrics.metric",
    "Notice": "errors",
    "SuperfluousFeature": "envs.wrappers",
    "bisimulation_metric": "metrics.solve",
    "collect": "sources",
    "compare": "comparison.main",
    "encode_observations": "integrations.wrappers",
    "layer_encoder": "learn.layers",
    "learn_metric": "learn.estimation",
    "load_buffer": "sources",
    "load_encoder": "learn.encoder",
    "load_mdp": "sources",
    "load_metric": "sources",
    "make_env": "sources",
    "overlap": "buffers.overlap",
    "score": "scores.scoring",
    "show_progress": "progress",
    "train_encoder": "learn.training",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


for _name, _entry, _steps in (
    ("XYSquares", "xysquares:XYSquares", 500),
    ("Gridworld", "gridworld:Gridworld", 100),
    ("Hallway", "hallway:Hallway", 100),
):
    gymnasium.register(
        f"statemetric/{_name}-v0", f"{__name__}.envs.{_entry}", max_episode_steps=_steps
    )
