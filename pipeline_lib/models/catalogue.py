"""The table of models."""

from collections.abc import Callable
from typing import Any

from pipeline_lib.models.base import MILModel, Shapes
from pipeline_lib.models.pooling import MaxPoolingMIL, PoolingMIL
from pipeline_lib.models.protomil import ProtoMIL
from pipeline_lib.models.transmil import TransMIL

MODELS: dict[str, Callable[[Any, Shapes], MILModel]] = {
    "transmil": TransMIL,
    "protomil": ProtoMIL,
    "abmil": PoolingMIL,
    "meanpool": PoolingMIL,
    "maxpool": MaxPoolingMIL,
}


def build_model(settings: Any, shapes: Shapes) -> MILModel:
    return MODELS[settings.kind](settings, shapes)
