import gzip

import numpy as np
import pytest

from statemetric import InputError
from statemetric.files.text import read_text

UNICODE = ["utf-8", "utf-8-sig", "utf-16", "utf-32", "utf-16-le", "utf-16-be"]


@pytest.mark.parametrize("encoding", [*UNICODE, "cp1252", "latin-1"])
def test_short_tables_with_few_accents(tmp_path, encoding):
    texts = [
        "1\n",
        "é\n",
        "µs",
        "Élan",
        "à b;0;b;-1",
        "µ\tleft\n",
        "£5,Zürich\n",
        "a,b\n" * 3000 + "café,1\n",
    ]
    texts += ["€ – œ,1\n"] * (encoding != "latin-1") + ["θ,日本,−1\n"] * (encoding in UNICODE)
    for text in texts:
        if encoding in ("utf-16-le", "utf-16-be") and len(text) < 5:  # too short to be recognised
            (tmp_path / "a.csv").write_bytes(text.encode(encoding))
            with pytest.raises(InputError, match="not a text file"):
                read_text(tmp_path / "a.csv")
            continue
        (tmp_path / "a.csv").write_bytes(text.encode(encoding))
        assert read_text(tmp_path / "a.csv") == text


def test_a_binary_file_is_refused(tmp_path):
    rng = np.random.default_rng(0)
    files = [b"PK\3\4\x14\0\0\0\x08\0", gzip.compress(b"a,b\n1,2\n", mtime=0)]
    files += [rng.normal(size=50).astype(kind).tobytes() for kind in ("f2", "f4", "f8") * 5]
    files += [rng.integers(300, 9000, 50, "i2").tobytes(), rng.bytes(100), rng.bytes(101)]
    for data in files:
        (tmp_path / "a.csv").write_bytes(data)
        with pytest.raises(InputError, match="not a text file"):
            read_text(tmp_path / "a.csv")
