"""What a folder holds, in the order that a person would give."""

import re
from decimal import Decimal
from pathlib import Path

LOCK = ".statemetric.lock"


def is_litter(name: str) -> bool:
    """What operating systems leave in a folder, and our own lock and interrupted writes."""
    known = (".ds_store", "thumbs.db", "desktop.ini", ".directory", "__macosx", LOCK)
    return name.lower() in known or bool(re.fullmatch(r"\._.+|\..+\.[0-9a-f]{8}\.partial", name))


def in_natural_order(folder: Path) -> list[Path]:
    """2.png before 10.png and 0.15.png before 0.2.png, without the hidden files of systems."""
    shown = [
        p for p in folder.iterdir() if not (p.name.startswith((".", "__")) or is_litter(p.name))
    ]
    # A counter after a point passes 1.10. A decimal does not, unless it is padded to one width.
    counts = any(re.search(r"\d\.\d+0(?!\d)", path.name) for path in shown)
    number = r"(\d+)" if counts else r"(\d+(?:\.\d+)?)"

    def key(path: Path) -> list[Decimal | str]:
        pieces = re.split(number, path.name.casefold())
        return [Decimal(piece) if i % 2 else piece for i, piece in enumerate(pieces)]

    return sorted(sorted(shown), key=key)
