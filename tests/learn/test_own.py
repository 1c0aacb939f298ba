"""Methods and networks of the user's."""

import random
from dataclasses import dataclass, replace

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal
from torch import nn

import statemetric as sm
from statemetric.learn.method import METRIC_NEEDS, changed, with_defaults
from statemetric.methods.registry import METHODS


@dataclass(frozen=True)
class Inverse(sm.Method):
    """Tells the action from two latents."""

    steps: int = 150
    needs = ("actions",)

    def objective(self, setup):
        return Guess(setup)


class Guess(sm.Objective):
    def __init__(self, setup):
        super().__init__(setup)
        self.head = nn.Linear(2 * setup.encoder.n_latents, setup.action_size)

    def forward(self, batch):
        logits = self.head(torch.cat(tuple(self.latents(batch)), 1))
        return {"action": nn.functional.cross_entropy(logits, batch.actions[0])}


class Flat(nn.Module):
    def __init__(self, shape, outputs):
        super().__init__()
        self.first, self.norm = nn.LazyLinear(6), nn.LayerNorm(6)
        self.same, self.last = self.norm, nn.Linear(6, outputs)

    def forward(self, x):
        return self.last(self.norm(self.first(x.view(len(x), -1))))


def test_a_method_with_a_head_learns_from_a_buffer_without_rewards(cartpole):
    buffer = sm.Buffer(cartpole.observations, cartpole.episode_starts, cartpole.actions)
    before = torch.get_rng_state()
    first, again = (sm.train_encoder(buffer, Inverse()) for _ in range(2))
    assert first.info["method"] == "Inverse"
    assert first.info["curve"][0]["action"] > 0.5 > 0.1 > first.info["curve"][-1]["action"]
    assert first.info == again.info
    assert torch.equal(before, torch.get_rng_state())
    with pytest.raises(sm.InputError, match="learns from actions"):
        sm.train_encoder(sm.Buffer(cartpole.observations, cartpole.episode_starts), Inverse())


def test_a_network_starts_as_it_was_built_from_the_seed(cartpole):
    one, again, other = (sm.train_encoder(cartpole, "random", s, network=Flat) for s in (0, 0, 1))
    assert torch.equal(one.trunks["observation"].module.norm.weight, torch.ones(6))
    assert all(map(torch.equal, one.parameters(), again.parameters()))
    assert not torch.equal(next(one.parameters()), next(other.parameters()))


@pytest.mark.filterwarnings("ignore::statemetric.Notice")
@pytest.mark.parametrize(
    "method", [n for n in METHODS if n not in ("raw", "pca", "salient-linear", "frame-stack")]
)
def test_a_network_trains_under_any_method_and_loads_without_pickles(tmp_path, squares, method):
    coloured = sm.Buffer(
        squares.observations[:, ::4, ::4].repeat(3, 3),
        *(squares.episode_starts, squares.actions, squares.rewards, squares.terminations),
        states=squares.states,
    )
    metric = sm.bisimulation_metric(sm.load_mdp("statemetric/XYSquares-v0"))
    chosen = with_defaults(sm.method(method, network=Flat, latents=3), {"steps": 2})
    metric = metric if {*METRIC_NEEDS} & {*chosen.needs} else None
    encoder = sm.train_encoder(coloured, chosen, metric=metric)
    moved = not torch.equal(encoder.trunks["observation"].module.norm.weight, torch.ones(6))
    assert moved == (method != "random")
    encoder.save(tmp_path / "e")
    frames = coloured.observations[:5]
    assert_array_equal(
        sm.load_encoder(tmp_path / "e", network=Flat).encode(frames), encoder.encode(frames)
    )
    with pytest.raises(sm.InputError, match="network=Flat"):
        sm.load_encoder(tmp_path / "e")
    with pytest.raises(sm.InputError, match="do not fit"):
        sm.load_encoder(tmp_path / "e", network=lambda shape, k: nn.Linear(2, k))


def method_with(**members):
    usual = {"loss": lambda self, latents, batch: {"size": latents.square().mean()}}
    return type("Mine", (sm.Method,), usual | members)


