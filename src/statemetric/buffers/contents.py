"""Digests of what a buffer holds."""

from statemetric.buffers.buffer import COLUMNS, Buffer
from statemetric.buffers.observations import chunks, take
from statemetric.identity import digest

MOST_CHUNKS = 512  # of 8 MB; larger observations are read at evenly spaced places


def contents(buffer: Buffer) -> dict[str, str]:
    """One digest per column, the same however the buffer is stored."""
    parts = chunks(buffer.observations)
    read = parts[:: -(-len(parts) // MOST_CHUNKS)]
    seen = [digest(take(buffer.observations, rows)) for rows in read]
    columns = {name: digest(getattr(buffer, name)) for name in COLUMNS}
    return {"observations": digest((seen, sorted(buffer.categories.items()))), **columns}
