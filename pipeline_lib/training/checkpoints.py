"""A trained model as one safetensors file, with all that rebuilding it needs."""

from pathlib import Path
from typing import TYPE_CHECKING, Any, NotRequired, TypedDict

import orjson
from pydantic import TypeAdapter
from safetensors import safe_open

from pipeline_lib.storage.files import to_json, write_bytes
from pipeline_lib.study.errors import StudyError
from pipeline_lib.study.settings.training import AnyModel

if TYPE_CHECKING:  # reading a record must not cost the import of torch
    import torch

    from pipeline_lib.models.base import MILModel

FORMAT_VERSION = 2
METADATA_KEY = "slidelogic"
LINEAR_PATH = "linear_path."
"""Starts the names of the tensors that version 2 added."""


class PatchSource(TypedDict):
    slide: int
    """Its place in the split's list. A checkpoint may be sent away, and so names no slide."""
    patch: int
    """Its row in the store."""
    x: int | None
    y: int | None
    part: list[float]
    """Left, top, width and height of the prototypical part, as shares of the patch."""


_Class = TypedDict("_Class", {"class": str})


class Prototype(PatchSource, _Class):
    kept: bool
    weights: list[float]
    neighbours: list[PatchSource]


class CheckpointRecord(TypedDict):
    """The JSON in the metadata of a study's checkpoint."""

    format_version: int
    settings: dict[str, Any]
    shapes: dict[str, Any]
    classes: list[str]
    split: NotRequired[str]
    """The checksum of the split that it was trained on."""
    rows: NotRequired[dict[str, list[int]]]
    """By role (training, validation and test), the slides' places in that split's list."""
    test_logits: list[list[float]]
    validation_logits: NotRequired[list[list[float]]]
    """From the run that had not learnt from these slides."""
    scale: NotRequired[tuple[float, float]]
    """A risk or a number is the first of these, plus the second times the log-odds of the last class."""
    linear_penalty: NotRequired[float | None]
    """None if the model has no linear path."""
    network_validation: NotRequired[dict[str, float]]
    """The scores without that path."""
    history: list[dict[str, Any]]
    search: list[dict[str, Any]]
    validation: dict[str, float]
    refitted: bool
    prototypes: NotRequired[list[Prototype]]
    before_pruning: NotRequired[dict[str, float]]


def save_checkpoint(path: Path, model: "MILModel", record: dict[str, Any]) -> None:
    from safetensors.torch import save

    from pipeline_lib.models.linear_path import WithLinearPath

    described = {"format_version": FORMAT_VERSION, "settings": model.settings, "shapes": model.shapes, **record}
    state = model.network.state_dict()
    if isinstance(model, WithLinearPath):
        state |= model.path.state_dict(prefix=LINEAR_PATH)
    tensors = {name: value.cpu().contiguous() for name, value in state.items()}
    write_bytes(path, save(tensors, {METADATA_KEY: to_json(described).decode()}))


def read_checkpoint_record(path: Path) -> CheckpointRecord:
    with safe_open(path, "numpy") as file:
        record = orjson.loads(file.metadata()[METADATA_KEY])
    if record["format_version"] > FORMAT_VERSION:
        raise StudyError(f"{path}: written by a newer SlideLogic. Upgrade to read it.")
    return record


def load_model(path: Path, device: "torch.device | str" = "cpu") -> "MILModel":
    from safetensors.torch import load_file

    from pipeline_lib.models.base import Shapes
    from pipeline_lib.models.catalogue import build_model
    from pipeline_lib.models.linear_path import WithLinearPath

    record = read_checkpoint_record(path)
    shapes = Shapes(tuple(record["shapes"]["instance"]), record["shapes"]["classes"])
    model = build_model(TypeAdapter(AnyModel).validate_python(record["settings"]), shapes)
    state = load_file(path)
    of_path = {name.removeprefix(LINEAR_PATH): state.pop(name) for name in list(state) if name.startswith(LINEAR_PATH)}
    model.load_state_dict(state)
    if of_path:
        model = WithLinearPath(model)
        model.path.load_state_dict(of_path)
    return model.to(device).eval().requires_grad_(False)
