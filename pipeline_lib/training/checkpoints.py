"""A trained model as one safetensors file, with all that rebuilding it needs."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import orjson
from pydantic import TypeAdapter
from safetensors import safe_open

from pipeline_lib.study.errors import StudyError
from pipeline_lib.study.files import to_json, write_bytes
from pipeline_lib.study.settings.training import AnyModel

if TYPE_CHECKING:  # reading a record must not cost the import of torch
    import torch

    from pipeline_lib.models.base import MILModel

FORMAT_VERSION = 1


def save_checkpoint(path: Path, model: "MILModel", record: dict[str, Any]) -> None:
    from safetensors.torch import save

    described = {"format_version": FORMAT_VERSION, "settings": model.settings, "shapes": model.shapes, **record}
    tensors = {name: value.cpu().contiguous() for name, value in model.state_dict().items()}
    write_bytes(path, save(tensors, {"slidelogic": to_json(described).decode()}))


def read_checkpoint_record(path: Path) -> dict[str, Any]:
    with safe_open(path, "numpy") as file:
        record = orjson.loads(file.metadata()["slidelogic"])
    if record["format_version"] > FORMAT_VERSION:
        raise StudyError(f"{path}: written by a newer SlideLogic. Upgrade to read it.")
    return record


def load_model(path: Path, device: "torch.device | str" = "cpu") -> "MILModel":
    from safetensors.torch import load_file

    from pipeline_lib.models.base import Shapes
    from pipeline_lib.models.catalogue import build_model

    record = read_checkpoint_record(path)
    shapes = Shapes(tuple(record["shapes"]["instance"]), record["shapes"]["classes"])
    model = build_model(TypeAdapter(AnyModel).validate_python(record["settings"]), shapes)
    model.load_state_dict(load_file(path))
    return model.to(device).eval().requires_grad_(False)
