"""Progress, failures and disk use."""

from collections import Counter
from pathlib import Path

from pipeline_lib.study.config import read_config
from pipeline_lib.study.files import in_units
from pipeline_lib.study.plan import Plan
from pipeline_lib.study.planning import features_outcome, make_plan, tiles_outcome, verdict

MOST_FAILURES = 30


def disk_use(path: Path) -> int:
    return sum(file.lstat().st_size for file in ([path] if not path.is_dir() else path.rglob("*")) if not file.is_dir())


def show_status(configfile: Path) -> None:
    plan = make_plan(read_config(configfile))
    outcomes = {slide: (found := features_outcome(plan, slide)) and verdict(plan, found) for slide in plan.by_id}
    statuses = Counter(found.get("status") for found in outcomes.values())
    failed = {slide: found for slide, found in outcomes.items() if found and found["status"] != "ok"}
    checkpoints = [path for model in plan.models for path in plan.checkpoints(model, repeats=plan.config.train.repeats)]
    progress = {
        "tiles": (
            f"{sum(bool(tiles_outcome(plan, slide)) for slide in plan.by_id)} of {len(plan.slide_keys['tiles'])} slides"
        ),
        "features": f"{statuses['ok']} of {len(outcomes)} slides, {len(failed)} failed, {_state(plan, 'features')}",
        "concepts": _state(plan, "concepts"),
        "train": f"{sum(path.exists() for path in checkpoints)} of {len(checkpoints)} models, {_state(plan, 'train')}",
        **{stage: _state(plan, stage) for stage in ("explain", "cohort", "report")},
    }
    for stage, text in progress.items():
        print(f"{stage:<10}{text}")
    if failed:
        print("\nFailed slides")
    for slide, found in list(failed.items())[:MOST_FAILURES]:
        print(f"  {slide}: {found['reason']}")
    if len(failed) > MOST_FAILURES:
        print(f"  and {len(failed) - MOST_FAILURES} more")
    sizes = {
        str(folder): disk_use(folder)
        for folder in {*plan.results.glob("*"), plan.features_folder.parent}
        if folder.exists()
    }
    print(f"\nDisk use: {in_units(sum(sizes.values()))}")
    for name, size in sorted(sizes.items(), key=lambda item: -item[1])[:6]:
        print(f"  {in_units(size):>10}  {name}")


def _state(plan: Plan, stage: str) -> str:
    if stage in ("train", "explain", "cohort") and not plan.models:
        return "left out: no labels"
    return "up to date" if plan.stamp(stage).exists() and not plan.batches["features"] else "to do"
