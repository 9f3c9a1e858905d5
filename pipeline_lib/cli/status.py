"""Progress, failures and disk use."""

from collections.abc import Sequence
from pathlib import Path

from pipeline_lib.cli.study import open_study
from pipeline_lib.planning.drafts import is_current
from pipeline_lib.planning.study import Study
from pipeline_lib.storage.files import in_units

MOST_FAILURES, MOST_FOLDERS = 30, 6


def disk_use(path: Path) -> int:
    return sum(file.lstat().st_size for file in ([path] if not path.is_dir() else path.rglob("*")) if not file.is_dir())


def show_status(configfile: Sequence[Path], config: Sequence[str]) -> None:
    study = open_study(configfile, config)
    slides = study.slides
    outcomes = {slide: outcome for slide, outcome in slides.outcomes.items() if outcome}
    failed = {slide: outcome.reason for slide, outcome in outcomes.items() if outcome.status != "ok"}
    tiled = [record for record in slides.tiled.values() if record]
    left_out = sum(record.status not in ("ok", "imported") for record in tiled)
    models = [
        (study.results / "models" / f"{name}-{digest}" / f"repeat{repeat}-fold{fold}.safetensors").exists()
        for trained in (plan.trained for plan in study.training.endpoints.values())
        for name, digest in trained.models.items()
        if not study.package
        for repeat in range(trained.repeats)
        for fold in range(trained.folds)
    ]
    counts = {
        "tiles": f"{len(tiled) - left_out} of {len(slides.tile_keys)} slides, {left_out} left out",
        "features": f"{len(outcomes) - len(failed)} of {len(slides.keys)} slides, {len(failed)} failed, ",
        "train": "from the package, " if study.package else f"{sum(models)} of {len(models)} models, ",
    }
    print(f"{'tiles':<10}{counts['tiles']}")
    for stage in ("features", "concepts", "train", "explain", "cohort", "report"):
        print(f"{stage:<10}{counts.get(stage, '')}{_state(study, stage)}")
    if failed:
        print("\nSlides left out")
    for slide, reason in list(failed.items())[:MOST_FAILURES]:
        print(f"  {slide}: {reason}")
    if len(failed) > MOST_FAILURES:
        print(f"  and {len(failed) - MOST_FAILURES} more")
    _show_disk_use({*study.results.glob("*"), slides.folder.path.parent})


def _state(study: Study, stage: str) -> str:
    if stage in ("train", "explain", "cohort") and not study.endpoints:
        return "left out: no labels"
    folder = study.results / "steps" / stage
    finished = (folder / ("summary.txt" if stage == "report" else "tables.json")).exists()
    current = is_current(study.steps()[f"steps/{stage}"], folder) and "manifest" not in study.stale
    return "up to date" if finished and current else "to do"


def _show_disk_use(folders: set[Path]) -> None:
    sizes = {str(folder): disk_use(folder) for folder in folders if folder.exists()}
    print(f"\nDisk use: {in_units(sum(sizes.values()))}")
    for name, size in sorted(sizes.items(), key=lambda item: -item[1])[:MOST_FOLDERS]:
        print(f"  {in_units(size):>10}  {name}")
