"""An embedding job's encoder, in the precision of its feature set."""

import logging
from pathlib import Path

from pipeline_lib.features.backbones import backbone_for
from pipeline_lib.features.device import choose_precision, device_for_job
from pipeline_lib.features.encoder import Encoder
from pipeline_lib.features.fidelity import TRIAL_PATCHES, in_eight_bits_if_faithful, is_faster_in_eight_bits
from pipeline_lib.features.precision import agreed_precision, stored_precision
from pipeline_lib.features.weights import Weights
from pipeline_lib.geometry.patches import Patches
from pipeline_lib.slides.patches import PatchReader
from pipeline_lib.slides.slide import Slide
from pipeline_lib.steps.slides import Embedding
from pipeline_lib.storage.files import read_json

TRIAL_REPAYS_FROM = 1000
"""Patches in the job."""


class SetEncoder:
    def __init__(self, settings: Embedding, weights: Path, device: str, *, patches: int) -> None:
        features, chosen = settings.features, device_for_job(device)
        self._marker = settings.tiles_folder.parents[1] / "batches" / "features" / f"precision.{settings.run}"
        self._on_trial, precision = False, str(features.precision)
        if precision == "auto":
            natural = choose_precision("auto", chosen, on_gpu=backbone_for(features).half)
            eight_bits, stored = is_faster_in_eight_bits(chosen), _stored(settings)
            is_open = not (stored or settings.packaged_precision or self._marker.exists())
            self._on_trial = eight_bits and is_open and patches >= TRIAL_REPAYS_FROM
            proposal = "int8" if eight_bits and settings.packaged_precision == "int8" else natural
            precision = natural if self._on_trial else agreed_precision(self._marker, stored or proposal)
            if precision != natural and not (eight_bits and precision == "int8"):
                message = "This node embeds in %s like the other slides, although %s may be faster on it."
                logging.warning(message, precision, natural)
        self._encoder = Encoder(
            features.model_copy(update={"precision": precision}),
            size=settings.patch_size,
            device=chosen.type,
            weights=Weights(**read_json(weights)),
        )

    def for_slide(self, slide: Slide, patches: Patches) -> Encoder:
        """The first slide of a new set decides about 8 bits."""
        if self._on_trial:
            encoder = self._encoder
            reader = PatchReader(slide, patches, encoder.side, colour_profile=encoder.settings.colour_profile)
            encoder = in_eight_bits_if_faithful(encoder, reader.read_spread(TRIAL_PATCHES).pixels)
            self._encoder = encoder.in_precision(agreed_precision(self._marker, encoder.precision))
            self._on_trial = False
        return self._encoder


def _stored(settings: Embedding) -> str | None:
    """A set that is embedded anew, and that nobody shares, may change its precision."""
    redone = [slide.redo for batch in settings.batches for slide in batch]
    is_replaced = all(redone) and len(redone) == settings.slides and not settings.folder.shared
    return None if is_replaced else stored_precision(settings.folder.path)
