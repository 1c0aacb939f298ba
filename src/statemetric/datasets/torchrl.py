"""TorchRL's TensorDicts, in which `next` holds a step's reward, flags and next observation."""

import json
import math
import re
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from statemetric.buffers.observations import as_column
from statemetric.buffers.rows import Selected, as_array, packed_rows, random_access
from statemetric.datasets.layout import Arrays, Layout, Segments
from statemetric.errors import InputError
from statemetric.files.archives import existing_file, reading

_FLAGS = "done|terminated|truncated|step_count|is_init"
_NOT_OBSERVED = (
    rf"(.*/)?({_FLAGS}|action|reward|episode_reward|recurrent_state.*|state_value)|info/.*"
)


def holds(path: Path) -> bool:
    metas = (path / "meta.json", path / "storage" / "meta.json")
    return any(meta.is_file() and b"tensordict" in meta.read_bytes() for meta in metas)


def _mapped(folder: Path) -> dict[str, Any]:
    arrays: dict[str, Any] = {}
    for name, entry in json.loads((folder / "meta.json").read_bytes()).items():
        if isinstance(entry, dict) and "dtype" in entry and not entry.get("is_nested"):
            dtype, shape = entry["dtype"].removeprefix("torch."), tuple(entry["shape"])
            arrays[name] = np.memmap(
                existing_file(folder / f"{name}.memmap"), dtype, "r", shape=shape
            )
        elif isinstance(entry, dict) and entry.get("type") == "TensorDict":
            arrays |= {f"{name}/{key}": array for key, array in _mapped(folder / name).items()}
        elif isinstance(entry, dict):  # ragged, or no tensor and perhaps a pickle
            arrays[name] = np.array("unread")
    return arrays


def load(path: Path) -> Arrays:
    """What `TensorDict.memmap` or a replay buffer's `dumps` wrote, or a scratch folder."""
    folder = path if (path / "meta.json").is_file() else path / "storage"
    if (folder / "is_full").exists():
        raise InputError(
            f"{path} is one of TorchRL's compact checkpoints. Restore the replay buffer with its "
            "loads method, and pass that."
        )
    with reading(path, "TensorDict"):
        arrays, meta = _mapped(folder), json.loads((folder / "meta.json").read_bytes())
        for file in (folder / "storage_metadata.json", folder.parent / "writer" / "metadata.json"):
            meta |= json.loads(file.read_bytes()) if file.is_file() else {}
        if not meta["shape"] or "time" in (meta.get("_names") or ()):
            return arrays
        columns = {name: array for name, array in arrays.items() if array.ndim}
        size = meta["len"] // math.prod(meta["shape"][1:]) if "len" in meta else _filled(columns)
        oldest = {"@oldest": meta["cursor"]} if "len" in meta and "cursor" in meta else {}
        return arrays | {name: array[:size] for name, array in columns.items()} | oldest


def _filled(columns: Arrays) -> int:
    """A scratch folder does not say how much of it was written. The rest is zeros."""
    size = 0
    for array in sorted(columns.values(), key=np.size):
        written = np.flatnonzero(array[size:].any(tuple(range(1, array.ndim))))
        size += written[-1] + 1 if written.size else 0
    return size


def _time_is_first(obs: NDArray[Any], next_obs: NDArray[Any]) -> bool:
    """A collector has time on the last batch axis, and a storage with `ndim=2` on the first."""
    obs, next_obs = obs[:8, :8], next_obs[:8, :8]
    if min(obs.shape[:2]) == 1:
        return obs.shape[1] == 1
    return bool((obs[1:] == next_obs[:-1]).mean() > (obs[:, 1:] == next_obs[:, :-1]).mean())


def _split(arrays: Arrays) -> Segments:
    """One segment for each environment of the batch."""
    arrays = {key: as_column(key, a) if type(a) is list else a for key, a in arrays.items()}
    batch: tuple[int, ...] = getattr(
        arrays.get("next/done", arrays.get("next/reward")), "shape", ()
    )
    if not batch:
        raise InputError("next/done needs one flag for each step. Give a batch of steps.")
    batch = batch[:-1] if len(batch) > 1 and batch[-1] == 1 else batch
    data = {k: a for k, a in arrays.items() if tuple(np.shape(a)[: len(batch)]) == batch}
    data = {k: as_array(a) if len(batch) > 1 else a for k, a in data.items()}
    keys = [k for k in data if f"next/{k}" in data and not re.fullmatch(_NOT_OBSERVED, k)]
    rows = np.roll(np.arange(math.prod(batch)).reshape(batch), -arrays.get("@oldest", 0), 0)
    if len(batch) == 2 and keys and _time_is_first(data[keys[0]], data[f"next/{keys[0]}"]):
        rows = rows.T
    if len(batch) > 1:
        data = {k: array.reshape(-1, *array.shape[len(batch) :]) for k, array in data.items()}
    for key in keys:
        part = f"/{key}" * (len(keys) > 1)
        data[f"observations{part}"] = data.pop(key)
        data[f"next_observations{part}"] = data.pop(f"next/{key}")
    if not keys and "collector/traj_ids" in data:
        data["traj_ids"] = data.pop("collector/traj_ids")
    # `split_trajs` pads each trajectory to the longest.
    real = np.asarray(data.get("collector/mask", np.ones(rows.size, bool))).ravel()
    data = {key: random_access(a) if packed_rows(a) else a for key, a in data.items()}
    unread = {key: a for key, a in arrays.items() if tuple(np.shape(a)[: len(batch)]) != batch}
    return {
        f"environment {i}": unread | {key: Selected(a, own[real[own]]) for key, a in data.items()}
        for i, own in enumerate(rows.reshape(-1, max(1, rows.shape[-1])))
    }


LAYOUT = Layout(
    "torchrl",
    ("next/(done|reward)",),
    names={"observations": "observations observation pixels", "actions": "action"}
    | {"next_observations": "next_observations", "rewards": "next/reward", "dones": "next/done"}
    | {"terminations": "next/terminated", "truncations": "next/truncated"},
    split=_split,
    certain=True,
    private=f"(next/)?({_FLAGS})|index|collector/.*",
)
