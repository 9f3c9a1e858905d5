"""The step of `package`. Only listed tables and columns go in, so that nothing about a slide or a site can."""

from pathlib import Path, PurePath
from typing import Any

import numpy as np
import pandas as pd
from safetensors.numpy import load_file, save

from pipeline_lib import __version__
from pipeline_lib.concepts.maps import Fit, read_maps
from pipeline_lib.features.backbones import backbone_for
from pipeline_lib.features.weights import cached_checksum
from pipeline_lib.metrics.shift import fit_reference
from pipeline_lib.package.card import model_card
from pipeline_lib.report.pictures import patch_uris
from pipeline_lib.stages.held_out import FoldModels
from pipeline_lib.stages.shift import summaries
from pipeline_lib.steps.analysis import EndpointPackaging, Packaging
from pipeline_lib.steps.manifest import Manifest
from pipeline_lib.steps.package import Findings, Package, PackagedFeatures, fit_in_package
from pipeline_lib.steps.training import Split
from pipeline_lib.storage.files import to_json, write_bytes
from pipeline_lib.storage.published import Publication
from pipeline_lib.study.package_files import CHECKSUMS, DESCRIPTION, SHIFT, checksum_of
from pipeline_lib.tables.writing import Rows, Tables, load_tables, of_endpoint
from pipeline_lib.training.checkpoints import METADATA_KEY

FOLDER, CARD = "package", "model_card.md"
PICTURE_SIDE = 112
FIGURE = ["value", "low", "high"]
EFFECT = ["probability_shift", "call_follows", "patients"]
HEADLINE = ["model", "map", "target"]
PACKAGED_COLUMNS = {
    "counts": ["name", "count"],
    "metrics": ["model", "metric", *FIGURE, "patients", "time"],
    "baselines": ["model", "metric", *FIGURE, "patients"],
    "sites": ["auroc", "warning"],
    "headlines": [*HEADLINE, "rule", "fidelity", "low", "high", "verdict", "in_words", "reason"],
    "formulas": [*HEADLINE, "formula"],
    "headline_terms": [*HEADLINE, "concept", "negated", "threshold", "low", "high", *EFFECT],
    "amounts": [*HEADLINE, "concept", "share", "slides", "probability", "called"],
    "shortcuts": ["model", "map", "concept", "verdict"],
    "cluster_rules": [
        "model",
        "map",
        "cluster",
        "patients",
        "positives",
        "positive_like",
        "rule",
        "mean_score",
        "next_rules",
    ],
}
FEWEST_SLIDES = 3
"""A mean over fewer would be a figure about a slide."""
PROTOTYPE_COLUMNS = ("model", "fold", "prototype", "class", "weight", "kept", "concept_", "share_")
CHECKPOINT_KEYS = ("format_version", "settings", "shapes", "classes", "scale")


def write_package(
    *,
    settings: Packaging,
    manifest: Manifest,
    tables: list[Path],
    folds: list[Path],
    checkpoints: list[Path],
    concepts: list[Path],
    fits: list[Path],
    summary: Path,
    results: Path,
) -> None:
    publication, checksums = Publication(results, "package"), {}

    def write(name: str, content: bytes) -> None:
        write_bytes(path := publication.file(FOLDER, name), content)
        checksums[name] = checksum_of(path)

    made = {name: table for path in tables for name, table in load_tables(path).items()}
    for endpoint, part in settings.endpoints.items():
        for split in part.trained.splits(folds):
            anonymous = Split(**split.model_dump() | {"slides": {}, "folds": list(map(str, range(len(split.folds))))})
            write(f"endpoints/{endpoint}/repeat{split.repeat}.json", anonymous.model_dump_json().encode())
            for model, paths in part.trained.checkpoints(checkpoints).items():
                models = FoldModels(split, paths)
                for path, record in zip(models.paths, models.records):
                    write(
                        f"endpoints/{endpoint}/{model}/{path.name}",
                        _anonymous_checkpoint(path, dict(record), anonymous),
                    )
    for name, path in zip(settings.fits, fits, strict=True):
        write(fit_in_package(name), Fit.read(path).to_safetensors())
    patients = {
        case.slide_id: case.patient_id for part in settings.parts for case in part.cases if case.cross_validated
    }
    if reference := fit_reference(summaries(manifest, list(patients)), list(patients.values())):
        write(SHIFT, reference.to_bytes())

    package = Package(
        slidelogic=__version__,
        config=settings.config,
        features=_features(settings, manifest),
        concepts={name: concept_map.names for name, concept_map in read_maps(concepts).items()},
        folds={name: part.trained.folds for name, part in settings.endpoints.items()},
        endpoints={
            name: _findings(part, of_endpoint(made, name), manifest if settings.packaging.prototype_pictures else None)
            for name, part in settings.endpoints.items()
        },
    )
    write_bytes(publication.file(FOLDER, CARD), model_card(package, settings, measures_shift=bool(reference)).encode())
    write(DESCRIPTION, package.model_dump_json(exclude={"checksums"}, indent=1).encode())
    write_bytes(publication.file(FOLDER, CHECKSUMS), to_json(checksums))
    write_bytes(summary, f"Package: {(results / FOLDER).absolute()}. Read its {CARD} before you send it.".encode())


