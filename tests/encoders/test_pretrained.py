import json
import sys

import numpy as np
import pytest
import torch
import transformers
from numpy.testing import assert_allclose
from PIL import Image

import statemetric as sm
from statemetric.sb3 import policy_kwargs

FRAMES = np.random.default_rng(0).integers(256, size=(4, 30, 20, 3), dtype=np.uint8)


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    """A classifier, whose files have no pooler."""
    folder = tmp_path_factory.mktemp("tiny")
    sizes = {"hidden_size": 8, "intermediate_size": 8, "image_size": 16, "patch_size": 8}
    config = transformers.ViTConfig(num_hidden_layers=1, num_attention_heads=1, **sizes)
    transformers.ViTForImageClassification(config).save_pretrained(folder)
    transformers.ViTImageProcessorPil(size={"height": 16, "width": 16}).save_pretrained(folder)
    return folder


def by_transformers(name, frames):
    processor = transformers.AutoImageProcessor.from_pretrained(name, backend="pil")
    inputs = processor(list(map(Image.fromarray, frames)), return_tensors="pt")
    with torch.no_grad():
        return transformers.AutoModel.from_pretrained(name)(**inputs)


@pytest.mark.parametrize("name", ["facebook/dinov2-small", "microsoft/resnet-50"])
def test_a_real_model_gives_what_transformers_does(hub, name):
    hub(name)
    with pytest.warns(sm.Notice, match="crops frames"):
        latents = sm.load_encoder(f"hf:{name}").encode(FRAMES[:2])
    assert_allclose(latents, by_transformers(name, FRAMES[:2]).pooler_output.flatten(1), atol=1e-4)


def test_grey_frames_are_repeated_and_stacked_ones_stand_side_by_side(tiny):
    encode, grey = sm.load_encoder(f"hf:{tiny}").encode, FRAMES[..., 0]
    colour = by_transformers(tiny, FRAMES).last_hidden_state[:, 0].numpy()
    repeated = by_transformers(tiny, grey[..., None].repeat(3, -1)).last_hidden_state[:, 0].numpy()
    for frames, expected in (
        (FRAMES, colour),
        (FRAMES.transpose(0, 3, 1, 2) / 255, colour),
        (FRAMES[[0, 1, 1, 0]].reshape(2, 2, 30, 20, 3), colour[[0, 1, 1, 0]].reshape(2, -1)),
        (np.concatenate(FRAMES, -1)[None], colour.reshape(1, -1)),
        ({"a": FRAMES, "b": grey}, np.hstack([colour, repeated])),
        (grey, repeated),
        (grey[None], repeated.reshape(1, -1)),
        (grey.transpose(1, 2, 0)[None], repeated.reshape(1, -1)),
    ):
        assert_allclose(encode(frames), expected, atol=1e-5)
    with pytest.raises(sm.InputError, match="a vector of 4 numbers"):
        encode(np.zeros((3, 4)))
    with pytest.raises(sm.InputError, match="its own normalising"):
        encode(FRAMES - 128.0)


def test_it_is_taken_wherever_an_encoder_is(tiny, cli):
    name, squares = f"hf:{tiny}", "statemetric/XYSquares-v0"
    np.save("frames.npy", FRAMES)
    assert cli.json("encode", name, "frames.npy", "--out", "z.npy")["latents"] == 8
    assert sm.encode_observations(sm.make_env(squares), name).reset()[0].shape == (8,)
    with pytest.raises(sm.InputError, match="around the environment"):
        policy_kwargs(name)
    small = ["--methods", "random", "--seeds", "1", "--steps", "60", "--workers", "1"]
    sm.collect(squares, 60).save("b.npz")
    assert name in cli.json("compare", "--buffer", "b.npz", "--encoder", name, *small)["methods"]


def test_a_models_own_code_and_pickled_weights_are_never_run(tiny, tmp_path):
    config = json.loads((tiny / "config.json").read_text())
    (tmp_path / "preprocessor_config.json").write_text(
        (tiny / "preprocessor_config.json").read_text()
    )
    (tmp_path / "config.json").write_text(json.dumps(config))
    torch.save({}, tmp_path / "pytorch_model.bin")
    with pytest.raises(sm.InputError, match=r"The cause: .*model\.safetensors"):
        sm.load_encoder(f"hf:{tmp_path}")
    own = {"model_type": "own", "auto_map": {"AutoConfig": "own.A", "AutoModel": "own.B"}}
    (tmp_path / "config.json").write_text(json.dumps(config | own))
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    with pytest.raises(sm.InputError, match=r"The cause: .*custom code"):
        sm.load_encoder(f"hf:{tmp_path}")
    assert not (tmp_path / "ran").exists()


def test_without_the_network_or_the_extra_it_says_what_to_do(monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(sm.InputError, match="give hf:FOLDER"):
        sm.load_encoder("hf:nobody/nothing")
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(sm.InputError, match=r"\[pretrained\]"):
        sm.load_encoder("hf:facebook/dinov2-small")
