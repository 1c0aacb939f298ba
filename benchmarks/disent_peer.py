"""disent's side of encoder.py: the paper's β-TVAE, through the library's own classes."""

import sys
import time
from unittest.mock import MagicMock

import lightning
import numpy as np
import torch
from scipy.spatial.distance import pdist
from scipy.stats import spearmanr

# torchvision does not load beside this torch, and nothing that runs here needs it.
for name in ("", ".models", ".datasets", ".transforms", ".transforms.functional"):
    sys.modules[f"torchvision{name}"] = MagicMock()
sys.modules["torchvision.datasets"].ImageFolder = object


def main(mode, agents, batch, seconds):
    from disent.dataset import DisentDataset
    from disent.dataset.data import XYSquaresData
    from disent.dataset.sampling import GroundTruthRandomWalkSampler
    from disent.frameworks.vae import TripletVae
    from disent.model import AutoEncoder
    from disent.model.ae import DecoderConv64, EncoderConv64
    from disent.nn.weights import init_model_weights

    def as_tensor(image):
        return torch.from_numpy(image).permute(2, 0, 1) / 255

    lightning.seed_everything(0)
    data = XYSquaresData(grid_spacing=8, num_squares=agents, rgb=agents == 3)
    dataset = DisentDataset(data, GroundTruthRandomWalkSampler(3, 8, 8), transform=as_tensor)
    sampler = torch.utils.data.RandomSampler(dataset, replacement=True, num_samples=10**6)
    shape = (agents, 64, 64)
    networks = EncoderConv64(shape, 9, z_multiplier=2), DecoderConv64(shape, 9)
    # Ten times the paper's rate, which gets the peer to 0.9 sooner.
    config = TripletVae.cfg(
        optimizer="adam",
        optimizer_kwargs={"lr": 1e-3},
        loss_reduction="mean",
        beta=1e-3,
        triplet_loss="triplet_soft",
        triplet_scale=1,
        triplet_p=1,
        triplet_margin_min=None,
        triplet_margin_max=None,
    )
    framework = TripletVae(init_model_weights(AutoEncoder(*networks)), config)

    class Watch(lightning.Callback):
        start, best = time.perf_counter(), 0.0

        def on_train_batch_end(self, trainer, *_):
            if trainer.global_step == 2:
                self.start = time.perf_counter()
            if mode == "rank" and trainer.global_step % 25 == 0:
                with torch.no_grad():
                    latents = framework.encode(torch.stack([as_tensor(data[i]) for i in range(64)]))
                truth = pdist(data.idx_to_pos(np.arange(64)), "cityblock")
                self.best = max(self.best, spearmanr(pdist(latents), truth)[0])
            self.seconds = time.perf_counter() - self.start
            trainer.should_stop = trainer.global_step > 2 and (
                self.seconds > seconds or self.best >= 0.9
            )

    watch, quiet = (
        Watch(),
        {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False},
    )
    trainer = lightning.Trainer(accelerator="cpu", max_epochs=1, callbacks=[watch], **quiet)
    trainer.fit(framework, torch.utils.data.DataLoader(dataset, batch, sampler=sampler))
    rate = (trainer.global_step - 2) * batch / watch.seconds
    print(*((rate,) if mode == "rate" else (watch.seconds, watch.best)))


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))
