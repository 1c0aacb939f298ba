"""Add the papers' losses to a loop of your own."""

import torch

import statemetric as sm
from statemetric.losses import ada_triplet_loss, bisimulation_loss, soft_triplet_loss

distances = torch.tensor(sm.bisimulation_metric(sm.load_mdp("FrozenLake-v1")).distances)
latents = torch.nn.Embedding(16, 4)(torch.arange(16))
anchor, positive, negative = latents[[0, 4]], latents[[1, 8]], latents[[2, 9]]
loss = soft_triplet_loss(anchor, positive, negative) + ada_triplet_loss(anchor, positive, negative)
(loss + bisimulation_loss(latents, distances, scale=5.0)).backward()
print(loss.item())
