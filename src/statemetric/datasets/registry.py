"""The readers by name, in the order in which they are offered a source."""

from typing import Any

from statemetric.buffers.buffer import Buffer
from statemetric.datasets import arrays, frames, minari, sb3
from statemetric.errors import InputError

READERS = {"minari": minari, "sb3": sb3, "frames": frames, "arrays": arrays}


def read_dataset(source: Any) -> Buffer:
    for reader in READERS.values():
        if reader.matches(source):
            return reader.read(source)
    fix = "Give a path, a dict of arrays, or a list of paths or of dicts, one for each episode."
    if hasattr(source, "predict") or hasattr(source, "gae_lambda"):
        fix = "For an on-policy agent, call collect with policy=agent."
    raise InputError(
        f"This {type(source).__name__} is not a buffer and holds no replay buffer. {fix}"
    )
