"""Latents, labels or factors from any file: `.npy`, `.npz`, safetensors, or a text table."""

import contextlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from statemetric.errors import InputError, notice
from statemetric.files import headers
from statemetric.files.archives import existing_file, list_npz, read_npy, read_npz
from statemetric.files.atomic import PathLike
from statemetric.files.numbers import is_number
from statemetric.files.tables import MissingColumnError, Table, plain_name, read_columns
from statemetric.files.text import read_text

MISSING = ("", "na", "nan", "null")  # as plain names, so "#N/A" and "-" are among them
_PICKLES = {".pkl", ".pickle", ".pt", ".pth", ".joblib"}


class Matrix(NamedTuple):
    values: NDArray[Any]
    states: list[str] | None = None  # the rows' names, where a table has a column for them
    columns: list[str] | None = None  # from a table's header
    lines: Sequence[int] = ()  # of a table's rows in its file


class FactorTable(NamedTuple):
    columns: dict[str, NDArray[Any]]  # of numbers or of words
    states: list[str] | None


def read_binary(path: Path, name: str) -> NDArray[Any] | None:
    suffix = path.suffix.lower()
    if suffix in _PICKLES:
        raise InputError(f"{path} is a pickle, which is never loaded. Save it with numpy.save.")
    if suffix == ".npy":
        return _numeric(read_npy(path), path)
    if suffix not in (".npz", ".safetensors"):
        return None
    arrays: Mapping[str, Any] = list_npz(path) if suffix == ".npz" else _read_safetensors(path)
    if name not in arrays and len(arrays) != 1:
        raise InputError(
            f"{path} holds {', '.join(arrays) or 'no arrays'}. "
            f'Name the one to use "{name}", or save it alone.'
        )
    name = name if name in arrays else next(iter(arrays))
    return _numeric(read_npz(path, {name})[name], path) if suffix == ".npz" else arrays[name]


def _from_bfloat16(data: Any) -> NDArray[np.float32]:
    """The upper half of a float32, which NumPy has no type for."""
    return (np.frombuffer(data, "<u2").astype(np.uint32) << 16).view(np.float32)


def _numeric(array: NDArray[Any], path: Path) -> NDArray[Any]:
    """NumPy saves the types that JAX adds as raw bytes, and only bfloat16 has two."""
    if array.dtype.kind != "V" or array.dtype.names:
        return array
    if array.itemsize != 2:
        raise InputError(f"{path} holds raw bytes, as of a float8 array. Save it as float32.")
    return _from_bfloat16(array.tobytes()).reshape(array.shape)


def _read_safetensors(path: Path) -> dict[str, NDArray[Any]]:
    import safetensors

    def decode(tensor: dict[str, Any]) -> NDArray[Any]:
        kind, data = tensor["dtype"], tensor["data"]
        if kind == "BF16":
            return _from_bfloat16(data)
        code = "?" if kind == "BOOL" else f"<{kind[0].lower()}{int(kind[1:]) // 8}"
        return np.frombuffer(data, code)

    try:
        tensors = safetensors.deserialize(path.read_bytes())
        return {key: decode(tensor).reshape(tensor["shape"]) for key, tensor in tensors}
    except (safetensors.SafetensorError, ValueError) as error:
        raise InputError(f"{path} is not a readable safetensors file ({error}).") from error


def _finite(table: Table, columns: list[int]) -> NDArray[np.float64]:
    values = table.numbers(columns)
    for row, i in np.argwhere(~np.isfinite(values))[:1]:
        place = table.place(row, columns[i])
        raise InputError(f"{place}: {values[row, i]} is not a finite number. Fix the row.")
    return values


def _states_beside(path: Path, latents: NDArray[Any]) -> list[str] | None:
    """An array `states` names the rows, unless it holds vectors, as a simulator's state does."""
    arrays = list_npz(path) if path.suffix.lower() == ".npz" else {}
    if not arrays.keys() >= {"latents", "states"} or arrays["states"].shape[1:] not in ((), (1,)):
        return None
    states = read_npz(path, {"states"})["states"].ravel()
    if states.shape != latents.shape[:1]:
        raise InputError(f"{path} has {len(states):,} states. Give one for each row of latents.")
    return np.char.decode(states).tolist() if states.dtype.kind == "S" else list(map(str, states))


