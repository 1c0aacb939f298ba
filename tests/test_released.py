"""Files written in each format version must open whole. Add to `stored/`; never rewrite it."""

from pathlib import Path

import numpy as np
from numpy.testing import assert_allclose

import statemetric as sm
from statemetric.learn.run import Run
from statemetric.methods import METHODS

STORED = Path(__file__).parent / "stored" / "v1"


def test_a_stored_metric():
    stored = sm.load_metric(STORED / "metric.npz")
    assert_allclose(sm.bisimulation_metric(stored.mdp).distances, stored.distances, atol=2e-6)
    assert_allclose(
        sm.bisimulation_metric(sm.load_mdp("FrozenLake-v1")).distances, stored.distances, atol=2e-6
    )


def test_stored_encoders_give_the_stored_latents_of_a_stored_buffer():
    for name, latents in np.load(STORED / "latents.npz").items():
        buffer = sm.load_buffer(STORED / ("frames.npz" if name == "small" else "dict.npz"))
        assert_allclose(
            sm.load_encoder(STORED / name).encode(buffer.observations), latents, atol=1e-5
        )
        assert buffer.steps_left.max() == len(buffer.actions) - 1


def test_stored_estimates_give_the_stored_distances():
    expected = dict(np.load(STORED / "estimated.npz"))
    states = expected.pop("states")
    for name, distances in expected.items():
        stored = sm.load_metric(STORED / f"{name}.npz")
        assert stored.estimator == name
        assert_allclose(stored.distances(states), distances, atol=1e-6)


def test_a_stored_checkpoint_resumes():
    settings = {"steps": 4, "width": 2, "latents": 2}
    run = Run(sm.load_buffer(STORED / "dict.npz"), METHODS["ada-tvae"], 0, "cpu", settings)
    run.advance(1, STORED / "checkpoint")
    assert run.step == 3


def test_every_public_name_loads():
    assert all(callable(getattr(sm, name)) for name in sm.__all__)
