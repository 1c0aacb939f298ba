"""Text in whatever encoding it was saved."""

import math
import re
import unicodedata

from charset_normalizer import from_bytes

from statemetric.errors import InputError, notice
from statemetric.files.archives import existing_file
from statemetric.files.atomic import PathLike
from statemetric.limits import check_memory

ENCODINGS = ["ascii", "utf_8", "utf_16", "utf_32", "utf_16_le", "utf_16_be", "cp1252", "latin_1"]
CONTROLS = r"[\0-\x08\x0e-\x1a]"  # but a log's colours begin with an escape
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
    if 10 * data[:4096].count(0) < len(data[:4096]):  # unmarked, any even number of bytes passes
        possible -= {"utf_16_le", "utf_16_be"}
    # The library ranks readings as prose. Of a table, the right one has the least beyond ASCII.
    readings = ((data.decode(encoding), encoding) for encoding in ENCODINGS if encoding in possible)
    text, encoding = min(
        readings,
        key=lambda reading: len(re.findall(r"[^\t-~]", reading[0][:4096])),
        default=(data.decode("latin_1"), "latin_1"),
    )
    text = text.rstrip("\x1a\0")
    head = text[:4096]
    unmarked = encoding in ("utf_16_le", "utf_16_be") and not head.startswith("\ufeff")
    if re.search(CONTROLS, head) or (unmarked and 5 * len(re.findall("[\t-~]", head)) < len(head)):
        raise InputError(
            f"{path} is not a text file. Save a spreadsheet as CSV, and arrays as .npy or .npz."
        )
    if encoding in ("cp1252", "latin_1") and (odd := re.search(r"[^\0-~]{4,}", head)):
        notice(
            f"{path} was read as Western European text, which gives {odd[0][:20]!r}. "
            "If that is not what it says, save it as UTF-8."
        )
    text = unicodedata.normalize("NFC", text.replace("\ufeff", ""))  # a Mac stores é as two
    return re.sub(r"\r*\n|\r", "\n", text) if "\r" in text else text
