"""Hand a study's features, or its patches, to other tools."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from PIL import Image
from tqdm import tqdm

from pipeline_lib.cli.study import open_study
from pipeline_lib.features.exporting import Layout, export_h5, export_tensor
from pipeline_lib.features.store import Store
from pipeline_lib.planning.drafts import is_current
from pipeline_lib.slides.patches import PatchReader
from pipeline_lib.slides.slide import open_slide
from pipeline_lib.steps.manifest import Manifest
from pipeline_lib.storage.files import file_name
from pipeline_lib.study.errors import StudyError


def export_results(
    configfile: Sequence[Path], config: Sequence[str], layout: Layout | Literal["patches"], folder: Path
) -> None:
    study = open_study(configfile, config, targets=["features"])
    manifest = Manifest.find(study.manifest)
    if manifest is None or study.stale or not is_current(study.slides.gathering, study.manifest.parent):
        raise StudyError('The features are not complete. Run "snakemake features" first.')
    if any(folder.glob("*")):
        raise StudyError(f"{folder}: it is not empty. Choose another folder.")
    for slide in tqdm(manifest.usable, unit="slide", delay=2):
        store, name = manifest.store(slide), file_name(slide)
        if layout == "patches":
            _export_patches(manifest.slide_file(slide), store, folder / name, study.config.tiles.size)
        else:
            export_h5(store, folder / f"{name}.h5", layout, name=slide)
        if layout == "clam":
            export_tensor(store, folder / "pt_files" / f"{name}.pt")
    print(f"Wrote {len(manifest.usable)} slides to {folder}.")


def _export_patches(path: Path, store: Store, folder: Path, size: int) -> None:
    patches = store.placed_patches()
    folder.mkdir(parents=True)
    with open_slide(path) as slide:
        for batch in PatchReader(slide, patches, size).batches():
            for (x, y), pixels in zip(patches.coords[batch.indices], batch.pixels):
                Image.fromarray(pixels).save(folder / f"x{x}_y{y}.png", compress_level=1)
