"""Encoders with memory give the same latents however they are taken through an episode."""

from copy import deepcopy
from dataclasses import replace
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.vector import AutoresetMode
from numpy.testing import assert_allclose, assert_array_equal
from stable_baselines3.common.vec_env import DummyVecEnv

import statemetric as sm
from statemetric.agents.observations import ShowLatents
from statemetric.encoders import encoder as encoder_module
from statemetric.encoders.memory import GRUMemory
from statemetric.sb3 import policy_kwargs

spaces = gym.spaces
MIXED = spaces.Dict(a=spaces.Discrete(3, start=2), b=spaces.Box(-1, 1, (2,)))
IMAGE = spaces.Box(0, 255, (16, 16, 3), np.uint8)
SPACES = {
    "vector": (spaces.Box(-1, 1, (3,)), spaces.Discrete(3, start=1)),
    "category": (spaces.Discrete(5), spaces.Box(-1, 1, (1,))),
    "dict": (MIXED, spaces.Tuple((spaces.MultiDiscrete([2, 3]), spaces.Box(-1, 1, (2,))))),
    "camera": (spaces.Dict(camera=IMAGE, joints=MIXED["b"]), spaces.MultiBinary(2)),
}


class Noise(gym.Env):
    def __init__(self, kind="vector"):
        self.observation_space, self.action_space = deepcopy(SPACES[kind])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(1000)))
        return self.observation_space.sample(), {}

    def step(self, action):
        ended = self.np_random.random() < 0.2
        return self.observation_space.sample(), self.np_random.random(), ended, False, {}


@pytest.fixture(scope="module")
def encoder():
    return sm.train_encoder(sm.collect(Noise(), 100), memory=True, steps=2, sequence_length=8)


@pytest.mark.parametrize("size", [8, 3])
def test_the_compiled_gru_and_its_gradients_are_those_of_torch(size):
    generator = torch.Generator().manual_seed(0)
    memory = GRUMemory(4, 2, size, generator)
    features, previous, weights = (torch.randn(30, k, generator=generator) for k in (4, 2, size))
    resets, state = torch.rand(30, generator=generator) < 0.2, torch.ones(size) / 2
    resets[0] = False
    found = []
    for kind in (torch.float32, torch.float64):  # the second goes through `torch.nn.GRU`
        x = features.to(kind).detach().requires_grad_()
        states = memory.to(kind).along(x, previous.to(kind), resets, state.to(kind))
        gradients = torch.autograd.grad((states * weights).sum(), [x, *memory.parameters()])
        found.append([states.detach(), *gradients])
    for ours, theirs in zip(*found, strict=True):
        assert_allclose(ours, theirs, atol=1e-5)


@pytest.mark.filterwarnings("ignore::statemetric.Notice")
@pytest.mark.parametrize("kind", SPACES)
@pytest.mark.parametrize("method", [None, "frame-stack"])
def test_a_saved_encoder_gives_the_same_latents_in_a_buffer_and_in_an_environment(
    tmp_path, monkeypatch, kind, method
):
    buffer = sm.collect(Noise(kind), 40)
    settings = {} if method else {"steps": 2, "batch": 16, "sequence_length": 4}
    trained = sm.train_encoder(buffer, method, memory=True, **settings)
    wanted = trained.encode(buffer)
    trained.save(tmp_path / "encoder")
    encoder = sm.load_encoder(tmp_path / "encoder")
    for wrap in (sm.encode_observations, ShowLatents):
        shown = sm.collect(wrap(Noise(kind), encoder), 40).observations
        assert_allclose(shown, wanted, atol=1e-4)
    in_threes = [slice(at, at + 3) for at in range(0, len(buffer), 3)]
    monkeypatch.setattr(encoder_module, "chunks", lambda *_: in_threes)
    assert_allclose(encoder.encode(buffer), wanted, atol=1e-4)


@pytest.mark.parametrize("mode", [*AutoresetMode, "sb3"])
def test_vector_environments_carry_each_state_through_its_own_episodes(encoder, mode):
    def make():
        if mode == "sb3":
            return DummyVecEnv([Noise] * 3)
        return gym.vector.SyncVectorEnv([Noise] * 3, autoreset_mode=mode)

    buffer = sm.collect(make(), 90)
    shown = sm.collect(sm.encode_observations(make(), encoder), 90)
    assert buffer.episode_starts.sum() > 9
    assert_allclose(shown.observations, encoder.encode(buffer), atol=1e-5)


def test_latents_depend_on_past_actions_of_the_same_episode_alone(encoder):
    buffer = sm.collect(Noise(), 60, 1)
    row = int(np.argmax(buffer.steps_left >= 3))
    actions = buffer.actions.copy()
    actions[row], actions[buffer.steps_left == 0] = actions[row] % 3 + 1, -7
    changed = (encoder.encode(replace(buffer, actions=actions)) != encoder.encode(buffer)).any(1)
    assert_array_equal(np.flatnonzero(changed), row + 1 + np.arange(buffer.steps_left[row]))


def test_the_frame_stack_is_gymnasiums(cartpole):
    stack = sm.train_encoder(cartpole, "frame-stack", frames=3, actions=False, standardise=False)
    env = gym.wrappers.FrameStackObservation(gym.make("CartPole-v1"), 3, padding_type="zero")
    assert_array_equal(stack.encode(cartpole), sm.collect(env, 600).observations.reshape(-1, 12))


def test_what_has_no_history_is_refused(encoder):
    buffer = sm.collect(Noise(), 20)
    with pytest.raises(sm.InputError, match="has memory"):
        encoder.encode(buffer.observations)
    with pytest.raises(sm.InputError, match="episode boundaries"):
        encoder.encode(sm.Buffer(buffer.observations))
    with pytest.raises(sm.InputError, match="past actions"):
        encoder.encode(replace(buffer, actions=None))
    with pytest.raises(sm.InputError, match="actions must be whole numbers from 1 to 3"):
        encoder.encode(replace(buffer, actions=buffer.actions + 1))
    with pytest.raises(sm.InputError, match="encode_observations"):
        policy_kwargs(encoder)


def test_a_stored_encoder_gives_the_latents_that_it_gave():
    folder = Path(__file__).parents[1] / "stored" / "v3"
    encoder, buffer = sm.load_encoder(folder / "memory"), sm.collect("CartPole-v1", 40)
    assert_allclose(encoder.encode(buffer), np.load(folder / "memory-latents.npy"), atol=1e-4)
