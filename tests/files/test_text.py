import gzip

import pytest

from statemetric import InputError
from statemetric.files.text import read_text

UNICODE = ["utf-8", "utf-8-sig", "utf-16", "utf-32", "utf-16-le", "utf-16-be"]


@pytest.mark.parametrize("encoding", [*UNICODE, "cp1252", "latin-1"])
def test_short_tables_with_few_accents(tmp_path, encoding):
    texts = ["1\n", "Élan", "à b;0;b;-1", "µ\tleft\n", "£5,Zürich\n", "a,b\n" * 3000 + "café,1\n"]
    texts += ["€ – œ,1\n"] * (encoding != "latin-1") + ["θ,日本,−1\n"] * (encoding in UNICODE)
    for text in texts:
        (tmp_path / "a.csv").write_bytes(text.encode(encoding))
        assert read_text(tmp_path / "a.csv") == text


@pytest.mark.parametrize("data", [b"PK\3\4\x14\0\0\0\x08\0", gzip.compress(b"a,b\n1,2\n", mtime=0)])
def test_a_binary_file_is_refused(tmp_path, data):
    (tmp_path / "a.csv").write_bytes(data)
    with pytest.raises(InputError, match="not a text file"):
        read_text(tmp_path / "a.csv")
