import numpy as np
import torch

from statemetric.experiments.pixels import classifiers


def test_classifiers_trained_side_by_side_predict_as_torch_trains_each_alone(monkeypatch):
    monkeypatch.setattr(classifiers, "EPOCHS", 4)
    rng = np.random.default_rng(0)
    latents = rng.normal(size=(900, 6))
    labels = np.c_[10 * latents[:, :3].argmax(1), np.digitize(latents[:, 4], [-1, 0, 1])]
    train = np.arange(900) < 700
    found = classifiers.classify(latents, labels, train, ~train, seed=1)
    x = torch.tensor((latents - latents[train].mean(0)) / latents[train].std(0)).float()
    for column, predicted in zip(labels.T, found.T, strict=True):
        classes, y = np.unique(column, return_inverse=True)
        layer, order = torch.nn.Linear(6, len(classes)), np.random.default_rng(1)
        for weight in layer.parameters():
            weight.data.zero_()
        adam = torch.optim.Adam(layer.parameters(), 5e-4, eps=1e-5)
        for _ in range(4):
            for rows in torch.from_numpy(order.permutation(700)).split(64):
                adam.zero_grad()
                torch.nn.functional.cross_entropy(layer(x[rows]), torch.tensor(y)[rows]).backward()
                adam.step()
        assert (classes[layer(x).argmax(1)] == predicted).mean() > 0.995
        assert (predicted == column).mean() > 0.5
