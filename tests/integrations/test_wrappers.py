import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.vector import AutoresetMode
from numpy.testing import assert_allclose
from torch import nn

import statemetric as sm


@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
def test_a_vector_environment_shows_latents_even_as_episodes_end(mode):
    plain, wrapped = (
        gym.make_vec("CartPole-v1", 2, "sync", {"autoreset_mode": mode}) for _ in range(2)
    )
    wrapped = sm.encode_observations(wrapped, lambda batch: 2 * batch[:, :3])
    assert_allclose(wrapped.reset(seed=0)[0], 2 * plain.reset(seed=0)[0][:, :3])
    for _ in range(15):
        (latents, *_, info), (observations, *_, truth) = (
            env.step(np.ones(2, int)) for env in (wrapped, plain)
        )
        assert latents in wrapped.observation_space
        assert_allclose(latents, 2 * observations[:, :3])
        for i in np.flatnonzero(truth.get("_final_obs", ())):
            assert_allclose(info["final_obs"][i], 2 * truth["final_obs"][i][:3])


def test_reading_a_layer_leaves_the_module_and_the_generator_alone(cartpole):
    network = nn.Sequential(
        nn.Linear(4, 5), nn.ReLU(inplace=True), nn.BatchNorm1d(5), nn.Dropout(), nn.Linear(5, 2)
    )
    before = torch.get_rng_state()
    first = sm.layer_encoder(network, "0")(cartpole.observations)
    assert_allclose(first, network[0](torch.tensor(cartpole.observations)).detach(), atol=1e-6)
    assert_allclose(sm.layer_encoder(network)(cartpole.observations), first.clip(0), atol=1e-4)
    assert network.training
    assert network[2].num_batches_tracked == 0
    assert torch.equal(before, torch.get_rng_state())


class TwoHeads(nn.Module):
    """Has no forward, like CleanRL's agents."""

    def __init__(self):
        super().__init__()
        self.trunk = nn.Sequential(nn.Linear(4, 4), nn.Tanh())
        self.actor = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 2))
        self.critic = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 1))


class Scaling(TwoHeads):
    def get_action_and_value(self, x, action=None):
        hidden = self.trunk(x / 255)
        return self.actor(hidden), self.critic(hidden)


@torch.inference_mode()
def test_a_module_without_forward_is_run_as_its_agent_runs_it(cartpole):
    agent, x = Scaling(), torch.tensor(cartpole.observations)
    hidden = agent.trunk(x / 255)
    assert_allclose(sm.layer_encoder(agent, "trunk")(x), hidden)
    assert_allclose(sm.layer_encoder(agent)(x), agent.actor[:2](hidden))
    with pytest.raises(sm.InputError, match="its input is not known"):
        sm.layer_encoder(TwoHeads(), "critic.1")(x)


@torch.no_grad()
def test_the_layers_of_a_compiled_network_that_has_run_are_read(cartpole):
    network, x = Scaling(), torch.tensor(cartpole.observations)
    network.forward = lambda x: network.actor(network.trunk(x))
    compiled = torch.compile(network, backend="eager").eval()
    compiled(x)
    assert_allclose(sm.layer_encoder(compiled, "_orig_mod.trunk")(x), network.trunk(x))
    assert_allclose(sm.layer_encoder(compiled)(x), network.actor[:2](network.trunk(x)))


@pytest.mark.parametrize(
    ("module", "cause"),
    [
        (nn.Sequential(nn.Linear(3, 2)), "cannot be run on these observations"),
        (nn.Bilinear(4, 4, 1), "cannot be run on these observations"),
        (nn.ModuleDict({"body": nn.Linear(4, 2)}), "one of its parts: body"),
        (print, "no layers to read"),
    ],
)
def test_a_module_that_cannot_be_run_is_named(cartpole, module, cause):
    with pytest.raises(sm.InputError, match=cause):
        sm.layer_encoder(module)(cartpole.observations)