def _anonymous_checkpoint(path: Path, record: dict[str, Any], split: Split) -> bytes:
    tensors = load_file(path)
    if "sources" in tensors:
        tensors["sources"] = np.full_like(tensors["sources"], -1)
    kept = {key: record[key] for key in CHECKPOINT_KEYS} | {"split": split.checksum}
    return save(tensors, {METADATA_KEY: to_json(kept).decode()})


def _features(settings: Packaging, manifest: Manifest) -> PackagedFeatures:
    origin = manifest.features
    backbone = settings.config["features"].get("backbone")
    if manifest.imported and origin.backbone:  # the files may name it by a path
        backbone = PurePath(origin.backbone.replace("\\", "/")).name
    return PackagedFeatures(
        **dict(origin) | {"backbone": backbone},
        imported=manifest.imported,
        weights_checksum=cached_checksum(backbone_for(settings.features), origin.weight_revision)
        if settings.features
        else None,
    )


def _rows(table: pd.DataFrame, columns: list[str]) -> Rows:
    chosen = table[[column for column in columns if column in table]].astype(object)
    return chosen.where(chosen.notna(), None).to_dict("records")


def _findings(settings: EndpointPackaging, tables: Tables, pictures_from: Manifest | None) -> Findings:
    groupings = _rows(tables.get("groupings", pd.DataFrame()), ["model", "map", "clusters"])
    clusters = {f"{row['model']}/{row['map']}": row["clusters"] for row in groupings if row["clusters"]}
    packaged = {}
    for name, columns in PACKAGED_COLUMNS.items():
        table = tables.get(name, pd.DataFrame())
        table = table[table["cohort"].isna()] if "cohort" in table else table
        for count in (
            count for count in ("slides", "patients") if count in table and name in ("amounts", "cluster_rules")
        ):
            table = table[table[count] >= FEWEST_SLIDES]
        packaged[name] = _rows(table, columns)
    if len(prototypes := tables.get("prototypes", pd.DataFrame())):
        numbered = prototypes.assign(fold=prototypes["fold"].map(settings.folds.index).astype(str))
        packaged["prototypes"] = _rows(
            numbered, [column for column in numbered if column.startswith(PROTOTYPE_COLUMNS)]
        )
        places = list(zip(prototypes["slide_id"], prototypes["patch"].astype(int)))
        pictures = patch_uris(pictures_from, places, PICTURE_SIDE) if pictures_from else {}
        for row, place, part in zip(packaged["prototypes"], places, prototypes["part"]):
            row |= {"picture": pictures[place], "part": part} if place in pictures else {}
    thresholds = tables["folds"].set_index(["model", "repeat", "fold"])["threshold"]
    return Findings(
        classes=settings.record.classes,
        positive=settings.record.positive,
        explained_classes=settings.explained_classes,
        thresholds={
            model: [
                [thresholds[model, repeat, fold] for fold in settings.folds]
                for repeat in range(settings.trained.repeats)
            ]
            for model in settings.trained.models
        },
        clusters=clusters,
        tables=packaged,
    )
