import pytest

import statemetric as sm
from statemetric.comparison.page import python_call


def test_the_call_repeats_the_methods_with_their_settings():
    methods = {"it's raw": "raw", "narrow": sm.method("beta-tvae", latents=2)}
    line = python_call("CartPole-v1", methods, {"seeds": 2, "buffer": None})
    assert eval(line.replace("sm.compare(", "dict(env=")) == {
        "env": "CartPole-v1",
        "methods": methods,
        "seeds": 2,
    }


@pytest.mark.parametrize("method", [lambda buffer, seed: abs, sm.method("mico", network=max)])
def test_there_is_none_for_objects_of_the_users_own(method):
    assert python_call("CartPole-v1", {"mine": method}, {}) is None
