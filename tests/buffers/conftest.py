import pytest

from statemetric.files import archives


@pytest.fixture(params=["in memory", "on disk"])
def _either_place(request, monkeypatch):
    if request.param == "on disk":
        monkeypatch.setattr(archives, "MAP_ABOVE_BYTES", 30)
