import pytest

import statemetric as sm
from statemetric.comparison.call import python_call


def test_the_call_repeats_the_rows_with_their_settings():
    rows = {"it's raw": "raw", "narrow": sm.method("beta-tvae", latents=2)}
    line = python_call("CartPole-v1", rows, {"seeds": 2, "buffer": None})
    assert eval(line.replace("sm.compare(", "dict(env=")) == {
        "env": "CartPole-v1",
        "methods": rows,
        "seeds": 2,
    }


@pytest.mark.parametrize("row", [lambda buffer, seed: abs, sm.method("mico", network=max)])
def test_there_is_none_for_objects_of_the_users_own(row):
    assert python_call("CartPole-v1", {"mine": row}, {}) is None