def read_matrix(path: PathLike, name: str, rows: int | None = None, finite: bool = True) -> Matrix:
    """`name` picks among several arrays; `rows`, where known, settles what a header is.

    Unless `finite`, a table may hold infinity and NaN, which pandas writes as an empty cell.
    """
    if (array := read_binary(existing_file(path), name)) is not None:
        return Matrix(array, _states_beside(Path(path), array) if name == "latents" else None)
    table = headers.read_data(path, rows)
    kept, label = list(range(table.cells.shape[1])), None
    if len(kept) > 1:
        sample = table.cells[:1000].T
        text = {i for i, c in enumerate(sample) if any(c) and not any(map(is_number, c))}
        if (label := headers.state_column(table)) is None and 0 in text:
            label = 0
        left_out = {label, *headers.index_columns(table, ("index", "idx", "id"))}
        left_out |= headers.counter_columns(table)
        kept = [i for i in kept if i not in left_out and i not in text]
        for i in sorted(text - left_out):
            title = f'"{table.header[i]}"' if table.header else i + 1
            notice(f"{path}: column {title} holds text, not numbers, and was left out.")
    if not kept:
        raise InputError(f"{path} has no column of numbers.")
    if not finite:
        table.cells[:, kept] = np.where(table.cells[:, kept] == "", "nan", table.cells[:, kept])
    values = _finite(table, kept) if finite else table.numbers(kept)
    states = None if label is None else table.cells[:, label].tolist()
    names = [table.header[i] for i in kept] if table.header else None
    return Matrix(values, states, names, table.lines.tolist())


def read_labels(path: PathLike, name: str, rows: int) -> NDArray[Any]:
    """One name or number per row, for `rows` rows."""
    if (array := read_binary(existing_file(path), name)) is not None:
        return array
    table = headers.filled_rows(path, read_text(path))
    if len(table) > rows:
        with contextlib.suppress(MissingColumnError):
            named = read_columns(path, {"state": headers.STATE_HEADERS}, ["state"])
            return np.array(named["state"])
    if len(table) == 1:
        return np.array(table.row(0))
    if table.widths[-1] > 2:
        raise InputError(f'{path} has several columns. Name the one to use "state".')
    labels = table.cells[np.arange(len(table)), table.widths - 1].astype(str)
    above = labels[: len(table) - rows]  # a title or a header, which pandas may call 0
    is_heading = len(above) <= 3 and all(not is_number(cell) or cell == "0" for cell in above)
    return labels[-rows:] if is_heading else labels


def _holds_words(cells: NDArray[np.object_]) -> bool:
    """By majority, so that a slip among numbers is reported and does not make them categories."""
    sample = cells[:: -(-len(cells) // 1000)]
    numbers = sum(map(is_number, sample))
    words = sum(not is_number(cell) and plain_name(cell) not in MISSING for cell in sample)
    return words > numbers or not numbers


def read_factor_table(path: PathLike, rows: int) -> FactorTable:
    table = headers.read_data(path, rows, words=True)
    cells, kept, label = table.cells, list(range(table.cells.shape[1])), None
    if len(kept) > 1:
        label, index = headers.state_column(table), headers.index_columns(table, ("index", "idx"))
        kept = [i for i in kept if i not in index and i != label and any(cells[:, i])]
    if not kept:
        raise InputError(f"{path} has no column of factors, only an index or the states.")
    numeric = [i for i in kept if not _holds_words(cells[:, i])]
    numbers = dict(zip(numeric, _finite(table, numeric).T, strict=True))
    for row, i in np.argwhere(cells[:, kept] == "")[:1]:
        place = table.place(row, kept[i])
        raise InputError(f"{place}: the cell is empty. Give a word, or remove the row.")
    columns: dict[str, NDArray[Any]] = {}
    for position, i in enumerate(kept):
        name = table.header[i] if table.header and table.header[i] else str(position)
        if name in columns:
            raise InputError(f'{path} has two columns named "{name}". Rename or remove one.')
        columns[name] = numbers[i] if i in numbers else cells[:, i].astype(str)
    return FactorTable(columns, None if label is None else cells[:, label].tolist())
