"""Pairs of concepts from two maps."""

import numpy as np

from pipeline_lib.concepts.maps import NONE, SlideConcepts, SlideInput
from pipeline_lib.study.settings.concepts import CombinedMap
from pipeline_lib.tables.values import among


def assign(settings: CombinedMap, slide: SlideInput) -> SlideConcepts:
    first, second = (slide.parents[name] for name in settings.maps)
    pairs = [f"{one}-{other}" for one in first.names for other in second.names]
    codes = np.where(
        (first.codes == NONE) | (second.codes == NONE), NONE, first.codes * len(second.names) + second.codes
    )
    final = settings.new_names(pairs)
    kept = [
        new if not settings.keep or among([old, new or old], settings.keep) else None for old, new in zip(pairs, final)
    ]
    return SlideConcepts(codes, pairs).recoded(kept)
