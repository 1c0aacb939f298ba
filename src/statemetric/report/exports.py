"""Tables and figures for other programs. A user's text stays text in each."""

import io
import re
from collections.abc import Container, Mapping, Sequence
from typing import Any
from unicodedata import lookup

from matplotlib.figure import Figure

from statemetric.files.stamps import KEY, stamp

_GREEK = ("alpha", "beta", "gamma", "delta", "epsilon", "mu", "pi", "sigma", "tau", "phi")
_LATEX = {
    **{sign: f"\\{sign}" for sign in "#$%&_{}"},
    **{sign: f"{{{sign}}}" for sign in "[]*"},  # after a line break they would be its options
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    **{lookup(f"GREEK SMALL LETTER {name.upper()}"): f"$\\{name}$" for name in _GREEK},
    "λ": r"$\lambda$",
    "–": "--",
    "\n": " ",
}


def _cell(value: object) -> object:
    if isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r")):
        return f"'{value}"  # a spreadsheet would run it as a formula
    return f"{value:.6g}" if isinstance(value, float) else value


def as_csv(rows: Sequence[Mapping[str, Any]], version: int, kind: str | None = None) -> str:
    """Keys that start with "_" are left out. With a `kind`, the last column states it."""
    import pandas

    last = {"format_version": version} | ({KEY: stamp(kind)} if kind else {})
    cells = [{_cell(k): _cell(v) for k, v in row.items() if k[0] != "_"} for row in rows]
    table = pandas.DataFrame(cells, dtype=object).assign(**last)
    return table.to_csv(index=False, lineterminator="\n")


def as_latex(rows: Sequence[Sequence[str]], left: Container[int], kind: str) -> str:
    def cell(text: str) -> str:
        return re.sub(r"(?<!\S)-(?=\d)", "$-$", text.translate(str.maketrans(_LATEX)))

    head, *body = (" & ".join(map(cell, row)) + r" \\" for row in rows)
    alignment = "".join("l" if column in left else "r" for column in range(len(rows[0])))
    comment = f"% {stamp(kind)}. Needs \\usepackage{{booktabs}}."
    begin = [comment, f"\\begin{{tabular}}{{{alignment}}}"]
    end = [r"\bottomrule", r"\end{tabular}", ""]
    return "\n".join([*begin, r"\toprule", head, r"\midrule", *body, *end])


def vector(figure: Figure, suffix: str, kind: str) -> bytes:
    """As "svg" or "pdf"."""
    data = io.BytesIO()
    figure.savefig(data, format=suffix, metadata={"Creator": stamp(kind)})
    return data.getvalue()
