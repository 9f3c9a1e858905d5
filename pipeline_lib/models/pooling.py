"""Models that pool tokens linearly: the three baselines, and the base of ProtoMIL."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from pipeline_lib.models.base import MILModel, Shapes, contrast, masked_softmax
from pipeline_lib.models.instances import Dropout
from pipeline_lib.study.settings.training import PoolingSettings


class GatedAttention(nn.Module):
    def __init__(self, width: int, hidden: int, heads: int = 1) -> None:
        super().__init__()
        self.content, self.gate, self.score = (
            nn.Linear(width, hidden),
            nn.Linear(width, hidden),
            nn.Linear(hidden, heads),
        )

    def forward(self, values: Tensor) -> Tensor:
        return self.score(self.content(values).tanh() * self.gate(values).sigmoid())


class WeightedPooling(MILModel):
    """Logits are a linear map of a softmax-weighted mean, so they split exactly over patches and over concepts."""

    def scores_and_values(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """... × N × 1 attention scores, or one per value, and ... × N × width values."""
        raise NotImplementedError

    def pool(self, tokens: Tensor, mask: Tensor | None = None) -> Tensor:
        scores, values = self.scores_and_values(tokens)
        return self.head((masked_softmax(scores.float(), None if mask is None else mask[..., None]) * values).sum(1))

    def attention(self, tokens: Tensor) -> Tensor:
        return self.scores_and_values(tokens)[0].softmax(0).mean(1)

    def contributions(self, tokens: Tensor) -> Tensor:
        """N × width × classes terms. Their sum, with the head's bias if it has one, is the logits."""
        scores, values = self.scores_and_values(tokens)
        return (scores.softmax(0) * values)[..., None] * self.head.weight.T

    def relevance(self, tokens: Tensor, target: int) -> Tensor:
        scores, values = self.scores_and_values(tokens)
        return (scores.softmax(0) * values) @ (contrast(self.pool(tokens[None])[0], target) @ self.head.weight)

    def sub_bag_logits(self, tokens: Tensor, concepts: Tensor, members: Tensor) -> Tensor:
        scores, values = self.scores_and_values(tokens)
        index, shape = concepts[:, None].expand_as(scores), (members.shape[1], scores.shape[1])
        peaks = scores.new_empty(shape).scatter_reduce(0, index, scores, "amax", include_self=False)
        weights, belongs = (scores - peaks[concepts]).exp(), functional.one_hot(concepts).T.to(scores.dtype)
        masses = belongs @ weights
        shares = masked_softmax((peaks + masses.log()).expand(len(members), -1, -1), members[..., None])
        return self.head((shares * (belongs @ (weights * values) / masses)).sum(1))


class PoolingMIL(WeightedPooling):
    """Gated attention (Ilse et al., 2018), or without it, the mean."""

    def __init__(self, settings: PoolingSettings, shapes: Shapes) -> None:
        super().__init__(settings, shapes)
        self.project = patch_projection(self)
        self.gate = GatedAttention(settings.width, settings.width // 2) if settings.kind == "abmil" else None
        self.head = nn.Linear(settings.width, shapes.classes)

    def embed(self, instances: Tensor) -> Tensor:
        return self.project(self.encoder.vectors(instances))

    def scores_and_values(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        return torch.zeros_like(tokens[..., :1]) if self.gate is None else self.gate(tokens), tokens


class MaxPoolingMIL(MILModel):
    def __init__(self, settings: PoolingSettings, shapes: Shapes) -> None:
        super().__init__(settings, shapes)
        self.project = patch_projection(self)
        self.head = nn.Linear(settings.width, shapes.classes)

    def embed(self, instances: Tensor) -> Tensor:
        return self.project(self.encoder.vectors(instances))

    def pool(self, tokens: Tensor, mask: Tensor | None = None) -> Tensor:
        return self.head((tokens if mask is None else tokens.masked_fill(~mask[..., None], -torch.inf)).amax(1))

    def relevance(self, tokens: Tensor, target: int) -> Tensor:
        largest, owners = tokens.max(0)
        terms = largest * (contrast(self.head(largest), target) @ self.head.weight)
        return tokens.new_zeros(len(tokens)).index_add(0, owners, terms)


def patch_projection(model: MILModel) -> nn.Module:
    width = model.encoder.vector_width(model.shapes.instance)
    return nn.Sequential(nn.Linear(width, model.settings.width), nn.ReLU(), Dropout(model.settings.dropout))
