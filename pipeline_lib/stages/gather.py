"""The end of `features`: the manifest, and the table of slides."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from pipeline_lib.features.folder import FeatureOrigin, Outcome
from pipeline_lib.steps.manifest import Manifest, SlideRecord, TileRecord, find_outcome, find_tiles
from pipeline_lib.steps.package import PackagedFeatures
from pipeline_lib.steps.slides import GatheredSlide, Gathering, SlideTable
from pipeline_lib.storage.files import write_bytes
from pipeline_lib.study.errors import StudyError, listing, refuse
from pipeline_lib.tables.writing import Tables, publish_tables, save_tables

NEVER_MIXED = ("backbone", "weight_revision", "width")
REJECTION_CAUSES = ("background", "pen", "excluded", "blur")
FAILURES_NAMED = 10


def gather_features(*, settings: Gathering, manifest: Path, results: Path) -> None:
    settings.folder.mark_if_shared()
    records, usable = {}, {}
    for slide in settings.slides:
        settings.folder.give_name(slide.slide_id, slide.key)
        tiles = find_tiles(settings.tiles_folder, slide.slide_id, slide.tiles_key)
        outcome = find_outcome(settings.folder, slide.slide_id, slide.key, tiles)
        if outcome is None:
            raise StudyError(f"{settings.folder.named_store(slide.slide_id)}: it vanished during the run. Run again.")
        outcome = outcome.judged(settings.max_damaged)
        records[slide.slide_id] = _record(slide, tiles, outcome)
        if outcome.status == "ok":
            usable[slide.slide_id] = outcome
    failed = [f'slide "{slide}": {record.reason}.' for slide, record in records.items() if slide not in usable]
    if not usable or len(failed) > settings.max_failed * len(records):
        publish_tables(results, "features", _tables(records, {}, {}))
        raise StudyError(
            f"{len(failed)} of {len(records)} slides failed, more than features.max_failed allows. Mend them or take"
            f" them off the sheet; see {results / 'tables/slides.tsv'}.",
            *failed[:FAILURES_NAMED],
        )
    refuse(problem for name in NEVER_MIXED for problem in _mixed(name, usable))
    origin = {
        name: next((value for outcome in usable.values() if (value := getattr(outcome, name))), None)
        for name in FeatureOrigin.model_fields
    }
    if settings.packaged:
        refuse(unlike_the_package(FeatureOrigin(**origin), settings.packaged, imported=settings.imported))
    Manifest(
        slides=records,
        features=FeatureOrigin(**origin),
        folder=settings.folder,
        tiles_folder=settings.tiles_folder,
        imported=settings.imported,
    ).write(manifest)


def unlike_the_package(origin: FeatureOrigin, packaged: PackagedFeatures, *, imported: bool) -> Iterator[str]:
    remedy = "Make them as its model card says."
    if origin.width != packaged.width:
        yield f"The features have {origin.width} dimensions, but the package's models take {packaged.width}. {remedy}"
    names = {_bare(name) for name in (packaged.backbone, packaged.repository) if name}
    if imported and origin.backbone and names and _bare(origin.backbone) not in names:
        yield f'The features are of "{origin.backbone}", but the package\'s models take "{packaged.backbone}". {remedy}'
    # A commit cannot be compared with a checksum, but the weights were when they were fetched.
    revisions = [str(each.weight_revision) for each in (origin, packaged)]
    if not imported and len(set(revisions)) == 2 and len(set(map(len, revisions))) == 1:
        yield (
            f"The stored features are of the weights {revisions[0]}, but the package's models take {revisions[1]}. Run"
            ' "snakemake --forcerun features", or set another features.folder.'
        )


def _bare(backbone: str) -> str:
    return re.sub(r"[\W_]", "", re.split(r"[/\\]", backbone)[-1].casefold())


def _record(slide: GatheredSlide, tiles: TileRecord | None, outcome: Outcome) -> SlideRecord:
    usable = outcome.status == "ok"
    if usable:
        mpp, patch_size = outcome.slide_mpp if outcome.in_level0 else None, outcome.patch_size_level0
    else:
        mpp, patch_size = (tiles.mpp, tiles.patch_size_level0) if tiles else (None, None)
    return SlideRecord(
        key=slide.key,
        status=outcome.status,
        reason=outcome.reason,
        path=slide.file.path if slide.file else None,
        tiles=tiles,
        patches=outcome.patches if usable else 0,
        damaged=outcome.damaged,
        mpp=mpp,
        patch_size_level0=patch_size,
        features_seconds=outcome.seconds,
        new_mask=outcome.new_mask,
    )


def _mixed(name: str, outcomes: dict[str, Outcome]) -> list[str]:
    slides_by_value = defaultdict(list)
    for slide, outcome in outcomes.items():
        if getattr(outcome, name) is not None:
            slides_by_value[getattr(outcome, name)].append(slide)
    if len(slides_by_value) < 2:
        return []
    values = "; ".join(f"{value} in {listing(slides, 3)}" for value, slides in slides_by_value.items())
    return [
        f"Features of different {name.replace('_', ' ')} cannot be mixed: {values}. Make them all with one backbone."
    ]


def tabulate_slides(*, settings: SlideTable, manifest: Manifest, tables: Path, summary: Path, results: Path) -> None:
    made = _tables(manifest.slides, settings.patients, settings.cohorts)
    publish_tables(results, "features", made)
    save_tables(tables, made)
    patches = sum(manifest.sizes.values())
    text = f"{len(manifest.usable):,} of {len(manifest.slides):,} slides are usable, in {patches:,} patches."
    if unusual := [f"{row.slide_id}: {row.stands_out}" for row in made["slides"].itertuples() if row.stands_out]:
        text += f" Unlike the others: {listing(unusual)}."
    write_bytes(summary, text.encode())


def _tables(records: dict[str, SlideRecord], patients: dict[str, str], cohorts: dict[str, str | None]) -> Tables:
    import pandas as pd  # slow to import, and the manifest has no use for it

    from pipeline_lib.metrics.outliers import standing_out

    rows = []
    for slide, record in records.items():
        tiles = record.tiles or TileRecord(key="", status="")
        patch_um = record.patch_size_level0 and record.mpp and record.patch_size_level0 * record.mpp
        rows.append(
            {
                "slide_id": slide,
                "patient_id": patients.get(slide),
                "status": record.status,
                "reason": record.reason,
                "mpp": record.mpp,
                "patches": record.patches,
                "format": tiles.format,
                "mpp_source": tiles.mpp_source,
                "patch_um": patch_um,
                "cohort": cohorts.get(slide),
                **{f"rejected_{cause}": tiles.rejected.get(cause, 0) for cause in REJECTION_CAUSES},
                "rejected_damaged": record.damaged,
                "tissue_mm2": record.patches * (patch_um / 1000) ** 2 if patch_um else None,
                **tiles.model_dump(include={"focus", "stain_strength", "stain_balance", "colour_profile", "note"}),
            }
        )
    slides = pd.DataFrame(rows)
    usable = slides["status"] == "ok"
    slides["stands_out"] = ""
    slides.loc[usable, "stands_out"] = standing_out(slides[usable])
    return {"slides": slides}
