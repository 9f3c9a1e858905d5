"""Hand a study's features, or its patches, to other tools."""

from pathlib import Path
from typing import Any

from PIL import Image
from tqdm import tqdm

from pipeline_lib.features.exporting import export_h5
from pipeline_lib.features.store import Store
from pipeline_lib.slides.patches import PatchReader
from pipeline_lib.slides.slide import open_slide
from pipeline_lib.study.config import read_config
from pipeline_lib.study.errors import StudyError
from pipeline_lib.study.files import file_name
from pipeline_lib.study.manifest import Manifest
from pipeline_lib.study.planning import make_plan
from pipeline_lib.study.samples import Sample


def export_results(configfile: Path, layout: Any, folder: Path) -> None:
    plan = make_plan(read_config(configfile), targets=["features"])
    if plan.batches["features"] or not plan.manifest.exists():
        raise StudyError('The features are not complete. Run "snakemake features" first.')
    if any(folder.glob("*")):
        raise StudyError(f"{folder}: it is not empty. Choose another folder.")
    samples = Manifest(plan).usable
    for sample in tqdm(samples, unit="slide", delay=2):
        store, name = Store(plan.store(sample.slide_id)), file_name(sample.slide_id)
        if layout == "patches":
            _export_patches(sample, store, folder / name, plan.config.tiles.size)
        else:
            export_h5(store, folder / f"{name}.h5", layout, name=sample.slide_id)
    print(f"Wrote {len(samples)} slides to {folder}.")


def _export_patches(sample: Sample, store: Store, folder: Path, size: int) -> None:
    if "path" not in sample.files:
        raise StudyError(f'{sample.place}: patches are cut from the slide, which has no "path". Add it.')
    patches = store.placed_patches()
    folder.mkdir(parents=True)
    with open_slide(sample.files["path"]) as slide:
        for batch in PatchReader(slide, patches, size).batches():
            for (x, y), pixels in zip(patches.coords[batch.indices], batch.pixels):
                Image.fromarray(pixels).save(folder / f"x{x}_y{y}.png", compress_level=1)
