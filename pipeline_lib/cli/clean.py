"""Find, and on request delete, results that the study no longer uses."""

from collections.abc import Iterator
from pathlib import Path

from pipeline_lib.cli.status import disk_use
from pipeline_lib.study.config import read_config
from pipeline_lib.study.errors import StudyError
from pipeline_lib.study.files import UNFINISHED, in_units, remove
from pipeline_lib.study.plan import Plan
from pipeline_lib.study.planning import make_plan

KEYED = ("fits", "cells", "concepts", "models", "predictions", "sub_bags", "heatmaps", "audits")
DIGEST = "[0-9a-f]" * 12


def clean_results(configfile: Path, *, delete: bool = False) -> None:
    plan = make_plan(read_config(configfile))
    if delete and any(Path(".snakemake/locks").glob("*")):
        raise StudyError('Snakemake is running here, or was killed. Wait for it, or run "snakemake --unlock".')
    sizes = {path: disk_use(path) for path in sorted(set(orphans(plan)))}
    for path, size in sizes.items():
        print(f"{in_units(size):>10}  {path}")
        if delete:
            remove(path)
    total = in_units(sum(sizes.values()))
    print(
        "Nothing is orphaned."
        if not sizes
        else f"Deleted {total}."
        if delete
        else f'{total} is orphaned. "slidelogic clean --delete" deletes it.'
    )
    if plan.config.features.folder:
        print(f"{plan.config.features.folder} is left alone, as other studies may use it.")


def orphans(plan: Plan) -> Iterator[Path]:
    """Only what is named as this workflow names things, so that users' own files are safe."""
    wanted = {plan.tiles_folder, plan.features_folder, plan.manifest, plan.vectors}
    wanted |= {plan.folder(*name.split("/")) for name in plan.keys if name.split("/")[0] in KEYED}
    own_features = plan.config.features.folder is None
    for kind in (*KEYED, "tiles", "manifests", "vectors", *["features"] * own_features):
        for path in (
            path for ending in ("", ".json", ".npz") for path in (plan.results / kind).glob(f"*{DIGEST}{ending}")
        ):
            yield from path.glob(f"{UNFINISHED}*") if path in wanted else [path]
    kept = {plan.tiles_file(slide, ending) for slide in plan.by_id for ending in (".json", ".npz", ".jpg", ".qc.jpg")}
    kept |= {path for slide in plan.by_id for path in (plan.store(slide), plan.failure(slide))}
    per_slide = [plan.tiles_folder, *[plan.features_folder] * own_features]
    for name in (name for name in plan.config.concepts if f"cells/{name}" in plan.keys):
        kept |= {plan.all_detected(name), *(plan.detections(name, slide) for slide in plan.by_id)}
        per_slide.append(plan.folder("cells", name))
    yield from (
        path
        for folder in per_slide
        for path in folder.glob("*")
        if path not in kept and path.suffix in (".json", ".npz", ".jpg", ".zarr")
    )
    yield from plan.results.glob("outdated")
    yield from plan.results.glob(f"runs/{'[0-9a-f]' * len(plan.run)}")
