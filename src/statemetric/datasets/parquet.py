"""The columns of parquet files and data frames as arrays. A cell may hold an array or an image."""

import io
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from statemetric.errors import InputError, import_extra
from statemetric.files import archives

BATCH_BYTES = 1 << 20
NARROW = 64  # numbers in a cell; such columns are held in memory however long they are


def _cell(value: Any) -> NDArray[Any]:
    if isinstance(value, Mapping):  # an image, as Hugging Face's datasets stores it
        with Image.open(io.BytesIO(value["bytes"])) as image:
            return np.asarray(image.convert("RGB") if image.mode == "P" else image)
    nested = isinstance(value, np.ndarray) and value.dtype == object
    return np.stack([_cell(part) for part in value]) if nested else np.asarray(value)


def from_cells(name: str, cells: NDArray[Any]) -> dict[str, NDArray[Any]]:
    """One array, or one for each key if the cells are dicts. A missing cell becomes NaN."""
    import pandas as pd

    if cells.dtype != object or (missing := pd.isna(cells)).all():
        return {name: cells}
    first = cells[missing.argmin()]
    try:
        if isinstance(first, Mapping) and "bytes" not in first:
            parts = pd.DataFrame([{} if no else c for c, no in zip(cells, missing, strict=True)])
            found = (from_cells(f"{name}/{key}", parts[key].to_numpy()) for key in parts)
            return {key: array for part in found for key, array in part.items()}
        if isinstance(first, str | bytes):
            return {name: cells}
        blank = np.full(_cell(first).shape, np.nan)
        rows = [blank if no else _cell(cell) for cell, no in zip(cells, missing, strict=True)]
        return {name: np.stack(rows)}
    except (ValueError, OSError):  # ragged, or no image: refused if the column is used
        return {name: cells}


def _from_arrow(name: str, column: Any) -> dict[str, NDArray[Any]]:
    """Lists of one length are reshaped, which is far quicker than going through their cells."""
    column, shape = getattr(column, "storage", column), list(getattr(column.type, "shape", ()))
    values, sizes = column, list[int]()
    while hasattr(values, "value_lengths") and not values.null_count:
        if len(lengths := values.value_lengths().unique()) != 1:
            break
        values, sizes = values.flatten(), [*sizes, lengths[0].as_py()]
    if not sizes or values.type.num_fields:
        return from_cells(name, column.to_numpy(zero_copy_only=False))
    return {name: values.to_numpy(zero_copy_only=False).reshape(len(column), *(shape or sizes))}


def _batches(paths: Sequence[Path], names: Any, rows: int) -> Iterator[dict[tuple[str, str], Any]]:
    """Arrays by their column's name and their own, which differ where a column holds dicts."""
    parquet = import_extra("pyarrow.parquet", "robotics")
    damage = import_extra("pyarrow", "robotics").ArrowException
    for path in paths:
        with (
            archives.reading(path, "parquet", damage),
            parquet.ParquetFile(path, buffer_size=BATCH_BYTES, pre_buffer=False) as file,
        ):
            for batch in file.iter_batches(rows, columns=names, use_threads=False):
                columns = zip(batch.schema.names, batch.columns, strict=True)
                yield {(n, key): a for n, c in columns for key, a in _from_arrow(n, c).items()}


def _unpacked(paths: Sequence[Path], key: tuple[str, str], row: NDArray[Any], size: int) -> Any:
    blocks = (batch[key] for batch in _batches(paths, key[:1], 1 + BATCH_BYTES // row.nbytes))
    alike = (b.astype(row.dtype, casting="safe").reshape(len(b), row.size) for b in blocks)
    return archives.spool(alike, ((size, *row.shape[1:]), False, row.dtype))


def read_parquet(paths: Sequence[Path], names: Sequence[str] | None = None) -> dict[str, Any]:
    """The files' rows, end to end. A large column is unpacked to a temporary file."""
    if not (first := next(_batches(paths, names, 1), None)):
        raise InputError(f"{paths[0]} holds no rows.")
    size = 0
    for path in paths:
        with archives.reading(path, "parquet"):
            size += import_extra("pyarrow.parquet", "robotics").read_metadata(path).num_rows
    small = {
        key: row
        for key, row in first.items()
        if row.size <= NARROW
        or row.dtype.hasobject
        or size * row.nbytes <= archives.MAP_ABOVE_BYTES
    }
    rows = 1 + BATCH_BYTES // (1 + sum(row.nbytes for row in small.values()))
    with archives.reading(paths[0].parent if paths[1:] else paths[0], "consistent parquet"):
        wanted = list({name for name, _ in small})
        batches = [{key: batch[key] for key in small} for batch in _batches(paths, wanted, rows)]
        return {
            key[1]: np.concatenate([batch[key] for batch in batches])
            if key in small
            else _unpacked(paths, key, row, size)
            for key, row in first.items()
        }
