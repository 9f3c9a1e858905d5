"""TransMIL (Shao et al., 2021). The defaults give the variant of the Symb-xMIL paper, with exact attention."""

import math
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from pipeline_lib.models.base import MILModel, Shapes, contrast, masked_softmax
from pipeline_lib.models.cpu_attention import attend
from pipeline_lib.models.instances import Dropout
from pipeline_lib.models.nystrom import nystrom_attention
from pipeline_lib.models.pooling import patch_projection
from pipeline_lib.models.shared_attention import merged_sub_bags
from pipeline_lib.study.settings.training import TransMILSettings

DETECTOR_PEAK, DETECTOR_ATTENTION = 3.0, 0.3


class Norm(nn.LayerNorm):
    def forward(self, tokens: Tensor, linear: bool = False) -> Tensor:
        """With `linear`, here and below, the output is the same but the gradient is that of layer-wise relevance."""
        if not linear:
            return super().forward(tokens)
        centred = tokens - tokens.mean(-1, keepdim=True)
        return centred * (centred.square().mean(-1, keepdim=True) + self.eps).rsqrt().detach() * self.weight + self.bias


class Block(nn.Module):
    def __init__(self, settings: TransMILSettings) -> None:
        super().__init__()
        width, self.heads = settings.width, settings.heads
        self.landmarks = width // 2 if settings.attention == "nystrom" else None
        self.norm, self.qkv, self.out = (Norm(width), nn.Linear(width, 3 * width, bias=False), nn.Linear(width, width))
        self.dropout = Dropout(settings.attention_dropout)
        self.most_keys = None if self.landmarks or settings.value_convolution else settings.training_keys
        self.convolution = None
        if settings.value_convolution:
            self.convolution = nn.Conv2d(
                self.heads, self.heads, (33, 1), padding=(16, 0), groups=self.heads, bias=False
            )

    def project(self, tokens: Tensor, linear: bool = False) -> tuple[Tensor, ...]:
        """Queries, keys and values, each B × heads × N × width."""
        queries, keys, values = self.qkv(self.norm(tokens, linear)).unflatten(-1, (3, self.heads, -1)).unbind(2)
        parts = (queries.detach(), keys.detach(), values) if linear else (queries, keys, values)
        return tuple(part.transpose(1, 2) for part in parts)

    def forward(self, tokens: Tensor, mask: Tensor | None = None, linear: bool = False) -> Tensor:
        if self.training and self.most_keys and tokens.shape[1] > self.most_keys:
            return self._with_sampled_keys(tokens, mask, self.most_keys)
        queries, keys, values = self.project(tokens, linear)
        if self.landmarks:
            mixed = nystrom_attention(queries[0], keys[0], values[0], self.landmarks)[None]
        elif len(tokens) == 1 and mask is None and tokens.is_cpu and not (self.training or keys.requires_grad):
            mixed = attend(queries[0], keys[0], values[0])[0][None]
        else:
            mixed = functional.scaled_dot_product_attention(
                queries, keys, values, None if mask is None else mask[:, None, None]
            )
        if self.convolution is not None:
            mixed = mixed + self.convolution(values)
        return tokens + self.dropout(self.out(mixed.transpose(1, 2).flatten(2)))

    def _with_sampled_keys(self, tokens: Tensor, mask: Tensor | None, count: int) -> Tensor:
        """For training in linear time. Patches attend to a sample; the class token to all, so no lesion is lost."""
        normed, lots = self.norm(tokens), torch.rand(tokens.shape[:2], device=tokens.device)
        chosen = (lots if mask is None else lots + mask).topk(count, sorted=False).indices
        to_query, to_pair = self.qkv.weight.tensor_split([tokens.shape[2]])
        queries = functional.linear(normed, to_query).unflatten(-1, (self.heads, -1)).transpose(1, 2)
        pairs = functional.linear(normed.gather(1, chosen[..., None].expand(-1, -1, normed.shape[2])), to_pair)
        keys, values = pairs.unflatten(-1, (2, self.heads, -1)).permute(2, 0, 3, 1, 4)
        mixed = functional.scaled_dot_product_attention(
            queries, keys, values, None if mask is None else mask.gather(1, chosen)[:, None, None]
        )
        updated = tokens + self.dropout(self.out(mixed.transpose(1, 2).flatten(2)))
        updated[:, 0] = tokens[:, 0] + self._class_update(normed, mask)
        return updated

    def probes(self, normed_class_token: Tensor) -> Tensor:
        """B × heads × width: the class token's queries with the key projection folded in."""
        to_query, to_key, _ = self.qkv.weight.unflatten(0, (3, self.heads, -1))
        queries = torch.einsum("bd,hkd->bhk", normed_class_token, to_query) * to_query.shape[1] ** -0.5
        return torch.einsum("bhk,hkd->bhd", queries, to_key)

    def read_out(self, gathered: Tensor) -> Tensor:
        """The class token's update, from each head's weighted mean of the normed tokens."""
        to_value = self.qkv.weight.unflatten(0, (3, self.heads, -1))[2]
        return self.dropout(self.out(torch.einsum("bhd,hkd->bhk", gathered, to_value).flatten(1)))

    def class_token(self, tokens: Tensor, mask: Tensor | None = None, linear: bool = False) -> Tensor:
        """Row 0 of `forward`, in time linear in the bag and with no keys or values ever formed."""
        return tokens[:, 0] + self._class_update(self.norm(tokens, linear), mask, linear)

    def _class_update(self, normed: Tensor, mask: Tensor | None, linear: bool = False) -> Tensor:
        weights = masked_softmax(self.probes(normed[:, 0]) @ normed.mT, None if mask is None else mask[:, None], -1)
        return self.read_out((weights.detach() if linear else weights) @ normed)


