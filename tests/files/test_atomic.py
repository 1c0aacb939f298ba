import json
import os
import resource
from pathlib import Path

import numpy as np
import pytest

import statemetric as sm
from statemetric import InputError
from statemetric.files.archives import write_npy, write_npz
from statemetric.files.atomic import atomic_file, check_output, check_replaceable, write_folder
from statemetric.files.stamps import KEY, stamp


def test_an_interrupted_write_leaves_the_old_file_and_nothing_else(tmp_path):
    def interrupted():
        with atomic_file(tmp_path / "a") as file:
            file.write(b"new")
            raise KeyboardInterrupt

    (tmp_path / "a").write_text("old")
    with pytest.raises(KeyboardInterrupt):
        interrupted()
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_a_folder_is_replaced_only_if_nothing_else_would_be_lost(tmp_path):
    for version in (1, 2):
        content = json.dumps({KEY: stamp("encoder"), "format_version": version}).encode()
        write_folder(tmp_path / "f", {"a": content}, "encoder")
    assert (tmp_path / "f" / "a").read_bytes() == content
    (tmp_path / "f" / ".DS_Store").touch()
    write_folder(tmp_path / "f", {"a": content}, "encoder")
    assert os.listdir(tmp_path) == ["f"]
    (tmp_path / "f" / "thesis.tex").touch()
    with pytest.raises(InputError, match=r"thesis\.tex"):
        write_folder(tmp_path / "f", {"a": b"3"}, "encoder", force=True)


def test_a_folder_whose_files_only_share_our_names_is_kept(tmp_path):
    (tmp_path / "f").mkdir()
    (tmp_path / "f" / "a").write_text('{"mine": 1}')
    with pytest.raises(InputError, match="--force"):
        check_replaceable(tmp_path / "f", {"a"}, "encoder")
    with pytest.warns(sm.Notice, match="now f.~1~"):
        write_folder(tmp_path / "f", {"a": b"1"}, "encoder")
    assert (tmp_path / "f.~1~" / "a").read_text() == '{"mine": 1}'


@pytest.mark.parametrize(
    ("out", "given", "relation"),
    [
        ("data/../data/a", "data/a", "is"),
        ("soft", "data/a", "is"),
        ("data/a", "hard", "is"),
        ("linked/new/b", "data", "lies inside"),
        ("linked", "soft", "contains"),
    ],
)
def test_no_link_or_spelling_hides_an_input(tmp_path, monkeypatch, out, given, relation):
    monkeypatch.chdir(tmp_path)
    os.mkdir("data")
    Path("data/a").touch()
    os.symlink("data/a", "soft")
    os.link("data/a", "hard")
    os.symlink("data", "linked")
    folder = relation == "contains"
    with pytest.raises(InputError, match=f"{relation} the input"):
        check_output(out, folder=folder, inputs=[given])
    assert check_output(
        out, force=True, folder=folder, inputs=[None, "Taxi-v4", "hf:a/b", "x" * 999, 3]
    )


def test_a_pipe_is_never_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(InputError, match="pipe or device"):
        write_npz(tmp_path / "pipe", 1, {}, "buffer")


def test_a_write_that_finds_no_room_names_its_path_and_keeps_the_old_file(tmp_path):
    (tmp_path / "b.npz").write_text("old")
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, before[1]))
    try:
        with pytest.raises(OSError, match=r"Cannot write .*b\.npz: File too large"):
            write_npz(tmp_path / "b.npz", 1, {"a": np.zeros(1 << 18)}, "buffer")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_save_sets_aside_a_file_that_is_not_ours(tmp_path):
    path = tmp_path / "data.npz"
    buffer = sm.Buffer(np.eye(2), *[[1, 0]] * 4, factors={"shape": ["a", "b"]}, states=[0, 1])
    buffer.save(path)
    buffer.save(path)
    for n, arrays in enumerate(({"obs": np.eye(3)}, {**np.load(path), "notes": [1]}), 1):
        np.savez(path, **arrays)
        before = path.read_bytes()
        with pytest.warns(sm.Notice, match=f"now data.npz.~{n}~"):
            buffer.save(path)
        assert (tmp_path / f"data.npz.~{n}~").read_bytes() == before
    assert len(list(tmp_path.iterdir())) == 3


def test_numpy_reads_our_npy_and_only_force_replaces_it(tmp_path):
    latents = np.arange(12, dtype=np.float32).reshape(3, 4).T
    write_npy(tmp_path / "ours.npy", latents)
    for mode in (None, "r"):
        assert np.array_equal(np.load(tmp_path / "ours.npy", mode), latents)
    with pytest.raises(InputError, match="--force"):
        check_output(tmp_path / "ours.npy", "latents")


def test_an_unexpanded_home_makes_no_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match="home folder"):
        sm.Buffer(np.eye(3)).save("~/buffer.npz")


def test_only_a_buffer_replaces_a_buffer(tmp_path, cartpole):
    cartpole.save(path := tmp_path / "steps.npz")
    assert check_output(path, "buffer") == path
    with pytest.raises(InputError, match=r"another kind of output \(buffer\)"):
        check_output(path, "metric")
