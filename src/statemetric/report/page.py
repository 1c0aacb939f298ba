"""Self-contained HTML: no request, all text escaped, and a script only for the latent maps."""

import gzip
import json
from base64 import b64encode
from collections.abc import Sequence
from functools import cache
from typing import Any

import jinja2

import statemetric
from statemetric.report.readings import health_in_words, probe_names, probe_rows, reference_rows
from statemetric.report.words import MEANINGS, label, number

PAGE_EMS, WRAPPED_LETTERS = 66, 16
TEXT_COLUMNS = ("method", "environment", "experience", "subject", "probe", "measure", "reference")
Rows = Sequence[Sequence[str]]


def _image(data: bytes) -> str:
    kind = "png" if data.startswith(b"\x89PNG") else "jpeg"
    return f"data:image/{kind};base64,{b64encode(data).decode()}"


def _packed(text: str) -> str:
    return b64encode(gzip.compress(text.encode(), 4, mtime=0)).decode()


@cache
def _plotly_js() -> str:
    from plotly.offline import get_plotlyjs

    return _packed(get_plotlyjs())


def _fitted(rows: Rows) -> list[tuple[Rows, float]]:
    """Tables that fit the page, each with the columns that name the rows, and its width in ems."""

    def ems(column: Sequence[str]) -> float:
        longest = max((len(str(cell)) for cell in column[1:]), default=0)
        if column[0] in TEXT_COLUMNS:
            longest = min(longest, WRAPPED_LETTERS)
        return 1 + 0.58 * max([longest, *map(len, column[0].split())])

    columns = list(zip(*rows, strict=True))
    names = columns[: rows[0].index("method") + 1 if "method" in rows[0] else 1]
    tables = [list(names)]
    for column in columns[len(names) :]:
        if sum(map(ems, [*tables[-1], column])) > PAGE_EMS:
            tables.append(list(names))
        tables[-1].append(column)
    return [(list(zip(*own, strict=True)), sum(map(ems, own))) for own in tables]


_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("statemetric.report"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.globals |= {"plotly_js": _plotly_js, "text_columns": TEXT_COLUMNS}
_templates.filters |= {"label": label, "number": number, "image": _image, "fitted": _fitted}
_templates.filters |= {
    own.__name__: own for own in (health_in_words, probe_names, probe_rows, reference_rows)
}
_templates.filters["packed_json"] = lambda data: _packed(json.dumps(data, separators=(",", ":")))


def render(template: str, **values: Any) -> str:
    page = _templates.get_template(f"{template}.html")
    return page.render(version=statemetric.__version__, meanings=MEANINGS, **values)
