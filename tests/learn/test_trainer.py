from dataclasses import replace

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import statemetric as sm
from statemetric.learn.fitting import fitting_of
from statemetric.learn.trainer import Diverged

CPU = torch.device("cpu")


class Reads(TorchDispatchMode):
    """The operations whose result the host needs, and so would wait for on a GPU."""

    def __init__(self):
        super().__init__()
        self.found = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        if {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & {*operation.tags}:
            indices = args[1] if operation is torch.ops.aten.index.Tensor else None
            if indices is None or any(i is not None and i.dtype == torch.bool for i in indices):
                self.found.append(str(operation))
        return operation(*args, **kwargs or {})


@pytest.mark.parametrize("name", ["salient", "acro", "mrq", "simsr", "self-predictive", "beta-vae"])
def test_an_update_that_is_not_waited_for_reads_nothing_back(cartpole, name):
    fitting = fitting_of(cartpole, sm.method(name), 0, CPU)
    fitting.advance(1)
    batch = fitting.batches[1]
    with Reads() as reads:
        fitting.trainer.update(batch, wait=False)
    assert reads.found == []
    with Reads() as reads:
        fitting.trainer.update(batch)
    assert reads.found


def test_divergence_that_is_noticed_late_has_still_spared_the_weights(cartpole):
    fitting, waited = (fitting_of(cartpole, sm.method("salient"), 0, CPU) for _ in range(2))
    waited.advance(3)
    for step in range(5):
        batch = fitting.batches[step]
        spoiled = replace(batch, rewards=batch.rewards * torch.nan)
        fitting.trainer.update(spoiled if step == 3 else batch, wait=False)
    with pytest.raises(Diverged, match="step 3: the value loss is nan"):
        fitting.trainer.update(fitting.batches[5])
    torch.testing.assert_close(fitting.encoder.state_dict(), waited.encoder.state_dict())
