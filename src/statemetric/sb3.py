"""Stable-Baselines3: score or shape an agent's layer while it learns, or give it an encoder."""

from statemetric.errors import import_extra

import_extra("stable_baselines3", "sb3")

from statemetric.integrations.auxiliary_callback import AuxiliaryCallback  # noqa: E402
from statemetric.integrations.sb3 import agent_encoder, policy_kwargs  # noqa: E402
from statemetric.integrations.watching import ScoreCallback  # noqa: E402

__all__ = ["AuxiliaryCallback", "ScoreCallback", "agent_encoder", "policy_kwargs"]
