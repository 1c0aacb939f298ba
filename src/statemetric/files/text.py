"""Text files, in UTF-8, UTF-16, UTF-32 or Windows' Western code page."""

import re
import unicodedata

from statemetric.errors import InputError
from statemetric.files.archives import existing_file
from statemetric.files.atomic import PathLike
from statemetric.limits import check_memory

ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252", "latin1"]
BYTES_PER_BYTE = 10  # of memory, to decode a file and split it into lines


def read_text(path: PathLike) -> str:
    """The file's text, with every kind of line end turned into a newline."""
    import chardet

    file = existing_file(path)
    size = file.stat().st_size
    check_memory(BYTES_PER_BYTE * size, f"Reading {path}", "Save it as .npy or .npz.")
    found = chardet.detect(file.read_bytes(), max_bytes=size + 1, include_encodings=ENCODINGS)
    text = file.read_text(found["encoding"], "replace").rstrip("\x1a\0")  # DOS ends with Ctrl-Z
    if not found["encoding"] or re.search(r"[\0-\x08\x0e-\x1a]", text[:4096]):
        arrays = ", and arrays as .npy or .npz" * (file.suffix.lower() not in (".npy", ".npz"))
        raise InputError(f"{path} is not a text file. Save a table as CSV{arrays}.")
    # Joined files keep their byte order marks, and a Mac stores é as two characters.
    return unicodedata.normalize("NFC", text.replace("\ufeff", ""))
