"""Self-contained HTML: no script, no request, and all text escaped."""

from base64 import b64encode
from typing import Any

import jinja2

import statemetric
from statemetric.report.readings import health_in_words, probe_rows
from statemetric.report.words import MEANINGS, label, number

_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("statemetric.report"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters |= {"label": label, "number": number}
_templates.filters["image"] = lambda png: f"data:image/png;base64,{b64encode(png).decode()}"
_templates.filters |= {"health_in_words": health_in_words, "probe_rows": probe_rows}


def render(template: str, **values: Any) -> str:
    page = _templates.get_template(f"{template}.html")
    return page.render(version=statemetric.__version__, meanings=MEANINGS, **values)