@pytest.mark.parametrize(
    ("method", "settings", "cause"),
    [
        (method_with(steps=3), {}, "would be ignored"),
        (method_with(needs="time"), {}, "as a set"),
        (method_with(needs={"reward"}), {}, "rewards"),
        (method_with(loss=lambda self, z, batch: {"each": z.sum(-1)}), {}, "Take its mean"),
        (method_with(loss=lambda self, z, batch: {"fixed": z.detach().sum()}), {}, "any weight"),
        (method_with(loss=lambda self, z, batch: None), {}, "dict of named"),
        (method_with(sampler=lambda *_: lambda rng, n: -np.ones((1, n), int)), {}, "from 0 to"),
        (sm.Method, {}, "Give it a loss"),
        ("beta-vae", {"network": lambda shape, k: nn.Linear(4, 9)}, "two per latent"),
        ("mico", {"network": lambda shape, k: nn.Linear(5, k)}, r"shape \(2, 4\)"),
        ("mico", {"network": nn.Linear(4, 32)}, "Give a function"),
    ],
)
def test_mistakes_are_named(cartpole, method, settings, cause):
    with pytest.raises(sm.InputError, match=cause):
        sm.train_encoder(cartpole, method, **settings)


class Features(nn.Module):
    """Its random projection is no parameter and no buffer."""

    def __init__(self, shape, outputs, wave=torch.sin):
        super().__init__()
        self.projection, self.wave = torch.randn(shape[0], 16), wave
        self.head = nn.Sequential(nn.Dropout(), nn.Linear(16, outputs))

    def forward(self, x):
        return self.head(self.wave(x @ self.projection))


def test_a_loaded_network_gives_the_saved_latents_or_says_that_it_does_not(tmp_path, cartpole):
    encoder, seen = sm.train_encoder(cartpole, "mico", 3, steps=2, network=Features), np.eye(4)
    encoder.save(tmp_path / "e")
    loaded = sm.load_encoder(tmp_path / "e", network=Features).train()
    assert_array_equal(loaded.encode(seen), encoder.encode(seen))
    with pytest.raises(sm.InputError, match="other latents"):
        sm.load_encoder(tmp_path / "e", network=lambda *sizes: Features(*sizes, torch.cos))


def test_a_trunk_that_the_function_holds_is_left_as_it_was(cartpole):
    trunk = nn.Linear(4, 8)
    before = trunk.weight.clone()
    sm.train_encoder(
        cartpole, "mico", steps=2, network=lambda _, k: nn.Sequential(trunk, nn.Linear(8, k))
    )
    assert torch.equal(trunk.weight, before)


def test_a_budget_fills_open_settings_and_leaves_one_that_is_given_at_its_default():
    kind = method_with()
    assert with_defaults(kind(steps=1500), {"steps": 7, "rate": 1}) == kind(steps=1500, rate=1)
    assert with_defaults(replace(kind(), rate=0.1), {"steps": 7}).steps == 7
    assert changed(sm.method("mico", gamma=0.9, width=128)) == {"gamma": 0.9}
    assert (kind().steps, kind().options()["steps"]) == (None, 1500)


def test_a_seed_fixes_a_loss_that_draws_from_numpy_and_python(cartpole):
    class Drawing(sm.Method):
        def loss(self, latents, batch):
            return (latents - np.random.rand() - random.random()).square().mean()  # noqa: NPY002

    state = random.getstate()
    first, again = (sm.train_encoder(cartpole, Drawing(steps=3, batch=8)) for _ in range(2))
    assert np.array_equal(*(e.encode(cartpole.observations) for e in (first, again)))
    assert random.getstate() == state


def test_a_nan_gradient_in_the_last_update_is_refused(cartpole):
    class Rooted(sm.Method):
        def loss(self, latents, batch):
            return (latents - latents.detach()).square().sum().sqrt()

    with pytest.raises(sm.InputError, match="last gradient"):
        sm.train_encoder(cartpole, Rooted(steps=1, batch=8))


def test_a_transposed_sampler_is_refused(cartpole):
    class Transposed(sm.Method):
        def sampler(self, buffer):
            return lambda rng, size: rng.integers(len(buffer), size=(size, 3))

    with pytest.raises(sm.InputError, match=r"shape \(members, 8\)"):
        sm.train_encoder(cartpole, Transposed(steps=1, batch=8))
