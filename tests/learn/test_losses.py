import math

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import approx_fprime
from torch.distributions import Normal, kl_divergence

from statemetric.learn.losses import average_shared_units, gaussian_kl, shared_units
from statemetric.losses import ada_triplet_loss, bisimulation_loss, soft_triplet_loss

TRIPLET_LOSSES = {
    "triplet_l1": soft_triplet_loss,
    "triplet_l2": lambda *z: soft_triplet_loss(*z, p=2),
    "ada_l1": ada_triplet_loss,
    "ada_l2": lambda *z: ada_triplet_loss(*z, p=2),
    "ada_blend_l1": lambda *z: 0.2 * soft_triplet_loss(*z) + 0.8 * ada_triplet_loss(*z, 0.0, 0.4),
}


@pytest.fixture(scope="module")
def reference(shared):
    return {
        key: torch.tensor(value)
        for key, value in np.load(shared / "reference" / "disent.npz").items()
    }


@pytest.mark.parametrize("name", TRIPLET_LOSSES)
def test_triplet_losses_and_gradients_agree_with_the_authors_library(reference, name):
    z = torch.stack(
        [reference[f"triplet_{role}"] for role in ("anchor", "positive", "negative")]
    ).requires_grad_()
    loss = TRIPLET_LOSSES[name](*z)
    assert loss.item() == pytest.approx(reference[name].item(), abs=1e-9)
    assert_allclose(torch.autograd.grad(loss, z)[0], reference[f"{name}_grad"], atol=1e-9)
    assert_array_equal(shared_units((z[0] - z[2]).abs()), reference["ada_mask"])


def test_ada_gvae_and_kl_agree_with_the_authors_library(reference):
    pair = reference["pair_mean"], reference["pair_logvar"]
    mean, log_variance = average_shared_units(*pair)
    assert_allclose(mean, reference["gvae_mean"])
    assert_allclose((log_variance / 2).exp(), reference["gvae_std"])
    assert_allclose(gaussian_kl(*pair)[0], reference["kl_elements"])


@pytest.mark.parametrize("loss", TRIPLET_LOSSES.values())
@pytest.mark.parametrize("rows", [0, 4])
def test_met_margins_and_empty_batches_cost_nothing(loss, rows):
    z = torch.zeros(rows, 3, requires_grad=True)
    value = loss(z, z, z + 1000)
    assert value.item() == 0
    assert torch.autograd.grad(value, z)[0].isfinite().all()


def test_a_wide_miss_does_not_overflow():
    zero = torch.zeros(1, 1)
    assert soft_triplet_loss(zero, zero + 500, zero).item() == 500


def test_equation_four_is_the_direct_loss_at_another_weight():
    generator = torch.Generator().manual_seed(0)
    z = torch.randn(7, 3, generator=generator).double().requires_grad_()
    points = torch.randn(7, 2, generator=generator).double()
    direct = (torch.pdist(z) - 2 * torch.pdist(points)).square().sum()
    summed = bisimulation_loss(z, torch.cdist(points, points), scale=2) * z.numel()
    assert_allclose(
        torch.autograd.grad(summed, z)[0], torch.autograd.grad(direct, z)[0] / 2, atol=1e-12
    )


@pytest.mark.parametrize("rows", [0, 3])
def test_latents_that_coincide_do_not_move_each_other(rows):
    z = torch.ones(rows, 2, requires_grad=True)
    loss = bisimulation_loss(z, 1 - torch.eye(rows))
    assert loss.item() == 0
    assert not torch.autograd.grad(loss, z)[0].any()


# The authors' definitions, written out one triplet and one unit at a time, with no tensors.


def by_hand(anchor, positive, negative, p, omega=1.0, threshold=0.5):
    gaps = [abs(a - n) for a, n in zip(anchor, negative, strict=True)]
    cut = min(gaps) + threshold * (max(gaps) - min(gaps))
    far = sum((gap * (omega if gap < cut else 1)) ** p for gap in gaps) ** (1 / p)
    near = sum(abs(a - b) ** p for a, b in zip(anchor, positive, strict=True)) ** (1 / p)
    return math.log1p(math.exp(near - far))


BY_HAND = {
    "triplet_l1": lambda *z: by_hand(*z, 1),
    "triplet_l2": lambda *z: by_hand(*z, 2),
    "ada_l1": lambda *z: by_hand(*z, 1, 0.5),
    "ada_l2": lambda *z: by_hand(*z, 2, 0.5),
    "ada_blend_l1": lambda *z: 0.2 * by_hand(*z, 1) + 0.8 * by_hand(*z, 1, 0.0, 0.4),
}


@pytest.mark.parametrize("name", TRIPLET_LOSSES)
def test_triplet_losses_and_gradients_agree_with_their_definitions(name):
    def mean(flat):
        return np.mean([BY_HAND[name](*row) for row in flat.reshape(3, 5, 4).transpose(1, 0, 2)])

    values = np.random.default_rng(0).normal(size=60)
    z = torch.tensor(values, requires_grad=True)
    loss = TRIPLET_LOSSES[name](*z.reshape(3, 5, 4))
    assert loss.item() == pytest.approx(mean(values))
    assert_allclose(torch.autograd.grad(loss, z)[0], approx_fprime(values, mean), atol=1e-6)


def test_a_unit_on_the_threshold_is_not_shared():
    """The gaps 1, 2, 3 put the threshold at 2, so far is 1/2 + 2 + 3, and near is 1."""
    anchor, positive, negative = torch.tensor([[[0.0, 0, 0]], [[1, 0, 0]], [[1, -2, 3]]])
    loss = ada_triplet_loss(anchor, positive, negative)
    assert loss.item() == pytest.approx(math.log1p(math.exp(1 - 5.5)))


def test_ada_gvae_and_kl_agree_with_torchs_distributions():
    mean, log_variance = torch.randn(
        2, 2, 6, 5, generator=torch.Generator().manual_seed(0)
    ).double()
    first, second = (Normal(m, (v / 2).exp()) for m, v in zip(mean, log_variance, strict=True))
    assert_allclose(gaussian_kl(mean, log_variance)[0], kl_divergence(first, Normal(0.0, 1.0)))
    delta = (kl_divergence(first, second) + kl_divergence(second, first)).numpy() / 2
    shared = delta < (delta.min(1, keepdims=True) + delta.max(1, keepdims=True)) / 2
    means, log_variances = average_shared_units(mean, log_variance)
    assert_allclose(means, np.where(shared, (first.mean + second.mean) / 2, mean))
    pooled = (first.variance + second.variance) / 2
    assert_allclose(log_variances.exp(), np.where(shared, pooled, log_variance.exp()))
