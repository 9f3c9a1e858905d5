"""A frozen backbone made fast: uint8 patches in, features out."""

import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.fx.experimental.optimization import fuse

from pipeline_lib.features.backbones import backbone_for
from pipeline_lib.features.device import choose_device, choose_precision
from pipeline_lib.features.eight_bits import has_eight_bit_products, quantise
from pipeline_lib.features.networks import build_network
from pipeline_lib.features.weights import Weights, fetch_weights
from pipeline_lib.study.errors import StudyError
from pipeline_lib.study.settings.slides import FeatureSettings

SMALLEST_INPUT = 128  # below this, the last layers of a convolutional network see mostly padding
GPU_BATCH = 128
CPU_BATCH_PIXELS = 4 * 224**2  # activations then stay in a core's cache


class _Cast(nn.Module):
    def __init__(self, dtype: torch.dtype) -> None:
        super().__init__()
        self.dtype = dtype

    def forward(self, values: Tensor) -> Tensor:
        return values.to(self.dtype)


def _reduced_resnet(network: Any, dtype: torch.dtype) -> nn.Module:
    """With norms folded in. The stem and first block, where nearly all rounding error arises, stay in float32."""
    first, *rest = network.model.layer1
    network.model.layer1 = nn.Sequential(first, _Cast(dtype), *rest)
    folded = fuse(network, inplace=True)
    for name, module in folded.named_modules():
        if not name.startswith(("model.conv1", "model.bn1", "model.layer1.0.")) and not list(module.children()):
            module.to(dtype)
    return folded


def _reduced_products(network: nn.Module, dtype: torch.dtype) -> nn.Module:
    """Autocast would convert these weights anew for every batch. Norms and residuals stay in float32."""
    for module in network.modules():
        if isinstance(module, nn.Linear | nn.Conv2d):
            module.to(dtype)
    return network


class Encoder:
    """Call it with N × side × side × 3 uint8 pixels, from any number of threads."""

    def __init__(
        self, settings: FeatureSettings, *, size: int = 224, device: str = "auto", weights: Weights | None = None
    ) -> None:
        self.settings, self.size, self.device = settings, size, choose_device(device)
        self.weights = weights or fetch_weights(settings)
        backbone = backbone_for(settings)
        self.precision = choose_precision(settings.precision, self.device, on_gpu=backbone.half)
        self.dtype = torch.float32 if self.precision == "int8" else getattr(torch, self.precision)
        on_cpu, reduced = self.device.type == "cpu", self.dtype != torch.float32
        # On a CPU, plain bfloat16 products are twice as fast as the fused attention kernel.
        network = build_network(
            backbone, Path(self.weights.path), grid=settings.grid, fused_attention=not (on_cpu and reduced)
        )
        self.is_transformer = network.is_transformer
        if self.precision == "int8":
            if not self.is_transformer:
                raise StudyError('config, features.precision: "int8" is for plain vision transformers. Use "auto".')
            quantise(network, packed=on_cpu and has_eight_bit_products())
        self.side = network.side or settings.input_size or max(size, SMALLEST_INPUT)
        pixels = CPU_BATCH_PIXELS // 2 if self.precision == "int8" else CPU_BATCH_PIXELS
        self.batch_size = settings.batch_size or (max(1, pixels // self.side**2) if on_cpu else GPU_BATCH)
        mean, std = settings.mean or network.normalisation[0], settings.std or network.normalisation[1]
        self.description = {
            "backbone": settings.backbone,
            "repository": backbone.repository,
            "weight_revision": self.weights.revision,
            "pooling": backbone.pooling,
            "normalisation": {"mean": list(mean), "std": list(std), "stain": settings.stain},
            "precision": self.precision,
            "input_size": self.side,
        }
        self._scale = (1 / (255 * torch.tensor(std))).to(self.device).repeat(self.side)
        self._shift = (-torch.tensor(mean) / torch.tensor(std)).to(self.device).repeat(self.side)
        self._autocast = reduced and not network.is_resnet
        self._fixed_batch = False
        self._run = self._prepare(network)

    def _prepare(self, network: Any) -> Callable[[Tensor], tuple[Tensor, ...]]:
        run: Any = _reduced_resnet(network, self.dtype) if network.is_resnet else _reduced_products(network, self.dtype)
        run = run.to(self.device, memory_format=torch.channels_last)
        if self.device.type == "cuda":
            torch.backends.cudnn.benchmark = self._fixed_batch = network.is_resnet
        if self.settings.compile:
            run = torch.compile(run)
        elif network.is_resnet and self.device.type == "cpu" and self.dtype == torch.bfloat16:
            run = self._fused(run)
        else:
            return run
        self._run, self._fixed_batch = run, True
        for _ in range(3):  # specialised on the first calls, which must not race
            self(np.zeros((1, self.side, self.side, 3), np.uint8))
        return run

    def _fused(self, network: nn.Module) -> Any:
        """oneDNN joins each convolution with its sum and ReLU: as fast as compiling, and ready in half a second."""
        example = self._normalised(torch.zeros(self.batch_size, self.side, self.side, 3, dtype=torch.uint8))
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            torch.jit.enable_onednn_fusion(True)
            return torch.jit.freeze(torch.jit.trace(network.eval(), example, check_trace=False))

    def in_precision(self, precision: str) -> "Encoder":
        if precision == self.precision:
            return self
        settings = self.settings.model_copy(update={"precision": precision})
        return Encoder(settings, size=self.size, device=self.device.type, weights=self.weights)

    def __call__(self, pixels: np.ndarray) -> list[np.ndarray]:
        """The vectors, then the grids if they are stored: float16 after reduced precision, else float32."""
        parts: list[list[np.ndarray]] = []
        done = 0
        while done < len(pixels):
            length = self.batch_size
            try:
                parts.append(self._embed(pixels[done : done + length], length))
                done += length
            except torch.OutOfMemoryError:
                if length == 1:
                    raise
                self.batch_size = length // 2
        return [np.concatenate(outputs) for outputs in zip(*parts)]

    def _embed(self, pixels: np.ndarray, length: int) -> list[np.ndarray]:
        batch = torch.from_numpy(pixels)
        if self._fixed_batch and len(batch) < length:
            batch = torch.cat([batch, batch[:1].expand(length - len(batch), -1, -1, -1)])
        if self.device.type == "cuda":
            batch = batch.pin_memory().to(self.device, non_blocking=True)
        stored = torch.float32 if self.precision == "float32" else torch.float16
        with torch.no_grad(), torch.autocast(self.device.type, self.dtype if self._autocast else None, self._autocast):
            return [output[: len(pixels)].to(stored).cpu().numpy() for output in self._run(self._normalised(batch))]

    def _normalised(self, batch: Tensor) -> Tensor:
        rows = (
            batch.flatten(2).float().mul_(self._scale).add_(self._shift)
        )  # whole rows vectorise; three channels do not
        return rows.view(batch.shape).permute(0, 3, 1, 2)
