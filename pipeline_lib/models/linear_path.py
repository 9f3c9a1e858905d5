"""A network with a linear model of the bag's mean features beside it. Their logits add up."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from pipeline_lib.models.base import MILModel, contrast


class LinearPath(nn.Module):
    """With weights of zero it only shifts the logits, which a head without a bias cannot do."""

    centre: Tensor
    weights: Tensor
    bias: Tensor

    def __init__(self, channels: int, classes: int) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(channels))
        self.register_buffer("weights", torch.zeros(channels, classes))
        self.register_buffer("bias", torch.zeros(classes))

    def forward(self, instances: Tensor) -> Tensor:
        """Each patch's logits, without the bias."""
        vectors = instances.float() if instances.ndim == 2 else instances.float().mean((1, 2))
        return (vectors - self.centre) @ self.weights


class WithLinearPath(MILModel):
    """A token is the network's, followed by the patch's linear logits. So heatmaps and sub-bags stay exact."""

    def __init__(self, network: MILModel) -> None:
        nn.Module.__init__(self)  # the network has the encoder
        self.settings, self.shapes, self._network = network.settings, network.shapes, network
        self.path = LinearPath(self.shapes.instance[-1], self.shapes.classes).to(network.device)

    @property
    def network(self) -> MILModel:
        return self._network

    @property
    def device(self) -> torch.device:
        return self.network.device

    def network_tokens(self, tokens: Tensor) -> Tensor:
        return tokens[..., : -self.shapes.classes]

    def _linear(self, tokens: Tensor) -> Tensor:
        return tokens[..., -self.shapes.classes :]

    def embed(self, instances: Tensor) -> Tensor:
        return torch.cat([self.network.embed(instances), self.path(instances)], -1)

    def pool(self, tokens: Tensor, mask: Tensor | None = None) -> Tensor:
        linear = self._linear(tokens)
        mean = linear.mean(1) if mask is None else (linear * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)
        return self.network.pool(self.network_tokens(tokens), mask) + mean + self.path.bias

    def relevance(self, tokens: Tensor, target: int) -> Tensor:
        # The contrast of two classes does not depend on the logits, which saves a pass.
        logits = self.path.bias if self.shapes.classes == 2 else self.pool(tokens[None])[0]
        linear = self._linear(tokens) @ contrast(logits, target) / len(tokens)
        return self.network.relevance(self.network_tokens(tokens), target) + linear

    def attention(self, tokens: Tensor) -> Tensor | None:
        return self.network.attention(self.network_tokens(tokens))

    def sub_bag_logits(self, tokens: Tensor, concepts: Tensor, members: Tensor) -> Tensor:
        belongs, chosen = functional.one_hot(concepts).T.to(tokens.dtype), members.to(tokens.dtype)
        means = chosen @ (belongs @ self._linear(tokens)) / (chosen @ belongs.sum(1, keepdim=True))
        return self.network.sub_bag_logits(self.network_tokens(tokens), concepts, members) + means + self.path.bias
