import inspect
import re
import runpy
from dataclasses import fields, is_dataclass
from pathlib import Path

import pytest

from statemetric.learn.method import setting_names
from statemetric.methods.registry import METHODS

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
REFRESH = runpy.run_path(str(ROOT / "docs" / "refresh.py"))
MODULES = ("statemetric", "statemetric.losses", "statemetric.sb3")
INTERNAL_FIELDS = {"outcomes", "emissions", "origin", "reward_scale", "geometry"}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page_is_current_and_its_links_lead_somewhere(page):
    text = page.read_text()
    assert REFRESH["refreshed"](text) == text
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]


def undocumented(thing, called):
    sections = REFRESH["sections"](thing)
    listed = REFRESH["entries"](f"{sections.get('Args', '')}\n{sections.get('Attributes', '')}")
    documented = {name.strip("* ") for names in listed for name in names.split(",")}
    needed = set(inspect.signature(thing).parameters) - {"self"} if called else set()
    if is_dataclass(thing):
        needed |= {field.name for field in fields(thing)} - INTERNAL_FIELDS
    missing = sorted(name for name in needed - documented if not name.startswith("_"))
    if called and not inspect.isclass(thing):
        gives = inspect.signature(thing).return_annotation not in (None, "None")
        if gives and not sections.keys() & {"Returns", "Yields"}:
            missing.append("its result")
    return missing + ([] if sections[""] else ["its purpose"])


@pytest.mark.parametrize("module", MODULES)
def test_everything_public_documents_each_parameter_and_its_result(module):
    gaps = {name: undocumented(*rest) for name, *rest in REFRESH["public"](module)}
    assert not {name: missing for name, missing in gaps.items() if missing}


def test_a_docstring_becomes_a_table_and_its_gaps_are_found():
    def scale(values, by, *, clip=False) -> list:
        """Multiply.

        Args:
            values: Some numbers,
                such as: 1 and 2.
            by: The factor.
        """

    assert REFRESH["markdown"](scale).splitlines() == [
        *("Multiply.", "", "| argument | meaning |", "| --- | --- |"),
        *("| `values` | Some numbers, such as: 1 and 2. |", "| `by` | The factor. |"),
    ]
    assert undocumented(scale, called=True) == ["clip", "its result"]


def test_the_manual_names_every_method_and_setting():
    text = (ROOT / "docs" / "encoders.md").read_text()
    settings = [name for kind in METHODS.values() for name in setting_names(kind)]
    assert not [n for n in (*METHODS, *settings) if f"`{n}`" not in text]
