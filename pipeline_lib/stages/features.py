"""The jobs of the `features` stage that fill stores."""

import threading
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from tqdm import tqdm

from pipeline_lib.geometry.patches import Patches
from pipeline_lib.stages.context import PROGRESS
from pipeline_lib.stages.slide_jobs import Work, process_slides
from pipeline_lib.study.arrays import Arrays
from pipeline_lib.study.errors import SlideError
from pipeline_lib.study.files import read_json, write_json
from pipeline_lib.study.plan import Plan
from pipeline_lib.study.planning import features_outcome, tiles_outcome
from pipeline_lib.study.samples import Sample
from pipeline_lib.study.settings.slides import FeatureSettings


def download_weights(plan: Plan, map_name: str | None = None) -> None:
    """For the backbone, or for a map's cell classifier."""
    from pipeline_lib.features.weights import fetch_weights

    settings: Any = plan.config.concepts.get(map_name or "")
    wanted = FeatureSettings(backbone=settings.encoder) if map_name else plan.config.features
    write_json(plan.weights(map_name), asdict(fetch_weights(wanted)))


def embed_slides(plan: Plan, batch: int, threads: int) -> None:
    tiled = []
    for sample in _still_to_do(plan, batch):
        record = tiles_outcome(plan, sample.slide_id)
        if record["status"] == "ok":
            tiled.append(sample)
        else:
            _fail(plan, sample, SlideError(record["status"], record["reason"]))
    process_slides(partial(_start_embedding, plan, tiled, threads), tiled, partial(_fail, plan))
    write_json(plan.receipt(f"features-{batch}"), plan.batches["features"][batch])


def import_slides(plan: Plan, batch: int) -> None:
    process_slides(partial(_start_importing, plan), _still_to_do(plan, batch), partial(_fail, plan))
    write_json(plan.receipt(f"features-{batch}"), plan.batches["features"][batch])


def _still_to_do(plan: Plan, batch: int) -> list[Sample]:
    """An earlier attempt at this job, or another study, may have done some."""
    outcomes = [(sample, features_outcome(plan, sample.slide_id)) for sample in plan.batch("features", batch)]
    return [
        sample for sample, found in outcomes if not found or ("features" in plan.forced and found["run"] != plan.run)
    ]


def _signature(plan: Plan, sample: Sample) -> dict[str, Any]:
    return {"slide_id": sample.slide_id, "key": plan.slide_keys["features"][sample.slide_id], "run": plan.run}


def _fail(plan: Plan, sample: Sample, error: SlideError) -> None:
    write_json(
        plan.failure(sample.slide_id), _signature(plan, sample) | {"status": error.status, "reason": error.reason}
    )


def _patches(plan: Plan, slide: str) -> Patches:
    return Patches(Arrays(plan.tiles_file(slide, ".npz"))["kept"], tiles_outcome(plan, slide)["patch_size_level0"])


def _start_embedding(plan: Plan, samples: list[Sample], threads: int) -> Work:
    # Imported in the child, so that the process that watches it stays small and starts at once.
    from pipeline_lib.features.device import device_for_job
    from pipeline_lib.features.embed import embed_slide
    from pipeline_lib.features.encoder import Encoder
    from pipeline_lib.features.weights import Weights
    from pipeline_lib.slides.slide import open_slide

    config, weights = plan.config, Weights(**read_json(plan.weights()))
    encoder = Encoder(
        config.features, size=config.tiles.size, device=device_for_job(config.device).type, weights=weights
    )
    tqdm.set_lock(threading.RLock())  # its own is a semaphore, which a killed process would leak
    bar = tqdm(
        desc="Embedding",
        total=sum(len(_patches(plan, sample.slide_id)) for sample in samples),
        unit="patch",
        **PROGRESS,
    )

    def embed(sample: Sample) -> None:
        with open_slide(sample.files["path"], mpp=sample.mpp) as slide:
            patches, path = _patches(plan, sample.slide_id), plan.store(sample.slide_id)
            embed_slide(
                slide, patches, encoder, path, threads=threads, attributes=_signature(plan, sample), progress=bar.update
            )
        plan.failure(sample.slide_id).unlink(missing_ok=True)
        if sample.slide_id == samples[-1].slide_id:
            bar.close()

    return embed


def _start_importing(plan: Plan) -> Work:
    from pipeline_lib.features.importing import import_features

    def take_in(sample: Sample) -> None:
        import_features(
            Path(sample.files["features"]),
            plan.store(sample.slide_id),
            coords=Path(sample.files["coords"]) if "coords" in sample.files else None,
            slide_mpp=sample.mpp or tiles_outcome(plan, sample.slide_id).get("mpp"),
            patch_size_level0=plan.config.features.patch_size_level0,
            attributes=_signature(plan, sample),
        )
        plan.failure(sample.slide_id).unlink(missing_ok=True)

    return take_in
