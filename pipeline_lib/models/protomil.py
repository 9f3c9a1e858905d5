"""ProtoMIL (Rymarczyk et al., 2022): attention over each patch's similarities to prototypes."""

import torch
from torch import Tensor, nn

from pipeline_lib.models.base import Shapes, masked_softmax
from pipeline_lib.models.instances import Dropout
from pipeline_lib.models.pooling import GatedAttention, WeightedPooling
from pipeline_lib.study.settings.training import ProtoMILSettings

CROSS_CLASS_PENALTY = 1e-4
FOCUS = 4.0


def similarity(distances: Tensor) -> Tensor:
    return torch.log((distances + 1) / (distances + 1e-4))


class ProtoMIL(WeightedPooling):
    """A patch's token is its squared distance to each prototype, at the best place within the patch."""

    settings: ProtoMILSettings
    classes: Tensor
    active: Tensor
    """False for pruned prototypes, which then reach neither the attention nor the head."""
    sources: Tensor
    """For each prototype: its training bag, its patch, and its place within the patch."""

    def __init__(self, settings: ProtoMILSettings, shapes: Shapes) -> None:
        super().__init__(settings, shapes)
        width, count = settings.width, settings.prototypes * shapes.classes
        first, second = nn.Linear(self.encoder.channels, width), nn.Linear(width, width)
        self.add_on = nn.Sequential(first, nn.ReLU(), Dropout(settings.dropout), second, nn.Sigmoid())
        with torch.no_grad():
            self.cells = tuple(self.encoder(torch.zeros(1, *shapes.instance)).shape[1:3])
        self.part = min(settings.part_size, *self.cells)
        self.prototypes = nn.Parameter(torch.rand(count, self.part**2 * width))
        self.gate = GatedAttention(count, max(1, count // 2), count if settings.attention == "per_prototype" else 1)
        # Each prototype's attention starts on the patches that are most like it.
        self.focus = nn.Parameter(torch.full((count,), FOCUS)) if settings.attention == "per_prototype" else None
        self.head = nn.Linear(count, shapes.classes, bias=False)
        self.register_buffer("classes", torch.arange(count) // settings.prototypes)
        self.register_buffer("active", torch.ones(count, dtype=torch.bool))
        self.register_buffer("sources", torch.full((count, 3), -1))
        self.head.weight.data = torch.where(self._own(torch.arange(shapes.classes)), 1.0, -0.5)

    def _own(self, labels: Tensor) -> Tensor:
        return labels[:, None] == self.classes

    def parts(self, instances: Tensor) -> Tensor:
        """N × rows × columns × (part² · width): every window of every patch, in the prototypes' space."""
        latent = self.add_on(self.encoder(instances)).float()
        return latent if self.part == 1 else latent.unfold(1, self.part, 1).unfold(2, self.part, 1).flatten(3)

    def part_box(self, place: int) -> list[float]:
        """Left, top, width and height of a window, as shares of the patch."""
        (rows, columns), part = self.cells, self.part
        row, column = divmod(place, columns - part + 1)
        return [column / columns, row / rows, part / columns, part / rows]

    def distance_maps(self, parts: Tensor) -> Tensor:
        """N × rows × columns × prototypes. In float32, as the similarity resolves distances down to 1e-4."""
        with torch.autocast(parts.device.type, enabled=False):
            parts, prototypes = parts - 0.5, self.prototypes - 0.5  # centred, so that less cancels
            squares = parts.square().sum(-1, keepdim=True) + prototypes.square().sum(-1)
            return (squares - 2 * parts @ prototypes.T).clamp(min=0) / self.part**2

    def embed(self, instances: Tensor) -> Tensor:
        return self.distance_maps(self.parts(instances)).amin((1, 2))

    def self_matches(self) -> list[tuple[int, int, int]]:
        return [(bag, patch, prototype) for prototype, (bag, patch, _) in enumerate(self.sources.tolist())]

    def scores_and_values(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        similarities = similarity(tokens) * self.active
        scores = self.gate(similarities)
        return scores if self.focus is None else scores + self.focus * (similarities + 1e-6).log(), similarities

    def attention(self, tokens: Tensor) -> Tensor:
        return self.scores_and_values(tokens)[0].softmax(0).expand(-1, len(self.active))[:, self.active].mean(1)

    def logits_and_penalties(self, tokens: Tensor, mask: Tensor | None, labels: Tensor) -> tuple[Tensor, Tensor]:
        with torch.autocast(tokens.device.type, enabled=False):
            scores, similarities = self.scores_and_values(tokens)
            real = None if mask is None else mask[..., None]
            attention = masked_softmax(scores, real)
            logits = self.head((attention * similarities).sum(1))
        # Weights that sum to one, where the paper's also shrink with the size of the bag.
        weights = (
            attention.detach() if self.settings.weighted_losses else masked_softmax(torch.zeros_like(scores), real)
        ).mean(-1)
        own = self._own(labels)[:, None]
        cluster, separation = (
            (weights * tokens.masked_fill(~(side & self.active), torch.inf).amin(-1)).sum(1) for side in (own, ~own)
        )
        cross_class = self.head.weight[~self._own(torch.arange(self.shapes.classes, device=labels.device))]
        return logits, (
            self.settings.cluster_weight * cluster
            - self.settings.separation_weight * separation
            + CROSS_CLASS_PENALTY * cross_class.abs().sum()
        )
