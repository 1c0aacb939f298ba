import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from torch import nn

import statemetric as sm
from statemetric.buffers.observations import columns_of

# It runs each file on the arrays beside it: the first episode alone, and then all of them at once.
ELSEWHERE = """
import sys
sys.modules["statemetric"] = None
import json, numpy as np, onnxruntime, torch

def onnx(path):
    session = onnxruntime.InferenceSession(path)
    return lambda arrays: session.run(None, arrays)

def pt2(path):
    module = torch.export.load(path).module()
    def run(arrays):
        tensors = {name: torch.tensor(array) for name, array in arrays.items()}
        rest = [tensors.pop(name) for name in ("action", "state") if name in tensors]
        by_key = {name.removeprefix("observation/"): own for name, own in tensors.items()}
        found = module(by_key.get("observation", by_key), *rest)
        return [own.numpy() for own in (found if rest else [found])]
    return run

found = {}
for path in sys.argv[1:]:
    name, kind = path.split(".")
    run, arrays = globals()[kind](path), dict(np.load(f"{name}.npz"))
    first = arrays.pop("state", None)
    for rows in (slice(1), slice(None)):
        state = [] if first is None else [first[rows]]
        for t in range(3):
            now = {key: own[rows, t] for key, own in arrays.items()}
            latents, *state = run(now | dict(zip(["state"], state)))
            found.setdefault(path, []).append(latents.tolist())
print(json.dumps(found))
"""


def test_exports_give_the_encoders_latents_where_statemetric_cannot_be_imported(cli):
    rng, n = np.random.default_rng(0), 120
    vectors = rng.normal(5, 3, (n, 4)).astype(np.float32)
    # So many pixels of the stripes have one contrast that the last salient points are tied.
    stripes = np.zeros((n, 2, 45, 37, 1), np.uint8)
    for frame in stripes.reshape(-1, 45, 37):
        frame[:, rng.integers(3) :: 3] = rng.integers(100, 256)
        frame[:8] = rng.integers(256, size=(8, 37))
    mixed = {"camera": stripes, "gear": rng.integers(-1, 2, (n, 2)), "state": vectors}
    cases = {  # the observations, what else the buffer has, the method, and the formats
        "vectors": (vectors, {}, sm.method("beta-vae", steps=1, batch=4), ["onnx", "pt2"]),
        "images": (
            rng.integers(256, size=(n, 101, 21, 3), dtype=np.uint8),
            {},
            sm.method("random"),
            ["onnx"],
        ),
        "categories": (np.arange(n) % 4, {}, sm.method("frame-stack"), ["pt2"]),
        "all": (
            mixed,
            {"actions": np.arange(n) % 2, "categories": {"gear": [(-1, 2)] * 2}},
            sm.method("random", network="points", memory=True),
            ["onnx", "pt2"],
        ),
    }
    expected = {}
    for name, (observations, more, method, kinds) in cases.items():
        buffer = sm.Buffer(observations, np.arange(n) % 3 == 0, **more)
        (encoder := sm.train_encoder(buffer, method)).save(name)
        columns = columns_of(buffer.observations).items()
        arrays = {f"observation/{key}".rstrip("/"): column for key, column in columns}
        arrays |= {"action": np.roll(buffer.actions, 1)} if "actions" in more else {}
        arrays = {key: own.reshape(-1, 3, *own.shape[1:]) for key, own in reversed(arrays.items())}
        arrays |= {"state": encoder.initial_state(n // 3)} if encoder.memory else {}
        np.savez(name, **arrays)
        for path in (f"{name}.{kind}" for kind in kinds):
            said = cli.json("export", name, "--out", path)["inputs"]
            assert {key: own["dtype"] for key, own in said.items()} == {
                key: str(np.asarray(own).dtype) for key, own in arrays.items()
            }
            assert b"encoder.py" not in Path(path).read_bytes()  # nor any folder of this machine
            expected[path] = encoder.encode(buffer).reshape(n // 3, 3, -1).swapaxes(0, 1)
    done = subprocess.run(
        [sys.executable, "-I", "-c", ELSEWHERE, *expected], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    found = json.loads(done.stdout)
    for path, latents in expected.items():
        close = {"atol": 1e-3 * latents.std(), "rtol": 1e-4, "err_msg": path}
        np.testing.assert_allclose(found[path][:3], latents[:, :1], **close)
        np.testing.assert_allclose(found[path][3:], latents, **close)
    for path in ("all.onnx", "all.pt2"):
        assert "(exported encoder)" in cli.error("encode", "vectors", "all.npz", "--out", path)


def test_export_refuses_what_it_cannot_write_and_loses_no_file(cli, cartpole, monkeypatch):
    encoder = sm.train_encoder(cartpole, "raw")
    encoder.save("raw")
    assert "End it in .onnx" in cli.error("export", "raw", "--out", "raw.pt")
    assert "pretrained" in cli.error("export", "hf:a/b", "--out", "raw.pt2")
    Path("mine.pt2").write_text("mine")
    assert "--force" in cli.error("export", "raw", "--out", "mine.pt2")
    with pytest.warns(sm.Notice, match="was kept"):
        encoder.export("mine.pt2")
    assert Path("mine.pt2.~1~").read_text() == "mine"
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    assert '".[onnx]"' in cli.error("export", "raw", "--out", "raw.onnx")

    class Branching(nn.Linear):
        def forward(self, x):
            return super().forward(x if x.sum() > 0 else -x)

    own = sm.train_encoder(cartpole, "random", network=lambda shape, k: Branching(*shape, k))
    with pytest.raises(sm.InputError, match="must not branch"):
        own.export("own.pt2")
    assert not list(Path().glob("*own*"))
