"""Frames of video files, decoded when they are asked for."""

import shutil
import tempfile
import threading
import weakref
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from statemetric.buffers.observations import row_bytes, take
from statemetric.buffers.rows import Lazy
from statemetric.errors import InputError, import_extra
from statemetric.files.archives import existing_file, reading
from statemetric.files.atomic import writing

BLOCK_ROWS = 64  # decoded together, since opening a video costs as much as many frames
MOST_CACHED_BYTES = 32 << 30
SEEK_PAST_FRAMES = 16


class Videos(Lazy):
    """Row i is the frame at `times[i]` seconds in `paths[files[i]]`."""

    def __init__(
        self, paths: Sequence[Path], files: NDArray[Any], times: NDArray[Any], fps: float
    ) -> None:
        self._paths = [existing_file(path).absolute() for path in paths]
        self._files, self._times, self._period = files, times, 1 / fps
        first = self._frames_at(self._paths[files[0]], times[:1])[0]
        self.shape, self.dtype = (len(times), *first.shape), first.dtype

    def _frames_at(self, path: Path, times: NDArray[Any]) -> list[NDArray[np.uint8]]:
        av, found = import_extra("av", "robotics"), []
        with reading(path, "video", av.FFmpegError, IndexError), av.open(str(path)) as container:
            stream, frame, slack = container.streams.video[0], None, self._period / 2
            stream.thread_count = 1
            for time in times:
                if frame is None or time - frame.time > SEEK_PAST_FRAMES * self._period:
                    container.seek(int((time + slack) / stream.time_base), stream=stream)
                    frames, frame = container.decode(stream), None
                if frame is None or frame.time < time - slack:
                    frame = next((one for one in frames if one.time >= time - slack), None)
                if frame is None or frame.time > time + slack:
                    raise InputError(f"{path} has no frame at {time:.3f} s. Download it again.")
                found.append(frame.to_ndarray(format="rgb24"))
        return found

    def read(self, rows: NDArray[np.int64]) -> NDArray[Any]:
        batch = np.empty((len(rows), *self.shape[1:]), self.dtype)
        for file in np.unique(self._files[rows]):
            places = np.flatnonzero(self._files[rows] == file)
            places = places[self._times[rows[places]].argsort()]
            with reading(self._paths[file], "matching video"):
                batch[places] = self._frames_at(self._paths[file], self._times[rows[places]])
        return batch


class Cached(Lazy):
    """Keeps the rows that were read in a temporary file, if all of them would fit there."""

    def __init__(self, source: Lazy) -> None:
        self._source, self.shape, self.dtype = source, source.shape, source.dtype
        room = min(MOST_CACHED_BYTES, shutil.disk_usage(tempfile.gettempdir()).free // 4)
        self._fits = len(self) * row_bytes(self) <= room
        self._stored, self._lock = np.zeros(len(self) // BLOCK_ROWS + 1, bool), threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return Cached, (self._source,)

    @cached_property
    def _cache(self) -> tuple[Any, NDArray[Any]]:
        file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, file.close)
        file.truncate(len(self) * row_bytes(self))
        return file, np.memmap(file, self.dtype, "r", shape=self.shape)

    def read(self, rows: NDArray[np.int64]) -> NDArray[Any]:
        if not self._fits:
            return self._source.read(rows)
        with self._lock:
            (file, mapped), blocks = self._cache, np.unique(rows // BLOCK_ROWS)
            for block in blocks[~self._stored[blocks]]:
                decoded = self._source[block * BLOCK_ROWS : (block + 1) * BLOCK_ROWS]
                with writing(tempfile.gettempdir()):
                    file.seek(block * BLOCK_ROWS * row_bytes(self))
                    file.write(decoded.data)
                    file.flush()
                self._stored[block] = True
        return take(mapped, rows)
