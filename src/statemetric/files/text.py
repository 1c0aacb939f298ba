"""Text files, in UTF-8, UTF-16, UTF-32 or Windows' Western code page."""

import re
import unicodedata

from statemetric.errors import InputError, notice
from statemetric.files.archives import existing_file
from statemetric.files.atomic import PathLike
from statemetric.limits import check_memory

ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252", "latin1"]
BYTES_PER_BYTE = 10  # of memory, at the least, once the text is split into cells


def read_text(path: PathLike) -> str:
    """The file's text, with every kind of line end turned into a newline."""
    import chardet

    size = existing_file(path).stat().st_size
    check_memory(BYTES_PER_BYTE * size, f"Reading {path}", "Save it as .npy or .npz.")
    data = existing_file(path).read_bytes()
    encoding = chardet.detect(data, max_bytes=size + 1, include_encodings=ENCODINGS)["encoding"]
    text = data.decode(encoding, "backslashreplace").rstrip("\x1a\0") if encoding else ""
    if not encoding or re.search(r"[\0-\x08\x0e-\x1a]", text[:4096]):
        raise InputError(
            f"{path} is not a text file. Save a spreadsheet as CSV, and arrays as .npy or .npz."
        )
    if not encoding.lower().startswith("utf") and not text.isascii():
        notice(f"{path} was read as {encoding}. If its names look wrong, save it as UTF-8.")
    text = unicodedata.normalize("NFC", text.replace("\ufeff", ""))  # a Mac stores é as two
    return re.sub(r"\r*\n|\r", "\n", text) if "\r" in text else text
