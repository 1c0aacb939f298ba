"""Augmentations of a batch's images."""

import torch
from torch import Tensor

from statemetric.encoders.inputs import Tensors, map_tensors
from statemetric.learn.batch import sent


def random_shifts(pixels: int, inputs: Tensors, generator: torch.Generator) -> Tensors:
    """DrQ's (Kostrikov et al. 2021): one shift for a whole stack, with the border repeated."""

    def shifted(images: Tensor) -> Tensor:
        if images.ndim != 5:  # vectors
            return images
        for axis in (3, 4):
            side, shape = images.shape[axis], [1] * 5
            shape[axis] = side
            by = torch.randint(
                -pixels, pixels + 1, (*images.shape[:2], 1, 1, 1), generator=generator
            )
            index = sent((torch.arange(side).view(shape) + by).clamp(0, side - 1), images.device)
            images = images.gather(axis, index.expand_as(images))
        return images

    return map_tensors(shifted, inputs)
