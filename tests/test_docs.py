"""The manual agrees with the code. `make docs` checks its links and builds the API page."""

import importlib
import inspect
import re
import runpy
import shlex
from dataclasses import fields, is_dataclass
from pathlib import Path

import griffe
import nbformat
import pytest
import typer
from nbclient import NotebookClient

from statemetric.cli import app
from statemetric.learn.method import setting_names
from statemetric.methods.registry import METHODS

ROOT = Path(__file__).parents[1]
API = (ROOT / "docs" / "api.md").read_text()
MODULES = ("statemetric", "statemetric.losses", "statemetric.sb3")
CALLED_BY_THE_LIBRARY = {"MDP", "Metric", "LearnedMetric", "Encoder", "Method", "Objective"}
INTERNAL_FIELDS = {"outcomes", "emissions", "origin", "reward_scale", "geometry"}


def test_the_generated_blocks_are_current():
    refreshed = runpy.run_path(str(ROOT / "docs" / "refresh.py"))["refreshed"]
    pages = {page.name: page.read_text() for page in (ROOT / "docs").glob("*.md")}
    assert not [name for name, text in pages.items() if refreshed(text) != text]


def test_every_command_in_the_manual_parses():
    text = "".join(page.read_text() for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")))
    shell = "".join(re.findall(r"```sh\n(.*?)```", text, re.DOTALL)).replace("\\\n", " ")
    lines = re.findall(r"^statemetric ([a-z].*)", shell, re.MULTILINE)
    commands = typer.main.get_command(app).commands
    assert {line.split()[0] for line in lines} == set(commands)
    for name, *arguments in (shlex.split(line, comments=True) for line in lines):
        commands[name].make_context(name, arguments)


def public(module):
    """Each name that the API page must show, its object, and whether users call it."""
    home = importlib.import_module(module)
    for name in home.__all__:
        thing = getattr(home, name)
        entry = re.search(rf"^::: {module}\.{name}\n(?:.*\n *members: \[(.*)\])?", API, re.M)
        assert entry, f"add `::: {module}.{name}` to docs/api.md"
        received = name in CALLED_BY_THE_LIBRARY or name in ("InputError", "Notice")
        yield name, thing, name == "Buffer" or not (received or is_dataclass(thing))
        for member in re.findall(r"\w+", entry[1] or ""):
            part = getattr(thing, member)
            yield f"{name}.{member}", getattr(part, "func", part), callable(part)


def undocumented(thing, called):
    parsed = griffe.Docstring(inspect.getdoc(thing) or "").parse("google", warnings=False)
    sections = {section.kind.value: section.value for section in parsed}
    listed = [*sections.get("parameters", ()), *sections.get("attributes", ())]
    documented = {name.strip("* ") for entry in listed for name in entry.name.split(",")}
    needed = set(inspect.signature(thing).parameters) - {"self"} if called else set()
    if is_dataclass(thing):
        needed |= {field.name for field in fields(thing)} - INTERNAL_FIELDS
    missing = sorted(name for name in needed - documented if not name.startswith("_"))
    if called and not inspect.isclass(thing):
        gives = inspect.signature(thing).return_annotation not in (None, "None")
        if gives and not sections.keys() & {"returns", "yields"}:
            missing.append("its result")
    return missing + ([] if sections.get("text") else ["its purpose"])


@pytest.mark.parametrize("module", MODULES)
def test_everything_public_documents_each_parameter_and_its_result(module):
    gaps = {name: undocumented(*rest) for name, *rest in public(module)}
    assert not {name: missing for name, missing in gaps.items() if missing}


def test_the_gaps_of_a_docstring_are_found():
    def scale(values, by, *, clip=False) -> list:
        """Multiply.

        Args:
            values: Some numbers,
                such as: 1 and 2.
            by: The factor.
        """

    assert undocumented(scale, called=True) == ["clip", "its result"]


def test_the_manual_names_every_method_and_setting():
    text = (ROOT / "docs" / "encoders.md").read_text()
    settings = [name for kind in METHODS.values() for name in setting_names(kind)]
    assert not [n for n in (*METHODS, *settings) if f"`{n}`" not in text]


def test_the_notebook_runs_and_prints_what_it_shows(tmp_path):
    def printed():
        outputs = (output for cell in notebook.cells for output in cell.get("outputs", ()))
        return "".join(output.text for output in outputs if output.get("name") == "stdout")

    notebook = nbformat.read(ROOT / "examples" / "bisimulation.ipynb", as_version=4)
    shown = printed()
    NotebookClient(notebook).execute(cwd=tmp_path)
    assert "fitted to the metric" in shown
    assert printed() == shown
