"""From named arrays in a layout to a buffer, with errors that say where they arose."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from statemetric.buffers.buffer import FORMAT_VERSION, LABELS, Buffer
from statemetric.buffers.observations import check_categories
from statemetric.datasets import segments
from statemetric.datasets.alignment import align
from statemetric.datasets.layout import Layout, Segments
from statemetric.errors import InputError, listed, notice
from statemetric.files.archives import check_version


def read_episodes(source: str, files: Segments, layout: Layout) -> Buffer:
    """`files` holds one set of arrays under "", or several by name, each ending an episode."""
    if (version := next(iter(files.values())).get("format_version")) is not None:
        check_version(source, np.asarray(version).tolist(), FORMAT_VERSION)
    separate = "" not in files or layout.split is not None
    found, unused = list[segments.Columns](), set[str]()
    for name, arrays in files.items():
        with _located(source), _located(name):
            if not layout.fits(arrays):
                fix = "Leave it out, or give another format"
                raise InputError(
                    f"it holds {listed(arrays)}, which is not the format {layout.name}. "
                    f"{fix if found else 'Give another format, or none'}."
                )
            if not (pieces := layout.split(arrays) if layout.split else {"": arrays}):
                raise InputError("it holds no steps.")
            for place, piece in pieces.items():
                with _located(place):
                    found.append(segments.read_segment(piece, layout, separate, unused))
                    segments.check_alike(found[-1], found[0])
    with _located(source):
        labels = _labels(files, unused, strict=version is not None)
        columns = {name: segments.concatenate(name, [f[name] for f in found]) for name in found[0]}
        buffer = align(columns, labels, layout, separate)
        check_categories(buffer.observations, buffer.categories)
    if layout.note and not layout.certain:
        notice(f"{source}: {layout.note}")
    private = "|".join(["@.*", "format_version", "__index_level_.__", layout.private, *labels])
    if unused := {name for name in unused if not re.fullmatch(private, name)}:
        notice(f"{source} was read as {layout.name}. Not used: {listed(sorted(unused))}.")
    return buffer


@contextmanager
def _located(place: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        if not place or place in str(error).partition(" ")[0]:
            raise
        raise InputError(f"{place}: {error}") from error


def _labels(files: Segments, names: set[str], strict: bool) -> dict[str, Any]:
    """Our format's JSON entries. In other people's files, their names may mean other things."""

    def parse(value: Any) -> Any:
        if value is not None and not isinstance(value, Mapping | tuple | list):
            value = np.asarray(value).astype(str).tolist()
        return json.loads(value) if isinstance(value, str) else value

    labels = {}
    for name in names & {"categories", *LABELS}:
        try:
            value, *others = (parse(arrays.get(name)) for arrays in files.values())
            if name == "categories" and not isinstance(value, Mapping):
                raise ValueError("it is not a JSON object")
        except ValueError as error:
            if strict:
                raise InputError(f"{name} is damaged ({error}). Save the buffer again.") from error
            continue
        if any(other != value for other in others):
            raise InputError(f"The files differ in their {name}. Load them one at a time.")
        labels[name] = value
    return labels
