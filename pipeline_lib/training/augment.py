"""Augmentations: the ProtoMIL paper's for pixels, and a shift of the whole bag for stored features."""

import torch
from torch import Tensor

from pipeline_lib.slides.stain import REFERENCE_STAINS

STAIN_JITTER = 0.15


def augmented(pixels: Tensor, lengths: list[int]) -> Tensor:
    """N × h × w × 3. Each patch gets one of the square's eight symmetries, and each bag its own stain strengths."""
    pixels = pixels.float()
    for mirrored in (lambda each: each.flip(1), lambda each: each.flip(2), lambda each: each.transpose(1, 2)):
        pixels = torch.where(torch.rand(len(pixels), 1, 1, 1, device=pixels.device) < 0.5, mirrored(pixels), pixels)
    return restained(pixels, lengths)


def jittered(pixels: Tensor, most: int) -> Tensor:
    """Each patch moves by its own offset, and its edge fills the gap."""
    patches = torch.arange(len(pixels), device=pixels.device)
    rows, columns = (
        (torch.arange(side) + torch.randint(-most, most + 1, (len(pixels), 1))).clamp(0, side - 1).to(pixels.device)
        for side in pixels.shape[1:3]
    )
    return pixels[patches[:, None, None], rows[:, :, None], columns[:, None]]


def restained(pixels: Tensor, lengths: list[int]) -> Tensor:
    stains = torch.tensor(REFERENCE_STAINS, dtype=torch.float32, device=pixels.device)
    change = STAIN_JITTER * torch.randn(len(lengths), 1, 1, 2, device=pixels.device)
    change = change.repeat_interleave(torch.tensor(lengths, device=pixels.device), 0)
    density = -((pixels + 1) / 256).log()
    return (256 * (-density - (density @ stains.pinverse() * change) @ stains).exp() - 1).clamp(0, 255)


def shifted(features: Tensor, lengths: list[int], spread: Tensor) -> Tensor:
    """Move all of a bag's features by one random vector.

    Noise on single patches averages out over a bag, and leaves the model free to recognise each training slide.
    """
    features = features.to(torch.float32, copy=True)
    for bag, shift in zip(
        features.split(lengths), spread * torch.randn(len(lengths), len(spread), device=features.device)
    ):
        bag += shift
    return features
