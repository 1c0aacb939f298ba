import importlib
import json
import os
import sys

import numpy as np
import pytest
import torch
import transformers
from numpy.testing import assert_allclose
from PIL import Image
from safetensors.torch import save_file

import statemetric as sm
from statemetric.encoders.networks import seeded
from statemetric.sb3 import policy_kwargs

FRAMES = np.random.default_rng(0).integers(256, size=(4, 30, 20, 3), dtype=np.uint8)
SIZES = {"hidden_size": 8, "intermediate_size": 8, "image_size": 16, "patch_size": 8}
SIZES |= {"num_hidden_layers": 1, "num_attention_heads": 1}


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    """A classifier, whose files have no pooler."""
    folder = tmp_path_factory.mktemp("tiny")
    config = transformers.ViTConfig(**SIZES)
    transformers.ViTForImageClassification(config).save_pretrained(folder)
    transformers.ViTImageProcessorPil(size={"height": 16, "width": 16}).save_pretrained(folder)
    return folder


def by_transformers(name, frames, **options):
    processor = transformers.AutoImageProcessor.from_pretrained(name, backend="pil")
    inputs = processor(list(map(Image.fromarray, frames)), return_tensors="pt", **options)
    with torch.no_grad():
        return transformers.AutoModel.from_pretrained(name)(**inputs)


@pytest.mark.parametrize("name", ["facebook/dinov2-small", "microsoft/resnet-50"])
def test_a_real_model_gives_what_transformers_does(hub, name):
    hub(name)
    latents = sm.load_encoder(f"hf:{name}").encode(FRAMES[:2])
    whole = [np.array(Image.fromarray(f).resize((224, 224), Image.BICUBIC)) for f in FRAMES[:2]]
    expected = by_transformers(name, whole, do_resize=False, do_center_crop=False)
    assert_allclose(latents, expected.pooler_output.flatten(1), atol=1e-4)


def saved(folder, model, processor):
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return sm.load_encoder(f"hf:{folder}").encode


@pytest.mark.parametrize(
    ("kind", "channels", "processor"),
    [
        ("Dinov2", 3, transformers.BitImageProcessorPil(size={"shortest_edge": 32}, crop_size=16)),
        (
            "ViT",
            3,
            transformers.ConvNextImageProcessorPil(size={"shortest_edge": 16}, crop_pct=0.5),
        ),
        ("ViTMAE", 3, transformers.ViTImageProcessorPil(size=16)),
        ("ViT", 1, transformers.ViTImageProcessorPil(size=16, image_mean=0.5, image_std=0.5)),
    ],
)
def test_a_latent_depends_on_its_whole_frame_and_nothing_else(tmp_path, kind, channels, processor):
    config = getattr(transformers, f"{kind}Config")(**SIZES, num_channels=channels)
    with seeded(0):
        encode = saved(tmp_path, transformers.AutoModel.from_config(config), processor)
    frames = np.zeros((5, 40, 24, 3), np.float32)
    frames[1, :2, :2] = frames[2, :2, -2:] = frames[3, -2:, :2] = frames[4, -2:, -2:] = 1
    random, latents = torch.get_rng_state(), encode(frames)
    assert np.abs(latents[1:] - latents[0]).max(1).min() > 2e-5
    others = np.stack([frames[2] * 255, frames[3] * 1.001, frames[1]])
    assert_allclose(encode(others), latents[[2, 3, 1]], atol=1e-5)
    assert torch.equal(random, torch.get_rng_state())


def test_a_model_of_videos_is_refused(tmp_path):
    model = transformers.VideoMAEModel(transformers.VideoMAEConfig(**SIZES, num_frames=4))
    with pytest.raises(sm.InputError, match="reads videos"):
        saved(tmp_path, model, transformers.VideoMAEImageProcessorPil())


def test_a_model_of_timm_sees_the_whole_frame_or_names_the_package(tmp_path):
    data = {"input_size": [3, 32, 32], "crop_pct": 0.5, "mean": [0] * 3, "std": [1] * 3}
    config = {"architecture": "test_resnet", "num_classes": 0, "pretrained_cfg": data}
    (tmp_path / "config.json").write_text(json.dumps(config))
    if not transformers.utils.is_timm_available():
        with pytest.raises(sm.InputError, match=r"not installed.*timm"):
            sm.load_encoder(f"hf:{tmp_path}")
        return
    model = importlib.import_module("timm").create_model("test_resnet", num_classes=0).eval()
    save_file(model.state_dict(), tmp_path / "model.safetensors", {"format": "pt"})
    frames = np.random.default_rng(0).integers(256, size=(2, 32, 32, 3), dtype=np.uint8)
    expected = model(torch.tensor(frames).permute(0, 3, 1, 2) / 255).detach()
    assert_allclose(sm.load_encoder(f"hf:{tmp_path}").encode(frames), expected, atol=1e-5)


def test_no_conversion_of_pickled_weights_is_requested(tiny, monkeypatch):
    switch, seen = "DISABLE_SAFETENSORS_CONVERSION", []
    monkeypatch.delenv(switch, raising=False)
    load = transformers.AutoModel.from_pretrained
    monkeypatch.setattr(
        transformers.AutoModel,
        "from_pretrained",
        lambda *given, **named: seen.append(os.getenv(switch)) or load(*given, **named),
    )
    sm.load_encoder(f"hf:{tiny}")
    assert [*seen, os.getenv(switch)] == ["1", None]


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
        ({"a": FRAMES, "joints": np.eye(4)}, np.hstack([colour, np.eye(4)])),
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
