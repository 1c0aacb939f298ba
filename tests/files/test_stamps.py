import json
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
from matplotlib.figure import Figure

from statemetric import InputError
from statemetric.files.archives import write_npz
from statemetric.files.atomic import check_output, locked, write_html, write_json
from statemetric.files.stamps import KEY, kind_of, stamp

KIND = "score report"
WRITERS = {
    "npz": lambda path: write_npz(path, 1, {"a": np.eye(2)}, KIND),
    "json": lambda path: write_json(path, {"a": 1}, KIND),
    "list": lambda path: write_json(path, [{"a": 1}], KIND),
    "html": lambda path: write_html(path, "<!doctype html>\n<p>a", KIND),
    "csv": lambda path: pd.DataFrame({"a": [1], KEY: stamp(KIND)}).to_csv(path),
    "tex": lambda path: path.write_text(f"% {stamp(KIND)}. More."),
    "png": lambda path: Figure((1, 1)).savefig(path, metadata={"Software": stamp(KIND)}),
    "svg": lambda path: Figure((1, 1)).savefig(path, metadata={"Creator": stamp(KIND)}),
    "pdf": lambda path: Figure((1, 1)).savefig(path, metadata={"Creator": stamp(KIND)}),
    "safetensors": lambda path: safetensors.numpy.save_file(
        {"a": np.eye(2)}, path, {"facts": json.dumps({"a": "b" * 99_999}), KEY: stamp(KIND)}
    ),
}


@pytest.mark.parametrize("suffix", WRITERS)
def test_a_file_is_replaced_only_by_its_own_kind_or_by_force(tmp_path, suffix):
    WRITERS[suffix](path := tmp_path / f"a.{suffix}")
    assert check_output(path, KIND) == check_output(path, "metric", force=True) == path
    with pytest.raises(InputError, match=r"another kind of output \(score report\).*--force"):
        check_output(path, "metric")
    with pytest.raises(InputError, match="is the input"):
        check_output(path, KIND, force=True, inputs=[path])
    with tarfile.open(tmp_path / "backup.tar", "w") as backup:
        backup.add(path)
    assert kind_of(tmp_path / "backup.tar") is None


def test_a_file_that_states_no_kind_needs_force():
    for name in ("metric.npz", "latents.npz", "checkpoint", "mlp/encoder.json"):
        with pytest.raises(InputError, match=r"not marked as statemetric's metric.*--force"):
            check_output(Path(__file__).parents[1] / "stored" / "v1" / name, "metric")


def test_a_folder_takes_one_run_at_a_time(tmp_path):
    with locked(tmp_path / "run"), pytest.raises(InputError, match="Another run"):  # noqa: SIM117
        with locked(tmp_path / "run"):
            pass
    with locked(tmp_path / "run"):
        pass
