"""The stamp by which a file says that statemetric wrote it, and what kind of output it is."""

import mmap
import re
from pathlib import Path

KEY = "written_by"
_STAMP = rb"statemetric \[(?P<kind>[a-z ]+)\]"
# Each format has one place for the stamp, so a file that merely quotes or embeds ours has none.
_PLACES = {
    "JSON": rb'\[?\s*\{\s*"written_by": "%s"',
    "HTML": rb"<!doctype html>\n<!-- %s -->",
    "CSV": rb"[^\n]{0,65536},written_by\n[^\n]*,%s\n",
    "LaTeX": rb"%% %s",
    "PNG": rb"\x89PNG.{0,200}?tEXtSoftware\0%s",
    "SVG": rb"<\?xml.{0,1000}?<dc:title>%s",
    "PDF": rb"%%PDF.*/Creator \(%s\)",
    "ONNX": rb"\x08.\x12.%s",  # the producer, after the version
    "safetensors": rb'.{8}\{"__metadata__":\{(?:"[^"]*":"(?:[^"\\]|\\.)*+",)*"written_by":"%s"',
}


def stamp(kind: str) -> str:
    """`kind` is a noun in lower case, such as "metric" or "score report"."""
    return f"statemetric [{kind}]"


def kind_of(path: Path) -> str | None:
    """The kind that the file states, whatever its name."""
    if not path.is_file() or not path.stat().st_size:
        return None
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        if content[:2] == b"PK":  # an .npz or .pt2, whose zip comment follows the last record
            found = re.search(rb"PK\x05\x06.{18}%s\Z" % _STAMP, content[-100:], re.DOTALL)
            return found["kind"].decode() if found else None
        matches = (re.match(place % _STAMP, content, re.DOTALL) for place in _PLACES.values())
        return next((found["kind"].decode() for found in matches if found), None)
