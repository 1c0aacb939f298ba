"""CPU time and peak memory of reading each large format, at 10,000 and 100,000 frames.

    python benchmarks/datasets.py [FORMAT...]

Frames are 64 x 64 x 3 bytes, in episodes of 100; the CSV has 8 numbers a row. Each case runs in a
process of its own. It loads the dataset, reads every row once, and then reads random batches. The
peer is one pass over the same frames with the storage library alone.
"""

import json
import shutil
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import av
import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import zarr

import statemetric as sm
from statemetric.buffers.observations import chunks, take
from statemetric.datasets import videos

SIZES, EPISODE, BLOCK, BATCH = (10_000, 100_000), 100, 1000, 256
SHAPE = (64, 64, 3)


def frames():
    """A block of frames in which a square moves."""
    block = np.full((BLOCK, *SHAPE), 40, np.uint8)
    for t, frame in enumerate(block):
        frame[t % 50 : t % 50 + 12, t // 20 : t // 20 + 12] = (250, 120, 30)
    return block


def steps(size):
    row = np.arange(size)
    return row // EPISODE, row % EPISODE, np.sin(row, dtype=np.float32)


def write_lerobot(path, size):
    episode, step, action = steps(size)
    for folder in ("data/chunk-000", "meta/episodes/chunk-000", "videos"):
        (path / folder).mkdir(parents=True)
    with av.open(str(path / "videos" / "0.mp4"), "w") as file:
        stream = file.add_stream("libsvtav1", 10, options={"g": "2", "crf": "30"})
        stream.width = stream.height = SHAPE[0]
        for frame in frames():
            file.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "rgb24")))
        file.mux(stream.encode())
    for number in range(1, size // BLOCK):
        shutil.copy(path / "videos" / "0.mp4", path / "videos" / f"{number}.mp4")
    table = {"episode_index": episode, "frame_index": step, "timestamp": step / 10}
    table |= {"action": action, "task_index": step * 0, "observation.state": action}
    pq.write_table(pa.table(table), path / "data/chunk-000/file-000.parquet")
    firsts, key = np.arange(0, size, EPISODE), "observation.image"
    places = {"chunk_index": firsts * 0, "file_index": firsts // BLOCK}
    places["from_timestamp"] = firsts % BLOCK / 10
    meta = {f"videos/{key}/{name}": column for name, column in places.items()}
    meta["episode_index"] = firsts // EPISODE
    pq.write_table(pa.table(meta), path / "meta/episodes/chunk-000/file-000.parquet")
    info = {"codebase_version": "v3.0", "fps": 10, "total_frames": size}
    info |= {"video_path": "videos/{file_index}.mp4", "features": {key: {"dtype": "video"}}}
    (path / "meta" / "info.json").write_text(json.dumps(info))


def peer_lerobot(path):
    for video in (path / "videos").iterdir():
        with av.open(str(video)) as file:
            for frame in file.decode(video=0):
                frame.to_ndarray(format="rgb24")


def torchrl_arrays(size):
    _, step, action = steps(size)
    return {"action": action, "next/reward": action[:, None], "next/done": step[:, None] == 99}


def fill_torchrl(create, size):
    for name, array in torchrl_arrays(size).items():
        create(name, array.shape, array.dtype)[:] = array
    for name, shift in (("pixels", 0), ("next/pixels", -1)):
        target, block = (
            create(name, (size, *SHAPE), np.dtype(np.uint8)),
            np.roll(frames(), shift, 0),
        )
        for first in range(0, size, BLOCK):
            target[first : first + BLOCK] = block


def write_memmap(path, size):
    (path / "next").mkdir(parents=True)
    metas = {"": {"next": {"type": "TensorDict"}}, "next": {}}

    def create(name, shape, dtype):
        group, _, key = name.rpartition("/")
        metas[group][key] = {"shape": shape, "dtype": f"torch.{dtype}"}
        return np.memmap(path / f"{name}.memmap", dtype, "w+", shape=shape)

    fill_torchrl(create, size)
    for group, meta in metas.items():
        meta |= {"shape": [size], "_type": "tensordict", "_names": ["time"]}
        (path / group / "meta.json").write_text(json.dumps(meta))


def peer_memmap(path):
    with (path / "pixels.memmap").open("rb") as file:
        while file.read(8 << 20):
            pass


def write_hdf5(path, size):
    with h5py.File(path, "w") as file:
        fill_torchrl(file.create_dataset, size)


def in_blocks(array):
    for first in range(0, array.shape[0], BLOCK):
        array[first : first + BLOCK]


def write_zarr(path, size):
    root = zarr.open_group(path, zarr_format=2)
    root["meta/episode_ends"], root["data/action"] = (
        np.arange(0, size, EPISODE) + 100,
        steps(size)[2],
    )
    root["data/state"] = steps(size)[2]
    images = root.create_array("data/img", shape=(size, *SHAPE), dtype="u1", chunks=(163, *SHAPE))
    for first in range(0, size, BLOCK):
        images[first : first + BLOCK] = frames()


def write_ogbench(path, size):
    _, step, action = steps(size)
    images = np.tile(frames(), (size // BLOCK, 1, 1, 1))
    np.savez_compressed(path, observations=images, actions=action, terminals=step == 99)


def write_parquet(path, size):
    episode, _, action = steps(BLOCK)
    table = pa.table(
        {"obs": pa.FixedShapeTensorArray.from_numpy_ndarray(frames()), "action": action}
    )
    with pq.ParquetWriter(path, table.append_column("episode", [episode]).schema) as file:
        for first in range(0, size // EPISODE, BLOCK // EPISODE):
            file.write_table(table.append_column("episode", [episode + first]))


def write_csv(path, size):
    episode, _, action = steps(size)
    obs = {f"obs_{i}": action * i for i in range(8)}
    pd.DataFrame({"episode": episode, **obs, "action": action}).to_csv(path, index=False)


CASES = {  # the name on disk, the writer and the peer
    "lerobot": ("lerobot", write_lerobot, peer_lerobot),
    "lerobot-uncached": ("lerobot", write_lerobot, peer_lerobot),  # as if too large for TMPDIR
    "torchrl-memmap": ("rollout", write_memmap, peer_memmap),
    "torchrl-hdf5": ("rollout.h5", write_hdf5, lambda path: in_blocks(h5py.File(path)["pixels"])),
    "zarr": ("pusht.zarr", write_zarr, lambda path: in_blocks(zarr.open(path)["data/img"])),
    "ogbench": ("cube-play-v0.npz", write_ogbench, lambda path: np.load(path)["observations"]),
    "parquet": (
        "steps.parquet",
        write_parquet,
        lambda path: sum(map(len, pq.ParquetFile(path).iter_batches(BLOCK))),
    ),
    "csv": ("steps.csv", write_csv, pd.read_csv),
}


def timed(function):
    start = time.process_time()
    return function(), time.process_time() - start


def peak_megabytes():
    """Linux's own record, since getrusage counts the parent's peak too."""
    status = Path("/proc/self/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) / 1000


def measure(case, path):
    warnings.simplefilter("ignore", sm.Notice)
    if case.endswith("uncached"):
        videos.MOST_CACHED_BYTES = 0
    load, before = sm.load_buffer, peak_megabytes()
    buffer, loading = timed(lambda: load(path))
    obs, rng = buffer.observations, np.random.default_rng(0)
    _, passing = timed(lambda: sum(len(take(obs, rows)) for rows in chunks(obs)))
    _, batches = timed(
        lambda: sum(len(take(obs, rng.integers(len(obs), size=BATCH))) for _ in range(20))
    )
    peak = peak_megabytes() - before
    _, peer = timed(lambda: CASES[case][2](path))
    cells = f"{loading:.2f} | {passing:.2f} | {(loading + passing) / peer:.1f} | {50 * batches:.1f}"
    print(f"| {case} | {path.parent.name} | {cells} | {peak:.0f} |", flush=True)


def main(cases):
    print("| format | frames | load, s | first pass, s | both ÷ peer | batch, ms | memory, MB |")
    for case in cases:
        for size in SIZES:
            with tempfile.TemporaryDirectory() as folder:
                (path := Path(folder) / f"{size:,}" / CASES[case][0]).parent.mkdir()
                CASES[case][1](path, size)
                subprocess.run([sys.executable, __file__, "--measure", case, path], check=True)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--measure"]:
        measure(sys.argv[2], Path(sys.argv[3]))
    else:
        main(sys.argv[1:] or CASES)
