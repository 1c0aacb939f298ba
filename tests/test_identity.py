import importlib
import subprocess
import sys
from dataclasses import dataclass
from functools import partial

import numpy as np
import pytest

import statemetric as sm
from statemetric.identity import UNKNOWN, digest, is_hashed_whole, is_users

SCRIPT = """
from statemetric.identity import digest
print(digest([{"b", "a", "c"}, lambda: 0, object()]))
"""


@dataclass(frozen=True)
class Mine(sm.Method):
    weight: float = 1.0


def test_a_digest_is_the_same_in_every_process():
    first, again = (subprocess.check_output([sys.executable, "-c", SCRIPT]) for _ in range(2))
    assert first == again


@pytest.mark.parametrize(
    "make",
    [
        lambda k: {"rate": [k]},
        lambda k: np.append(np.zeros(5000), [k, *np.zeros(5000)]),
        lambda k: sm.method("mico", latents=k),
        lambda k: Mine(weight=k),
        lambda k: partial(round, ndigits=k),
    ],
)
def test_data_and_settings_count(make):
    assert digest(make(1)) == digest(make(1)) != digest(make(2))


def test_only_plain_data_and_our_own_classes_are_hashed_whole():
    assert is_hashed_whole({"method": sm.method("mico"), "data": (np.eye(2), b"", None)})
    network = sm.method("mico", network=lambda shape, outputs: None)
    for value in (Mine(), network, abs, UNKNOWN, np.array([abs])):
        assert not is_hashed_whole([1, {"key": value}])


def test_a_package_that_is_installed_outside_site_packages_is_not_the_users(tmp_path, monkeypatch):
    (tmp_path / "far_away").mkdir()
    (tmp_path / "far_away" / "__init__.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    name = importlib.import_module("far_away").__name__
    assert is_users(name)
    (tmp_path / "far_away-1.0.dist-info").mkdir()
    assert not is_users(name)