class PositionEncoding(nn.Module):
    """PPEG: depthwise convolutions over the patches laid out as a square, in the order given."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList(
            nn.Conv2d(width, width, size, padding=size // 2, groups=width) for size in (7, 5, 3)
        )

    def forward(self, tokens: Tensor) -> Tensor:
        square = tokens[:, 1:].mT.unflatten(2, (math.isqrt(tokens.shape[1] - 1), -1))
        square = sum((layer(square) for layer in self.layers), square)
        return torch.cat([tokens[:, :1], square.flatten(2).mT], 1)


class TransMIL(MILModel):
    def __init__(self, settings: TransMILSettings, shapes: Shapes) -> None:
        super().__init__(settings, shapes)
        self.project = patch_projection(self)
        self.class_token = nn.Parameter(torch.randn(settings.width))
        self.first, self.last = Block(settings), Block(settings)
        self.position = PositionEncoding(settings.width) if settings.ppeg else None
        self.norm, self.dropout = Norm(settings.width), Dropout(settings.classifier_dropout)
        self.head = nn.Linear(settings.width, shapes.classes)
        self.ordered = settings.ppeg or settings.value_convolution or settings.attention == "nystrom"

    def embed(self, instances: Tensor) -> Tensor:
        return self.project(self.encoder.vectors(instances))

    @torch.no_grad()
    def initialise_detectors(self, examples: Tensor, background: Tensor, label: int) -> None:
        """Start some units as detectors of patches like `examples`, and one head of the class token on those units."""
        units, head = slice(label * len(examples), (label + 1) * len(examples)), label % self.last.heads
        directions, layer = functional.normalize(examples), cast(nn.Linear, self.project.get_submodule("0"))
        along = background @ directions.T
        cuts = examples.norm(dim=1) / 4 + along.quantile(0.9, 0) / 2
        gains = DETECTOR_PEAK / (along.topk(1 + len(along) // 1000, 0).values.mean(0) - cuts).clamp(min=0.3)
        layer.weight[units], layer.bias[units] = directions * gains[:, None], -cuts * gains
        to_query, to_key, _ = self.last.qkv.weight.unflatten(0, (3, self.last.heads, -1))
        start = self.last.norm(self.class_token)
        to_query[head, 0], to_key[head, 0] = start / start.square().sum() * to_query.shape[1] ** 0.5, 0
        to_key[head, 0, units] = DETECTOR_ATTENTION

    def classify(self, class_tokens: Tensor, linear: bool = False) -> Tensor:
        return self.head(self.dropout(self.norm(class_tokens, linear)))

    def pool(self, tokens: Tensor, mask: Tensor | None = None, linear: bool = False) -> Tensor:
        if self.ordered:  # where order matters, padding would too
            bags = tokens if mask is None else [bag[real] for bag, real in zip(tokens, mask)]
            return torch.cat([self._pool_in_order(bag[None], linear) for bag in bags])
        mask = None if mask is None else functional.pad(mask, (1, 0), value=True)
        return self.classify(
            self.last.class_token(self.first(self._with_class_token(tokens), mask, linear), mask, linear), linear
        )

    def _pool_in_order(self, tokens: Tensor, linear: bool) -> Tensor:
        if self.position is not None:
            count = tokens.shape[1]
            tokens = tokens[:, torch.arange(math.ceil(math.sqrt(count)) ** 2) % count]
        tokens = self.first(self._with_class_token(tokens), linear=linear)
        tokens = self.last(tokens if self.position is None else self.position(tokens), linear=linear)
        return self.classify(tokens[:, 0], linear)

    def _with_class_token(self, tokens: Tensor) -> Tensor:
        return torch.cat([self.class_token.to(tokens.dtype).expand(len(tokens), 1, -1), tokens], 1)

    def relevance(self, tokens: Tensor, target: int) -> Tensor:
        """xMIL-LRP: input × gradient, with attention weights and the norms' spreads held constant."""
        with torch.enable_grad():
            tokens = tokens.detach().requires_grad_()
            logits = self.pool(tokens[None], linear=True)[0]
            (gradient,) = torch.autograd.grad(logits @ contrast(logits, target), tokens)
        return (tokens.detach() * gradient).sum(-1)

    def attention(self, tokens: Tensor) -> Tensor:
        """The class token's attention in the last block, averaged over heads; with exact attention, whatever is set."""
        normed = self.last.norm(self.first(self._with_class_token(tokens[None])))
        return (self.last.probes(normed[:, 0]) @ normed.mT).softmax(-1).mean(1)[0, 1:]

    def sub_bag_logits(self, tokens: Tensor, concepts: Tensor, members: Tensor) -> Tensor:
        if self.ordered or tokens.device.type != "cpu":
            return super().sub_bag_logits(tokens, concepts, members)
        tokens = self._with_class_token(tokens[concepts.argsort(stable=True)][None])
        return self.classify(merged_sub_bags(self.first, self.last, tokens, concepts.bincount().tolist(), members))
