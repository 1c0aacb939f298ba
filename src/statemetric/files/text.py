"""Text in whatever encoding it was saved."""

import codecs
import re
import unicodedata

from statemetric.errors import InputError
from statemetric.files.archives import existing_file
from statemetric.files.atomic import PathLike

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def _encodings(data: bytes) -> list[str]:
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return [encoding]
    head = data[:4096]
    if head.count(0) > len(head) // 4:  # UTF-16 without a mark: every other byte of ASCII is 0
        return ["utf-16-le" if head[1::2].count(0) > head[::2].count(0) else "utf-16-be"]
    return ["utf-8", "cp1252", "latin-1"]


def read_text(path: PathLike) -> str:
    """The file's text, with every kind of line end turned into a newline."""
    data = existing_file(path).read_bytes()
    for encoding in _encodings(data):
        try:
            text = data.decode(encoding).rstrip("\x1a\0")
        except UnicodeDecodeError:
            continue
        if re.search(r"[\0-\x08]", text[:4096]):
            break
        text = unicodedata.normalize("NFC", text.replace("\ufeff", ""))  # a Mac stores é as two
        return re.sub(r"\r*\n|\r", "\n", text) if "\r" in text else text
    raise InputError(
        f"{path} is not a text file. Save a spreadsheet as CSV, and arrays as .npy or .npz."
    )
