"""What the default with memory keeps, and which other methods can have memory."""

from dataclasses import dataclass, replace

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

import statemetric as sm
from statemetric.experiments.memory import tasks
from statemetric.methods.registry import METHODS

pytestmark = pytest.mark.filterwarnings("ignore::statemetric.Notice")
BRIEF = {"steps": 2, "batch": 16, "sequence_length": 16}


def test_it_keeps_a_cue_until_the_reward_depends_on_it(monkeypatch):
    monkeypatch.setattr(tasks, "DELAY", 6)
    buffer, fresh = (sm.collect(tasks.Cue(), 2100, seed) for seed in (0, 1))
    small = {"batch": 128, "sequence_length": 8, "memory_size": 16, "latents": 4}
    encoder, asked = (
        sm.train_encoder(buffer, memory=True, steps=100, **small),
        fresh.steps_left == 1,
    )
    z, cues = encoder.encode(fresh)[asked], fresh.factors[asked].ravel()
    assert tasks.probe_accuracy((z[:150], cues[:150]), (z[150:], cues[150:])) > 0.97
    # Without the cue, this loss could not fall below 0.2.
    assert np.mean([point["reward"] for point in encoder.info["curve"][-5:]]) < 0.1


@pytest.mark.parametrize("lacking", [["rewards"], ["actions"], ["actions", "rewards"]])
@pytest.mark.parametrize("method", [None, "frame-stack"])
def test_episodes_are_all_that_it_needs(cartpole, method, lacking):
    buffer = replace(cartpole, **dict.fromkeys(lacking))
    encoder = sm.train_encoder(buffer, method, memory=True, **({} if method else BRIEF))
    assert np.isfinite(encoder.encode(buffer)).all()
    assert bool(encoder.previous.parts) == ("actions" not in lacking)


def test_actions_can_be_left_out(cartpole):
    encoder = sm.train_encoder(cartpole, memory=True, actions=False, **BRIEF)
    assert_array_equal(encoder.encode(cartpole), encoder.encode(replace(cartpole, actions=None)))


@pytest.mark.parametrize("name", sorted({*METHODS} - {"raw", "random", "frame-stack", "dqn-bisim"}))
def test_a_method_trains_with_memory_or_says_why_it_cannot(cartpole, name):
    if METHODS[name].memory_obstacle and name != "salient":
        with pytest.raises(sm.InputError, match="cannot have memory"):
            sm.method(name, memory=True)
        return
    encoder = sm.train_encoder(cartpole, name, memory=True, **BRIEF | {"sequence_length": 64})
    changed = cartpole.observations.copy()
    changed[0] += 1
    before, after = (
        encoder.encode(replace(cartpole, observations=x)) for x in (cartpole.observations, changed)
    )
    assert (before[1] != after[1]).any()


@dataclass(frozen=True)
class Falling(sm.Method):
    """Its one latent is 1 where the episode is about to terminate."""

    needs = ("rewards",)

    def loss(self, latents, batch):
        return {"ending": (latents[0, :, 0] - batch.ends[0].float()).square().mean()}


def test_a_users_loss_and_network_train_a_memory():
    starts = np.arange(400) % 4 == 0  # every episode terminates in its third step
    blind = sm.Buffer(
        np.zeros((400, 1)),
        episode_starts=starts,
        rewards=np.zeros(400),
        terminations=np.roll(starts, 2),
    )
    method = Falling(network=lambda shape, outputs: torch.nn.Linear(*shape, outputs), latents=1)
    small = {"steps": 120, "rate": 0.03, "batch": 32, "sequence_length": 4, "memory_size": 8}
    latents = sm.train_encoder(blind, method, memory=True, **small).encode(blind)
    assert latents[:3, 0] == pytest.approx([0, 0, 1], abs=0.25)
