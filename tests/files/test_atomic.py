import pytest

from statemetric import InputError
from statemetric.files.atomic import atomic_file, write_folder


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
    for content in (b'{"format_version": 1}', b'{"format_version": 2}'):
        write_folder(tmp_path / "f", {"a": content})
    assert (tmp_path / "f" / "a").read_bytes() == content
    (tmp_path / "f" / "thesis.tex").touch()
    with pytest.raises(InputError, match=r"thesis\.tex"):
        write_folder(tmp_path / "f", {"a": b"3"})
