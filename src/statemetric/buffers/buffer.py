"""The buffer type and its file."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from statemetric.buffers.factors import Words, read_factors
from statemetric.buffers.observations import Rows, as_batch, chunks, row_bytes, take
from statemetric.errors import InputError
from statemetric.files.archives import write_npz
from statemetric.files.atomic import PathLike

FORMAT_VERSION = 1
COLUMNS = ("episode_starts", "actions", "rewards", "terminations", "factors", "states")
LABELS = ("factor_names", "factor_words")
MOST_BYTES_COMPARED = 1 << 30


@dataclass(frozen=True, eq=False)
class Buffer:
    """Episodes of observations, end to end, with one row of every array per observation.

    Action, reward and termination `i` describe the step from row `i` to row `i + 1`. In an
    episode's last row they are padding. Without `episode_starts` the rows have no known order.

    `factors` may be an array, a data frame or a dict of columns. A column of words becomes codes:
    code `c` of column `j` stands for `factor_words[j][c]`.
    """

    observations: Rows
    episode_starts: NDArray[np.bool_] | None = None
    actions: NDArray[Any] | None = None
    rewards: NDArray[Any] | None = None
    terminations: NDArray[np.bool_] | None = None
    factors: NDArray[Any] | None = None
    states: NDArray[Any] | None = None
    categories: Mapping[str, int] = field(default_factory=dict)  # sizes of Discrete parts, by key
    factor_words: Words | None = field(default=None, kw_only=True)
    factor_names: tuple[str, ...] | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "observations", as_batch(self.observations))
        if not self.observations.shape or not len(self):
            raise InputError("The buffer is empty. It needs one row per observation.")
        if self.observations.dtype.kind not in "biufV":
            raise InputError(f"The observations are {self.observations.dtype}, not numbers.")
        factors: tuple[Any, ...] = (None, None, None)
        if self.factors is not None:
            factors = read_factors(self.factors, self.factor_names, self.factor_words)
        for name, value in zip(("factors", *LABELS), factors, strict=True):
            object.__setattr__(self, name, value)
        for name, given in self._columns().items():
            column = np.asarray(given)
            if column.shape[:1] != (len(self),):
                raise InputError(
                    f"{name} has shape {column.shape}, but there are {len(self)} observations. "
                    "Give one row each, with padding in an episode's last row."
                )
            wide = name == "factors" or (name == "actions" and column.dtype.kind == "f")
            if column.size == len(self) and not wide:
                column = column.reshape(-1)
            if name in ("episode_starts", "terminations"):
                if column.ndim != 1 or not np.isin(column, (0, 1)).all():
                    raise InputError(f"{name} must be one true or false value per row.")
                column = column.astype(bool)
                column[0] |= name == "episode_starts"
            object.__setattr__(self, name, column)

    def __len__(self) -> int:
        return len(self.observations)

    def __repr__(self) -> str:
        shape = self.observations.shape[1:]
        return f"Buffer({len(self)} observations of shape {shape}, with {list(self._columns())})"

    def _columns(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in COLUMNS if getattr(self, name) is not None}

    @cached_property
    def steps_left(self) -> NDArray[np.int64]:
        """How many more rows each row's episode has."""
        if self.episode_starts is None:
            raise InputError(
                "The buffer has no episode boundaries, so it does not say which observations "
                "follow each other. Add episode_starts, true in each episode's first row."
            )
        last = np.append(np.flatnonzero(self.episode_starts)[1:], len(self)) - 1
        return last[np.cumsum(self.episode_starts) - 1] - np.arange(len(self))

    @cached_property
    def first_alike(self) -> NDArray[np.int64]:
        """Per row, the first row with the same observation. Rows on disk are not compared."""
        size = len(self) * row_bytes(self.observations)
        if not isinstance(self.observations, np.ndarray) or size > MOST_BYTES_COMPARED:
            return np.arange(len(self))
        seen: dict[bytes, int] = {}
        rows = (row for part in chunks(self.observations) for row in take(self.observations, part))
        digests = (hashlib.sha256(row.tobytes()).digest() for row in rows)
        return np.array([seen.setdefault(digest, i) for i, digest in enumerate(digests)])

    def subset(self, rows: slice) -> "Buffer":
        """Consecutive rows, without reading any."""
        observations = self.observations
        part = (
            observations[rows]
            if isinstance(observations, np.ndarray)
            else Selected(observations, np.arange(len(self))[rows])
        )
        columns = {name: column[rows] for name, column in self._columns().items()}
        return replace(self, observations=part, **columns)

    def save(self, path: PathLike) -> None:
        """Write an `.npz` file, without pickles, at exactly this path."""
        observations = self.observations
        if not isinstance(observations, np.ndarray):
            observations = take(observations, slice(None))
        arrays = {"observations": observations, "categories": json.dumps(dict(self.categories))}
        labels = {name: json.dumps(value) for name in LABELS if (value := getattr(self, name))}
        write_npz(path, FORMAT_VERSION, arrays | labels | self._columns())


def check_buffer(buffer: object) -> None:
    if not isinstance(buffer, Buffer):
        raise InputError(f"Expected a Buffer, not a {type(buffer).__name__}. See load_buffer.")


@dataclass(frozen=True)
class Selected:
    """Some rows of a source, read when they are asked for."""

    source: Rows
    rows: NDArray[np.int64]

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self), *self.source.shape[1:])

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.source.dtype

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, rows: Any) -> NDArray[Any]:
        return take(self.source, self.rows[rows])


def from_episodes(episodes: Sequence[Mapping[str, Any]], categories: Mapping[str, int]) -> Buffer:
    """Join episodes of n + 1 observations (and factors, states) and n steps, adding the padding."""
    if not episodes:
        raise InputError("There are no steps to make a buffer from.")
    columns: dict[str, Any] = {}
    for name in ("observations", *COLUMNS[1:]):
        if all(episode.get(name) is not None for episode in episodes):
            parts = [np.asarray(episode[name]) for episode in episodes]
            if name in ("actions", "rewards", "terminations"):
                parts = [np.concatenate([part, np.zeros_like(part[:1])]) for part in parts]
            columns[name] = np.concatenate(parts)
    starts = np.concatenate([np.arange(len(e["observations"])) == 0 for e in episodes])
    return Buffer(episode_starts=starts, categories=categories, **columns)
