"""The buffer type and its file."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from hashlib import sha256
from typing import Any

import numpy as np
from numpy.typing import NDArray

from statemetric import progress
from statemetric.buffers.factors import Words, read_factors
from statemetric.buffers.observations import (
    Rows,
    as_batch,
    as_column,
    chunks,
    note_text,
    row_bytes,
    take,
)
from statemetric.buffers.rows import Selected, Stacks, as_array, random_access
from statemetric.envs.spaces import Categories, as_categories
from statemetric.errors import InputError
from statemetric.files.archives import write_npz
from statemetric.files.atomic import PathLike

FORMAT_VERSION = 2
COLUMNS = ("episode_starts", "actions", "rewards", "terminations", "factors", "states")
LABELS = ("factor_names", "factor_words", "action_categories")
SAMPLED_ABOVE_BYTES, SAMPLED_ROWS = 1 << 30, 5000


@dataclass(frozen=True, eq=False)
class Buffer:
    """Episodes of observations, end to end, with one row of every array per observation.

    Action, reward and termination `i` describe the transition from row `i` to row `i + 1`. In an
    episode's last row they are padding.

    Attributes:
        observations: An array, a tensor, a list, or a dict of them for Dict observations.
        episode_starts: True in each episode's first row. Without it the rows have no known order.
        actions: The action taken after each observation.
        rewards: The reward for that action.
        terminations: Whether that action terminated the episode. Truncation does not count.
        factors: Ground-truth factors of variation: an array, a data frame or a dict of columns.
            A column of strings becomes integer codes.
        states: Each row's state index in the environment's tabular MDP.
        categories: The discrete parts of an observation by key, which is "" outside a Dict. Each
            is a number of categories, or a list with such a number or a (start, stop) per entry.
        factor_names: One name per factor; by default the names of the columns.
        factor_words: Code `c` of factor `j` stands for the string `factor_words[j][c]`.
        action_categories: The same as `categories` for actions; `{}` if they are continuous.
            Without it, integers and a single column of whole numbers count as discrete.
    """

    observations: Rows
    episode_starts: NDArray[np.bool_] | None = None
    actions: NDArray[Any] | None = None
    rewards: NDArray[Any] | None = None
    terminations: NDArray[np.bool_] | None = None
    factors: NDArray[Any] | None = None
    states: NDArray[Any] | None = None
    categories: Mapping[str, Any] = field(default_factory=dict)
    factor_names: tuple[str, ...] | None = None
    factor_words: Words | None = None
    action_categories: Mapping[str, Any] | None = None

    def __post_init__(self) -> None:
        given: Any = self.observations
        object.__setattr__(self, "observations", as_batch(given))
        note_text(given[0] if isinstance(given, Sequence) else given)
        if not self.observations.shape or not len(self):
            raise InputError("The buffer is empty. It needs one row per observation.")
        kind = self.observations.dtype
        if any(k.base.kind not in "biuf" for k in [kind[n] for n in kind.names or ()] or [kind]):
            raise InputError(f"The observations are {kind}, not numbers.")
        if not row_bytes(self.observations):
            raise InputError(
                f"The observations are empty: their shape is {self.observations.shape}."
            )
        object.__setattr__(self, "categories", _by_key("categories", self.categories))
        if (given := self.action_categories) is not None:
            object.__setattr__(self, "action_categories", _by_key("action_categories", given))
        factors: tuple[Any, ...] = (None, None, None)
        if self.factors is not None:
            factors = read_factors(self.factors, self.factor_names, self.factor_words)
        for name, value in zip(("factors", "factor_names", "factor_words"), factors, strict=True):
            object.__setattr__(self, name, value)
        for name, given in self._columns().items():
            column = as_column(name, given)
            if column.shape[:1] != (len(self),):
                raise InputError(
                    f"{name} has shape {column.shape}, but there are {len(self)} observations. "
                    "Give one row each, with padding in an episode's last row."
                )
            wide = name == "factors" or (name == "actions" and column.dtype.kind == "f")
            if column.size == len(self) and not wide:
                column = column.reshape(-1)
            if name in ("episode_starts", "terminations"):
                column = as_flags(name, column)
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
        """Per row, the first row with the same observation, wherever the rows are stored.

        A large buffer is not read through if a sample of it shows that observations do not repeat.
        """
        if len(self) * row_bytes(self.observations) > SAMPLED_ABOVE_BYTES:
            rows = np.sort(np.random.default_rng(0).permutation(len(self))[:SAMPLED_ROWS])
            if len(np.unique(_digests(Selected(self.observations, rows)))) == len(rows):
                return np.arange(len(self))
        _, first, index = np.unique(
            _digests(self.observations), return_index=True, return_inverse=True
        )
        return first[index]

    def subset(self, rows: slice) -> "Buffer":
        """Select consecutive rows, without reading any from disk.

        Args:
            rows: The rows to keep.

        Returns:
            A buffer of those rows, whose first row starts an episode.
        """
        obs = self.observations
        if isinstance(obs, Stacks):
            obs = Stacks(obs.frames, obs.rows[rows])
        elif isinstance(obs, np.ndarray):
            obs = obs[rows]
        else:
            obs = Selected(obs, np.arange(len(obs))[rows])
        columns = {name: column[rows] for name, column in self._columns().items()}
        return replace(self, observations=obs, **columns)

    def save(self, path: PathLike, *, force: bool = False) -> None:
        """Write an `.npz` file without pickles, which `load_buffer` reads.

        Args:
            path: The exact path. A file there that is not a buffer is kept as `NAME.~1~`.
            force: Replace such a file instead.
        """
        given = {name: getattr(self, name) for name in ("categories", *LABELS)}
        labels = {name: json.dumps(value) for name, value in given.items() if value is not None}
        arrays = _stored(self.observations) | labels | self._columns()
        write_npz(path, FORMAT_VERSION, arrays, "buffer", force=force)


def _by_key(name: str, given: Any) -> dict[str, Categories]:
    if not isinstance(given, Mapping):
        raise InputError(f'{name} must be a dict by key, such as {{"": 4}}, not {given!r:.60}.')
    return {key: as_categories(f"{name}[{key!r}]", own) for key, own in given.items()}


def _stored(observations: Rows) -> dict[str, Any]:
    if not isinstance(observations, Stacks):
        return {"observations": as_array(observations)}
    frames, (used, rows) = observations.frames, np.unique(observations.rows, return_inverse=True)
    frames = frames if len(used) == len(frames) else Selected(frames, used)
    return {"observations": as_array(frames), "stacks": rows.reshape(observations.rows.shape)}


def with_stacks(arrays: Mapping[str, Any]) -> dict[str, Any]:
    """A file's arrays. Where it is a saved buffer of frame stacks, `observations` gives them."""
    arrays = dict(arrays)
    if {"format_version", "observations", "stacks"} <= arrays.keys():
        frames, rows = random_access(arrays["observations"]), np.asarray(arrays.pop("stacks"))
        if rows.ndim != 2 or rows.dtype.kind != "i" or not np.isin(rows, range(len(frames))).all():
            raise InputError("The buffer's stacks are not rows of its frames. Save it again.")
        arrays["observations"] = Stacks(frames, rows)
    return arrays


def check_buffer(buffer: object) -> None:
    if not isinstance(buffer, Buffer):
        raise InputError(f"Expected a Buffer, not a {type(buffer).__name__}. See load_buffer.")


def as_flags(name: str, column: NDArray[Any], hint: str = "") -> NDArray[np.bool_]:
    if column.size != len(column) or not np.isin(column, (0, 1)).all():
        raise InputError(f"{name} must be one true or false value per row. {hint}".strip())
    return column.astype(bool).ravel()


def _digests(observations: Rows) -> NDArray[np.void]:
    found = np.empty(len(observations), "V16")
    with progress.task("Comparing observations", len(found)) as report:
        for part in chunks(observations):
            block = np.ascontiguousarray(take(observations, part))
            rows = block.reshape(len(block), -1).view(np.uint8)
            found[part] = np.frombuffer(b"".join(sha256(r.data).digest()[:16] for r in rows), "V16")
            report(part.stop)
    return found
