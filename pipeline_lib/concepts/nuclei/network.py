"""A timm encoder with a small top-down decoder. At each place: is a nucleus centred here, and of which class?"""

from pathlib import Path

import timm
import torch
from torch import Tensor, nn
from torch.nn import functional

from pipeline_lib.features.backbones import IMAGENET

WIDTH, STRIDE, STAGES = 48, 2, 4


class NucleusNetwork(nn.Module):
    def __init__(self, encoder: str | Path, classes: int) -> None:
        """`encoder` is a folder of pretrained weights, or the name of an architecture whose weights come later."""
        super().__init__()
        pretrained = isinstance(encoder, Path)
        self.encoder = timm.create_model(
            f"local-dir:{encoder}" if pretrained else str(encoder),
            pretrained=pretrained,
            features_only=True,
            out_indices=range(STAGES),
        )
        channels = self.encoder.feature_info.channels()  # type: ignore[union-attr, operator]
        self.lateral = nn.ModuleList(nn.Conv2d(count, WIDTH, 1) for count in channels)
        self.blend = nn.ModuleList(
            nn.Sequential(nn.Conv2d(WIDTH, WIDTH, 3, padding=1, bias=False), nn.BatchNorm2d(WIDTH), nn.ReLU())
            for _ in channels
        )
        self.head = nn.Conv2d(WIDTH, 1 + classes, 1)
        self.head.bias = nn.Parameter(torch.full((1 + classes,), -2.0))  # most places hold no centre

    def forward(self, pixels: Tensor) -> Tensor:
        """N × H × W × 3 in 0 to 255, to N × (1 + classes) × H/2 × W/2 logits."""
        mean, spread = 255 * torch.tensor(IMAGENET, device=pixels.device)
        merged = None
        for stage, lateral, blend in reversed(
            list(zip(self.encoder(((pixels - mean) / spread).permute(0, 3, 1, 2)), self.lateral, self.blend))
        ):
            own = lateral(stage)
            merged = blend(own if merged is None else own + functional.interpolate(merged, own.shape[2:]))
        size = (pixels.shape[1] // STRIDE, pixels.shape[2] // STRIDE)
        logits = self.head(merged).float()
        return logits if logits.shape[2:] == size else functional.interpolate(logits, size, mode="bilinear")
