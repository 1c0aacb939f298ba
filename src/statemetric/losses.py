"""The papers' losses, to add to a training loop of your own."""

from statemetric.learn.losses import ada_triplet_loss, bisimulation_loss, soft_triplet_loss

__all__ = ["ada_triplet_loss", "bisimulation_loss", "soft_triplet_loss"]
