"""How much memory this process may still take. `docs/limits.md` lists every limit."""

import contextlib
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import psutil

from statemetric.errors import InputError

MEMBERSHIP, CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# By the controller's name, which version 2 leaves empty: the limit, the use, and the prefix of the
# lines of memory.stat that count a group together with those below it.
_FILES = {
    "": ("memory.max", "memory.current", ""),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
}


def _room_in_group(folder: Path, limit: str, usage: str, prefix: str) -> int:
    room = int((folder / limit).read_text())
    with contextlib.suppress(OSError):
        room -= int((folder / usage).read_text())
        counts = dict(line.split() for line in (folder / "memory.stat").read_text().splitlines())
        # Cached files count as use, but the kernel gives them up before it kills anything.
        room += sum(int(counts.get(f"{prefix}{age}_file", 0)) for age in ("active", "inactive"))
    return room


def _room_in_cgroups() -> Iterator[int]:
    """The room under the limit of this process's group, and of each group around it."""
    for line in MEMBERSHIP.read_text().splitlines() if MEMBERSHIP.exists() else []:
        _, controllers, path = line.split(":", 2)
        for name in _FILES.keys() & controllers.split(","):
            group = PurePosixPath(path.lstrip("/"))
            for level in (group, *group.parents):
                # A container sees only some of the levels, and "max" is no limit.
                with contextlib.suppress(OSError, ValueError):
                    yield _room_in_group(CGROUPS / name / level, *_FILES[name])


def _room_in_address_space() -> Iterator[int]:
    if hasattr(psutil, "RLIMIT_AS"):
        process = psutil.Process()
        if (limit := process.rlimit(psutil.RLIMIT_AS)[0]) != psutil.RLIM_INFINITY:
            yield limit - process.memory_info().vms


def available_memory() -> int:
    """Bytes: the least of what is free, what a container or job allows, and `ulimit -v`."""
    free = int(psutil.virtual_memory().available)
    return max(0, min([free, *_room_in_cgroups(), *_room_in_address_space()]))


def in_bytes(size: float) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:,.0f} MB"


def check_memory(needed: float, what: str, cure: str) -> None:
    """Refuse before the memory is taken. `what` begins a sentence, and `cure` is a whole one."""
    if needed > (available := available_memory()):
        raise InputError(
            f"{what} needs {in_bytes(min(needed, 1e30))} of memory, and "
            f"{in_bytes(available)} is free. {cure}"
        )
