"""The seam that every model fills."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from pipeline_lib.models.instances import InstanceEncoder
from pipeline_lib.study.settings.training import ModelSettings


@dataclass(frozen=True)
class Shapes:
    instance: tuple[int, ...]
    """(D,) for vectors, (h, w, C) for grids, (h, w, 3) for pixels."""
    classes: int


class MILModel(nn.Module):
    """`embed` turns each patch into a token by itself; `pool` turns a masked batch of tokens into logits.

    Explanations score many subsets of one bag, and embed it only once.
    """

    head: nn.Linear

    def __init__(self, settings: ModelSettings, shapes: Shapes) -> None:
        super().__init__()
        self.settings, self.shapes = settings, shapes
        self.encoder = InstanceEncoder(settings, shapes.instance)

    @property
    def device(self) -> torch.device:
        return self.encoder.mean.device

    @property
    def network(self) -> "MILModel":
        """The model without its linear path, if it has one."""
        return self

    def network_tokens(self, tokens: Tensor) -> Tensor:
        return tokens

    def embed(self, instances: Tensor) -> Tensor:
        raise NotImplementedError

    def pool(self, tokens: Tensor, mask: Tensor | None = None) -> Tensor:
        """B × N × width tokens, of which `mask` marks the real ones, to B × classes logits."""
        raise NotImplementedError

    def forward(self, bags: Tensor, mask: Tensor | None = None) -> Tensor:
        instances = bags.flatten(0, 1) if mask is None else bags[mask]
        lengths = [bags.shape[1]] * len(bags) if mask is None else mask.sum(1).tolist()
        return self.pool(*padded(self.embed(instances), lengths))

    def logits_and_penalties(self, tokens: Tensor, mask: Tensor | None, labels: Tensor) -> tuple[Tensor, Tensor]:
        """For training: the logits, and what the model adds to each bag's loss."""
        return self.pool(tokens, mask), torch.zeros(len(labels), device=labels.device)

    def self_matches(self) -> list[tuple[int, int, int]]:
        """The bag, patch and column of each training token that is a distance to its own patch, and so 0."""
        return []

    def relevance(self, tokens: Tensor, target: int) -> Tensor:
        """Each patch's signed share in the log-odds of `target`, for one bag's N × width tokens."""
        raise NotImplementedError

    def attention(self, tokens: Tensor) -> Tensor | None:
        """Each patch's unsigned attention, if the model has any."""
        return None

    def sub_bag_logits(self, tokens: Tensor, concepts: Tensor, members: Tensor) -> Tensor:
        """The logits of S sub-bags. `members` (S × M) marks each one's concepts; all M concepts occur in the bag."""
        return torch.cat([self.pool(tokens[row[concepts]][None]) for row in members])


def padded(tokens: Tensor, lengths: list[int]) -> tuple[Tensor, Tensor | None]:
    """Consecutive bags' tokens as one batch, with a mask unless all are equally long."""
    if len(set(lengths)) == 1:
        return tokens.unflatten(0, (len(lengths), -1)), None
    mask = torch.arange(max(lengths), device=tokens.device) < torch.tensor(lengths, device=tokens.device)[:, None]
    return tokens.new_zeros(*mask.shape, *tokens.shape[1:]).index_put((mask,), tokens), mask


def masked_softmax(scores: Tensor, mask: Tensor | None, dim: int = 1) -> Tensor:
    return (scores if mask is None else scores.masked_fill(~mask, -torch.inf)).softmax(dim)


def contrast(logits: Tensor, target: int) -> Tensor:
    """Weights that turn logits into the log-odds of `target`: exactly for two classes, else to first order."""
    weights = -logits.detach().index_fill(0, torch.tensor(target, device=logits.device), -torch.inf).softmax(0)
    weights[target] = 1
    return weights
