"""Models that pool tokens linearly: the three baselines, and the base of ProtoMIL."""

import torch
from torch import Tensor, nn

from pipeline_lib.models.base import MILModel, Shapes, contrast, masked_softmax
from pipeline_lib.models.instances import Dropout
from pipeline_lib.study.settings.training import PoolingSettings


class GatedAttention(nn.Module):
    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.content, self.gate, self.score = nn.Linear(width, hidden), nn.Linear(width, hidden), nn.Linear(hidden, 1)

    def forward(self, values: Tensor) -> Tensor:
        return self.score(self.content(values).tanh() * self.gate(values).sigmoid()).squeeze(-1)


class WeightedPooling(MILModel):
    """Logits are a linear map of a softmax-weighted mean, so they split exactly over patches and over concepts."""

    def scores_and_values(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        raise NotImplementedError

    def pool(self, tokens: Tensor, mask: Tensor | None = None) -> Tensor:
        scores, values = self.scores_and_values(tokens)
        return self.head((masked_softmax(scores.float(), mask)[..., None] * values).sum(1))

    def attention(self, tokens: Tensor) -> Tensor:
        return self.scores_and_values(tokens)[0].softmax(0)

    def contributions(self, tokens: Tensor) -> Tensor:
        """N × width × classes terms. Their sum, with the head's bias if it has one, is the logits."""
        scores, values = self.scores_and_values(tokens)
        return (scores.softmax(0)[:, None] * values)[..., None] * self.head.weight.T

    def relevance(self, tokens: Tensor, target: int) -> Tensor:
        scores, values = self.scores_and_values(tokens)
        return scores.softmax(0) * (values @ (contrast(self.pool(tokens[None])[0], target) @ self.head.weight))

    def sub_bag_logits(self, tokens: Tensor, concepts: Tensor, members: Tensor) -> Tensor:
        scores, values = self.scores_and_values(tokens)
        within = scores.masked_fill(concepts != torch.arange(members.shape[1], device=tokens.device)[:, None], -torch.inf)
        concept_weights = masked_softmax(within.logsumexp(1).expand(members.shape), members)
        return self.head(concept_weights @ (within.softmax(1) @ values))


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
        return torch.zeros_like(tokens[..., 0]) if self.gate is None else self.gate(tokens), tokens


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
