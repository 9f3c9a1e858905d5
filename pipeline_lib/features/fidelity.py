"""Whether 8 bits may stand in for float32."""

import logging

import numpy as np
import torch

from pipeline_lib.features.device import has_bfloat16
from pipeline_lib.features.eight_bits import has_eight_bit_products
from pipeline_lib.features.encoder import Encoder

TRIAL_PATCHES, FEWEST_PATCHES = 32, 16
LEAST_COSINE = 0.999
"""In the trial. It leaves half of the error that is allowed, down to 0.998, for the patches that were not tried."""


def is_faster_in_eight_bits(device: torch.device) -> bool:
    """Against bfloat16 instructions no gain has been measured."""
    return device.type == "cpu" and not has_bfloat16(device) and has_eight_bit_products()


def cosines(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    return torch.cosine_similarity(torch.from_numpy(one).double(), torch.from_numpy(other).double()).numpy()


def in_eight_bits_if_faithful(exact: Encoder, pixels: np.ndarray) -> Encoder:
    if not exact.is_transformer or len(pixels) < FEWEST_PATCHES:
        return exact
    quick = exact.in_precision("int8")
    worst = cosines(exact(pixels)[0], quick(pixels)[0]).min()
    chosen = quick if worst >= LEAST_COSINE else exact
    logging.info(
        "In 8 bits, the worst of %d patches has a cosine of %.4f: using %s.", len(pixels), worst, chosen.precision
    )
    return chosen
