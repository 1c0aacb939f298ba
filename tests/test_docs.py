import re
import runpy
from pathlib import Path

import pytest

from statemetric.learn.method import setting_names
from statemetric.methods.registry import METHODS

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page_is_current_and_its_links_lead_somewhere(page):
    text = page.read_text()
    assert runpy.run_path(str(ROOT / "docs" / "refresh.py"))["refreshed"](text) == text
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]


def test_the_manual_names_every_method_and_setting():
    text = (ROOT / "docs" / "encoders.md").read_text()
    settings = [name for kind in METHODS.values() for name in setting_names(kind)]
    assert not [n for n in (*METHODS, *settings) if f"`{n}`" not in text]
