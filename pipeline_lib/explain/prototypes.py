"""ProtoMIL's own explanation of one bag."""

import numpy as np
import torch
from torch import Tensor

from pipeline_lib.models.protomil import ProtoMIL, similarity
from pipeline_lib.training.bags import Instances

TOP_PATCHES = 5


@torch.no_grad()
def prototype_matrix(model: ProtoMIL, instances: Instances, tokens: Tensor) -> dict[str, np.ndarray]:
    """The paper's matrix: the patches with most attention against the prototypes.

    `activation` (patches × rows × columns × prototypes) shows where in each patch a prototype is found, and `split`
    (prototypes × classes) sums to the bag's logits.
    """
    attention = model.attention(tokens)
    top = attention.argsort(descending=True, stable=True)[:TOP_PATCHES]
    patches = torch.cat([torch.tensor(instances[at : at + 1], device=model.device) for at in top.tolist()])
    found = {
        "patches": top,
        "attention": attention[top],
        "activation": similarity(model.distance_maps(model.parts(patches))),
        "split": model.contributions(tokens).sum(0),
    }
    return {name: values.cpu().numpy() for name, values in found.items()}
