"""Text in whatever encoding it was saved."""

import math
import re
import unicodedata

from charset_normalizer import from_bytes

from statemetric.errors import InputError
from statemetric.files.archives import existing_file
from statemetric.files.atomic import PathLike
from statemetric.limits import check_memory

ENCODINGS = ["ascii", "utf_8", "utf_16", "utf_32", "utf_16_le", "utf_16_be", "cp1252", "latin_1"]
BYTES_PER_BYTE = 10  # of memory, at the least, once the text is split into cells


def read_text(path: PathLike) -> str:
    """The file's text, with every kind of line end turned into a newline."""
    file = existing_file(path)
    check_memory(
        BYTES_PER_BYTE * file.stat().st_size, f"Reading {path}", "Save it as .npy or .npz."
    )
    data = file.read_bytes()
    matches = from_bytes(data, cp_isolation=ENCODINGS, threshold=math.inf)
    possible = {encoding for match in matches for encoding in match.could_be_from_charset}
    # The library ranks readings as prose. Of a table, the right one has the least beyond ASCII.
    readings = (data.decode(encoding) for encoding in ENCODINGS if encoding in possible)
    text = min(readings, key=lambda text: len(re.findall(r"[^\t-~]", text[:4096])))
    text = text.rstrip("\x1a\0")
    if re.search(r"[\0-\x08]", text[:4096]):
        raise InputError(
            f"{path} is not a text file. Save a spreadsheet as CSV, and arrays as .npy or .npz."
        )
    text = unicodedata.normalize("NFC", text.replace("\ufeff", ""))  # a Mac stores é as two
    return re.sub(r"\r*\n|\r", "\n", text) if "\r" in text else text
