"""Self-contained HTML: no script, no request, and all text escaped."""

from typing import Any

import jinja2

import statemetric
from statemetric.report.figures import data_uri
from statemetric.report.readings import health_in_words, probe_rows
from statemetric.report.words import MEANINGS, label, number

_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("statemetric.report"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters |= {"image": data_uri, "label": label, "number": number}
_templates.filters |= {"health_in_words": health_in_words, "probe_rows": probe_rows}


def render(template: str, **values: Any) -> str:
    page = _templates.get_template(f"{template}.html")
    return page.render(version=statemetric.__version__, meanings=MEANINGS, **values)
