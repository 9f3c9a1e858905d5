"""What a package changes in the study that applies it, and the step that writes one."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pipeline_lib.features.backbones import NAMING_THE_NETWORK, local_weights
from pipeline_lib.planning.concepts import ConceptPlan
from pipeline_lib.planning.training import TrainingPlan
from pipeline_lib.steps.analysis import EndpointPackaging, Packaging
from pipeline_lib.steps.package import Package
from pipeline_lib.study.config import Config
from pipeline_lib.study.endpoints import sheet_positive
from pipeline_lib.study.package_config import travelling
from pipeline_lib.study.samples import Sample


def usable_maps(config: Config, samples: list[Sample]) -> tuple[Config, list[str]]:
    """The config without the maps that this sheet has no files for, and a note on each."""
    reasons: dict[str, str] = {}
    for name in config.map_order():
        settings = config.concepts[name]
        column = "path" if settings.detects_cells else None if settings.fitted else settings.file_column
        have = [column in sample.files for sample in samples]
        if column and not (all(have) if settings.detects_cells else any(have)):
            reasons[name] = f'the sheet lacks its files, in the column "{column}"'
        elif lost := [parent for parent in settings.parents if parent in reasons]:
            reasons[name] = f'it builds on "{lost[0]}"'
    kept = {name: settings for name, settings in config.concepts.items() if name not in reasons}
    notes = [f'The package\'s map "{name}" is left out, as {reason}.' for name, reason in reasons.items()]
    return config.model_copy(update={"concepts": kept}), notes


def package_problems(config: Config, package: Package, samples: list[Sample], targets: set[str]) -> Iterator[str]:
    if "package" in targets:
        yield f'config, package: this study applies "{config.package}", and has no models of its own to package.'
    if Path(str(config.package)).resolve() == Path(config.results, "package").resolve() and targets:
        yield (
            f'config, package: "{config.package}" lies among this study\'s results, which the run would replace. Apply'
            " it in a new study folder, or set another results."
        )
    if any("features" in sample.files for sample in samples):
        return
    if package.features.imported:
        made_by = package.features.backbone or "a backbone that it does not name"
        yield (
            f"{config.samples}: the package was trained on imported features of {made_by}, so it cannot embed slides."
            ' Make the same features, and list them in a "features" column.'
        )
    elif "backbone" not in package.config["features"] and local_weights(config.features.without("weights")) is None:
        yield "config, features.backbone: the package's backbone was a local folder or function. Give its path."


def packaging_step(training: TrainingPlan, concepts: ConceptPlan, upstream: list[str]) -> Packaging:
    slides = training.slides
    config = slides.config
    values: dict[str, Any] = travelling(config.model_dump(mode="json"))
    plans = training.endpoints
    values["positive"] = sheet_positive(config, slides.samples)
    if slides.imported or (local_weights(config.features.without("weights")) is not None):
        del values["features"]["backbone"]
    return Packaging(
        upstream=upstream,
        endpoints={
            name: EndpointPackaging(
                **plan.using(plan.trained.models),
                record=plan.record,
                folds=plan.folds,
                explained_classes=plan.endpoint.explained_classes,
            )
            for name, plan in plans.items()
        },
        maps=list(config.concepts),
        shards=concepts.shards,
        fits=concepts.fits,
        config=values,
        features=None if slides.imported else config.features.with_only(*NAMING_THE_NETWORK),
        packaging=config.packaging,
        synthetic=config.report.synthetic,
    )
