"""A DQN's hidden layer, learned offline from a buffer. In `compare` it can learn by acting."""

from dataclasses import dataclass

from statemetric.encoders.networks import NETWORKS, MakeNetwork
from statemetric.errors import InputError, check_choice
from statemetric.learn.objective import Objective, Setup
from statemetric.methods.critic import Critic, FromReward


@dataclass(frozen=True, kw_only=True)
class DQN(FromReward):
    """The hidden layer of a trained DQN."""

    name = "dqn"
    target = "q_star"
    networks = ("layer", *NETWORKS)
    steps: int = 5000
    batch: int | None = 64
    rate: float = 1e-3
    weight_decay: float = 0.0
    latents: int = 64
    network: str | MakeNetwork = "layer"
    standardise: bool = False
    gamma: float = 0.99
    acting: bool = True  # in `compare`, where there is an environment to act in

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("acting", self.acting, (True, False))

    def objective(self, setup: Setup) -> Objective:
        if not setup.discrete:
            raise InputError("DQN needs discrete actions, one whole number per step.")
        if not self.value_weight:
            raise InputError("A DQN learns from its values, so value_weight must be above 0.")
        return Critic(setup, self, hidden=())  # the latents are the hidden layer
