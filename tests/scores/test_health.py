import numpy as np
import pytest
from scipy.stats import entropy, ortho_group
from sklearn.decomposition import PCA

import statemetric as sm
from statemetric.scores import health


@pytest.mark.parametrize("shape", [(300, 20), (20, 300), (70, 70)])
@pytest.mark.parametrize("scale", [1.0, 1e-150, 1e150])
def test_health_is_that_of_the_singular_values(monkeypatch, shape, scale):
    monkeypatch.setattr(health, "ROWS_AT_ONCE", 64)
    rng = np.random.default_rng(0)
    latents = np.maximum(rng.normal(size=(shape[0], 6)) @ rng.normal(size=(6, shape[1])) + 1, 0)
    latents[:, : shape[1] // 10] *= 1e-3
    singular, variances = np.linalg.svd(latents)[1], PCA().fit(latents).explained_variance_
    assert sm.score(latents * scale)["health"] == pytest.approx(
        {
            "units": shape[1],
            "effective_rank": np.exp(entropy(singular)),
            "srank": np.searchsorted(np.cumsum(singular) / singular.sum(), 0.99) + 1,
            "participation_ratio": variances.sum() ** 2 / (variances**2).sum(),
            "dormant": 0.1,
        }
    )


def test_equal_directions_are_counted_whatever_the_width():
    points = np.vstack([np.eye(7), -np.eye(7)]) @ ortho_group.rvs(200, random_state=0)[:7]
    found = sm.score(np.tile(points, (20, 1)).astype(np.float32))["health"]
    assert [found[key] for key in ("effective_rank", "srank", "participation_ratio")] == (
        pytest.approx([7, 7, 7], abs=1e-3)
    )


def test_what_is_undefined_is_null_with_a_reason():
    dead, constant = sm.score(np.zeros((9, 3))), sm.score(np.full((9, 3), 0.1))
    assert list(dead["health"].values()) == [3, None, None, None, 1.0]
    assert list(constant["health"].values()) == [3, pytest.approx(1), 1, None, 0.0]
    assert "every latent is 0" in dead["notes"][-1]
    assert "no latent ever changes" in constant["notes"][-1]


def test_a_matrix_that_is_large_both_ways_is_sampled(monkeypatch):
    monkeypatch.setattr(health, "LARGEST_SIDE", 10)
    scores = sm.score(np.eye(30))
    assert scores["health"]["effective_rank"] == pytest.approx(10)
    assert "10 random samples" in scores["notes"][-1]


def test_the_command_takes_latents_alone(cli, tmp_path):
    np.save("z.npy", np.eye(4))
    assert "effective rank 4.0 of 4" in cli.text("score", "z.npy", "--report", "z.html")
    assert "effective rank 4.0 of 4" in (tmp_path / "z.html").read_text()
    assert cli.json("score", "z.npy")["health"]["participation_ratio"] == pytest.approx(3)
