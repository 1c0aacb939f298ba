"""What a folder holds, in the order that a person would give."""

import re
from pathlib import Path

from statemetric.files.marks import is_litter


def in_natural_order(folder: Path) -> list[Path]:
    """2.png before 10.png, without the hidden files that systems leave behind."""

    def key(path: Path) -> list[int | str]:
        pieces = re.split(r"(\d+)", path.name.casefold())
        return [int(piece) if i % 2 else piece for i, piece in enumerate(pieces)]

    shown = (
        p for p in folder.iterdir() if not (p.name.startswith((".", "__")) or is_litter(p.name))
    )
    return sorted(sorted(shown), key=key)
