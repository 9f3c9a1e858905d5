"""What comes before a model: standardisation of stored features, or a trainable encoder for pixels."""

import torch
from torch import Tensor, nn

from pipeline_lib.study.settings.training import ModelSettings


class Dropout(nn.Module):
    """Dropout from one random byte per value. On a CPU, the usual one costs as much as the layer after it."""

    def __init__(self, rate: float) -> None:
        super().__init__()
        self.cut = min(round(256 * rate), 255)

    def forward(self, values: Tensor) -> Tensor:
        if not (self.training and self.cut):
            return values
        words = torch.empty(-(-values.numel() // 8), dtype=torch.int64, device=values.device).random_(-(2**63), None)
        kept = (words.view(torch.uint8)[: values.numel()].view(values.shape) >= self.cut).view(torch.uint8)
        return values * kept.to(values.dtype).mul_(256 / (256 - self.cut))


class InstanceEncoder(nn.Module):
    """Instances of any kind to N × h × w × channels grids. A vector is a grid of one cell."""

    mean: Tensor
    scale: Tensor

    def __init__(self, settings: ModelSettings, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.channels = shape[-1]
        self.register_buffer("mean", torch.zeros(self.channels))
        self.register_buffer("scale", torch.ones(self.channels))
        self.dropout = Dropout(settings.input_dropout)
        self.network: nn.Module | None = None
        if settings.instances == "pixels":
            self.network, self.channels = _small(shape[-1]) if settings.encoder == "small" else _resnet18(shape[-1])

    def standardise_like(self, instances: Tensor) -> None:
        values = instances.float().flatten(0, -2)
        spread = values.std(0, correction=0)
        self.mean.copy_(values.mean(0))
        # A feature that is nearly constant here must not blow up elsewhere.
        self.scale.copy_(1 / spread.clamp(min=0.1 * spread.mean().item() + 1e-12))

    def forward(self, instances: Tensor) -> Tensor:
        values = torch.addcmul(-self.mean * self.scale, instances, self.scale).float()
        if torch.is_autocast_enabled(values.device.type):
            values = values.to(torch.get_autocast_dtype(values.device.type))
        if self.network is not None:
            values = self.network(values.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
        return self.dropout(values[:, None, None] if values.ndim == 2 else values)

    def vectors(self, instances: Tensor) -> Tensor:
        """Stored grids are averaged. The small encoder's cells are kept apart, as its view of each is narrow."""
        grids = self(instances)
        return grids.flatten(1) if grids.shape[1:3] == (1, 1) or self.keeps_cells else grids.mean((1, 2))

    @property
    def keeps_cells(self) -> bool:
        return isinstance(self.network, nn.Sequential) and isinstance(self.network[-1], nn.ReLU)

    def vector_width(self, shape: tuple[int, ...]) -> int:
        return self.channels * (_cells(shape[0]) * _cells(shape[1]) if self.keeps_cells else 1)


def _cells(side: int) -> int:
    return ((side - 4) // 2 - 4) // 2


def _small(channels: int) -> tuple[nn.Module, int]:
    layers = (nn.Conv2d(channels, 32, 5), nn.MaxPool2d(2), nn.ReLU(), nn.Conv2d(32, 64, 5), nn.MaxPool2d(2), nn.ReLU())
    return nn.Sequential(*layers), 64


def _resnet18(channels: int) -> tuple[nn.Module, int]:
    from torchvision.models import resnet18

    # A batch is one or two bags, so batch statistics would leak the bag into each of its patches.
    network = resnet18(norm_layer=lambda width: nn.GroupNorm(8, width))
    network.conv1 = nn.Conv2d(channels, 64, 3, padding=1, bias=False)
    return nn.Sequential(*list(network.children())[:-2]), 512
