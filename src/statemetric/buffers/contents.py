"""Digests of what a buffer holds."""

from statemetric.buffers.buffer import COLUMNS, Buffer
from statemetric.buffers.observations import chunks, take
from statemetric.identity import digest


def contents(buffer: Buffer) -> dict[str, str]:
    """One digest per column, the same however the buffer is stored."""
    parts = [digest(take(buffer.observations, rows)) for rows in chunks(buffer.observations)]
    columns = {name: digest(getattr(buffer, name)) for name in COLUMNS}
    if buffer.action_categories and buffer.actions is not None and buffer.actions.ndim > 1:
        columns["actions"] = digest((buffer.actions, buffer.action_categories))
    return {"observations": digest((parts, sorted(buffer.categories.items()))), **columns}
