"""The table of concept sources."""

from collections.abc import Callable, Sequence
from typing import Any

from pipeline_lib.concepts import annotations, cells, classifier, clusters, combine, linear, regions, table
from pipeline_lib.concepts.maps import Fit, SlideConcepts, SlideInput

ASSIGN: dict[str, Callable[[Any, SlideInput], SlideConcepts]] = {
    "annotations": annotations.assign,
    "cells": cells.assign,
    "cell_classifier": cells.assign,
    "classifier": linear.assign,
    "clusters": linear.assign,
    "table": table.assign,
    "regions": regions.assign,
    "combine": combine.assign,
}
FIT: dict[str, Callable[[Any, Sequence[SlideInput], int], Fit]] = {
    "classifier": classifier.fit,
    "clusters": clusters.fit,
}
"""Sources that learn from stored features. The cell classifier learns from pixels, in `nuclei`."""
