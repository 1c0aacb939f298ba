"""A DQN's hidden layer, learned offline from a buffer. In `compare` it can learn by acting."""

from dataclasses import dataclass

from statemetric.encoders.networks import MakeNetwork
from statemetric.errors import InputError, check_choice
from statemetric.learn.method import NETWORKS, unless_set
from statemetric.learn.objective import Objective, Setup
from statemetric.methods.critic import Critic, ValueBased


@dataclass(frozen=True, kw_only=True)
class DQN(ValueBased):
    """The hidden layer of a trained DQN.

    Attributes:
        acting: Whether it learns online in `compare`, where there is an environment.
    """

    name = "dqn"
    target = "q_star"
    networks = ("layer", *NETWORKS)
    steps: int = unless_set(5000)
    batch: int | None = unless_set(64)
    rate: float = unless_set(1e-3)
    weight_decay: float = unless_set(0.0)
    latents: int = unless_set(64)
    network: str | MakeNetwork = "layer"
    standardise: bool = unless_set(False)
    gamma: float = unless_set(0.99)
    acting: bool = True

    def _check(self) -> None:
        super()._check()
        check_choice("acting", self.acting, (True, False))

    def objective(self, setup: Setup) -> Objective:
        if not setup.discrete:
            raise InputError("DQN needs discrete actions, one whole number per step.")
        if not self.value_weight:
            raise InputError("A DQN learns from its values, so value_weight must be above 0.")
        return Critic(setup, self, hidden=())  # the latents are the hidden layer
