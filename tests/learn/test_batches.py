import numpy as np
import pytest
import torch

import statemetric as sm
from statemetric.buffers.sampling import subsequences
from statemetric.learn.fitting import fitting_of

TWO_STATES = sm.Buffer(np.eye(2, dtype=np.float32)[np.arange(30) % 2], np.arange(30) % 3 == 0)


def first_batch(**members):
    method = type("Mine", (sm.Method,), members)(batch=16, standardise=False)
    return fitting_of(TWO_STATES, method, 0, torch.device("cpu")).batches[0]


def test_equal_observations_are_merged_without_augmentation():
    batch = first_batch(needs={"time"})
    assert len(batch.inputs) == 2
    assert batch.valid.all()


def test_each_sample_is_augmented_by_itself_and_repeatably():
    def augmentation(self, buffer):
        return lambda x, generator: x + torch.rand(x.shape, generator=generator) * torch.rand(())

    plain, before = first_batch(needs={"time"}), torch.get_rng_state()
    batch, again = (first_batch(needs={"time"}, augmentation=augmentation) for _ in range(2))
    assert len(batch.inputs.unique(dim=0)) == 2 * 16
    assert torch.equal(batch.spread(batch.inputs).floor(), plain.spread(plain.inputs))
    assert torch.equal(batch.spread(batch.targets), plain.spread(plain.inputs))
    assert torch.equal(batch.inputs, again.inputs)
    assert torch.equal(before, torch.get_rng_state())
    with pytest.raises(sm.InputError, match="keep its inputs' shapes"):
        first_batch(needs={"time"}, augmentation=lambda *_: lambda x, generator: x[0])


def test_members_past_an_episodes_end_are_not_valid():
    batch = first_batch(sampler=lambda self, buffer: subsequences(buffer, 4))
    assert torch.equal(batch.valid, batch.offsets == torch.arange(4)[:, None])
    assert {*batch.valid.sum(0).tolist()} == {2, 3}
