import subprocess
import sys
import threading
from functools import partial

import numpy as np
import pytest
import torch

from statemetric.identity import digest

SCRIPT = """
from dataclasses import dataclass
import statemetric as sm
from statemetric.identity import digest
WEIGHT, NAMES = {weight}, {{"b", "a", "c"}}
def helper(z): return WEIGHT * z.sum() + len(NAMES) + ("a" in {{"a", "b"}})
@dataclass(frozen=True)
class Mine(sm.Method):
    def loss(self, latents, batch): return {{"loss": helper(latents)}}
print(digest(Mine))
"""


def test_a_users_class_is_the_same_in_every_process_until_what_it_reads_changes():
    script = "".join(SCRIPT.format(weight=weight) for weight in (1, 2))
    command = [sys.executable, "-c", script]
    first, again = (subprocess.check_output(command, text=True).split() for _ in range(2))
    assert first == again
    assert first[0] != first[1]


def closure(value):
    return lambda: value


@pytest.mark.parametrize(
    "make",
    [
        closure,
        lambda k: closure({"rate": [k]}),
        lambda k: closure(np.arange(5000) * k),
        lambda k: closure(torch.nn.LayerNorm(k)),
        lambda k: closure((threading.Lock(), k)),
        lambda k: partial(round, ndigits=k),
        lambda k: lambda rate=k: rate,
    ],
)
def test_what_a_function_captures_counts(make):
    assert digest(make(1)) == digest(make(1)) != digest(make(2))


def test_a_functions_own_log_does_not_count():
    log, count = [], 0

    def evaluate(seed):
        nonlocal count
        count += 1
        log.append(seed)

    before = digest(evaluate)
    evaluate(0)
    assert digest(evaluate) == before


def test_a_module_that_a_function_imports_when_it_runs_counts(tmp_path, monkeypatch):
    def loss():
        import my_losses

        return my_losses.weight

    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "my_losses.py").write_text("weight = 1")
    before = digest(loss)
    assert digest(loss) == before
    (tmp_path / "my_losses.py").write_text("weight = 2")
    assert digest(loss) != before
