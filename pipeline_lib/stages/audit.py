"""The step of `explain` that audits shortcuts."""

from pathlib import Path

import numpy as np

from pipeline_lib.concepts.maps import ConceptMap
from pipeline_lib.explain import audit
from pipeline_lib.explain.scores import scalar
from pipeline_lib.explain.stored import StoredHeatmaps, StoredScores
from pipeline_lib.stages.bags import BagSource
from pipeline_lib.stages.held_out import FoldModels
from pipeline_lib.steps.analysis import ExplainStep
from pipeline_lib.steps.manifest import Manifest
from pipeline_lib.steps.training import Split
from pipeline_lib.storage.files import seed_of, write_json
from pipeline_lib.tables.values import among


def audit_shortcuts(
    *,
    settings: ExplainStep,
    manifest: Manifest,
    folds: Split,
    checkpoints: list[Path],
    concepts: list[Path],
    scores: list[Path],
    heatmaps: list[Path],
    device: str,
    verdicts: Path,
) -> None:
    concept_map = ConceptMap(concepts)
    benign = among(concept_map.names, settings.explain.benign)
    if not benign:
        write_json(verdicts, {"shortcuts": [], "transfers": []})
        return
    import torch  # slow to import, and most maps have nothing to audit

    from pipeline_lib.features.device import device_for_job
    from pipeline_lib.training.inference import tokens_of

    models = FoldModels(folds, checkpoints, device_for_job(device))
    target = folds.classes.index(str(settings.positive))
    subjects = _subjects(settings, folds, concept_map, StoredScores(scores), StoredHeatmaps(heatmaps))

    def graft(recipient: audit.Subject, donor: audit.Subject, concept: str, count: int) -> audit.Graft:
        (model,) = models.for_slide(settings.by_id[recipient.slide_id])
        models.require_unseen(recipient.fold, settings.by_id[donor.slide_id])
        rows = np.flatnonzero(concept_map[donor.slide_id].codes == concept_map.names.index(concept))
        rows = np.sort(np.random.default_rng(seed_of(settings.seed, donor.slide_id)).choice(rows, count, replace=False))
        source = BagSource(manifest, model.settings, settings.patch_size)
        moved = tokens_of(model, source.instances(donor.slide_id)[rows])
        own = tokens_of(model, source.instances(recipient.slide_id))
        logits = model.pool(torch.cat([own, moved])[None])[0].cpu().numpy()
        return audit.Graft(float(scalar(logits, target, "log_odds")), bool(logits.argmax() == target))

    write_json(verdicts, audit.audit(subjects, benign, graft, most=settings.explain.transfers, seed=settings.seed))


def _subjects(
    settings: ExplainStep, split: Split, concepts: ConceptMap, scores: StoredScores, heatmaps: StoredHeatmaps
) -> list[audit.Subject]:
    target, subjects = split.classes.index(str(settings.positive)), []
    for slide, member in split.slides.items():
        sub_bags = scores[slide]
        alone = zip(sub_bags.present, sub_bags.alone()) if sub_bags else ()
        subjects.append(
            audit.Subject(
                slide_id=slide,
                patient_id=member.patient_id,
                fold=member.fold,
                positive=member.label == settings.positive,
                called_positive=heatmaps.call(slide) == target,
                patches=concepts.counts(slide),
                sufficient=frozenset(concept for concept, logits in alone if logits.argmax() == target),
            )
        )
    return subjects
