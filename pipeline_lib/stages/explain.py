"""The steps of `explain` that run models."""

from pathlib import Path

import torch

from pipeline_lib.concepts.maps import ConceptMap
from pipeline_lib.explain import scoring
from pipeline_lib.explain.amounts import probe_amounts
from pipeline_lib.explain.counterfactuals import counterfactual
from pipeline_lib.explain.faithfulness import faithfulness
from pipeline_lib.explain.prototypes import prototype_matrix
from pipeline_lib.explain.queries import check_concept_count
from pipeline_lib.explain.stored import DROPPING, Heatmap, write_heatmaps, write_scores
from pipeline_lib.features.device import device_for_job
from pipeline_lib.models.base import MILModel
from pipeline_lib.models.protomil import ProtoMIL
from pipeline_lib.stages.bags import BagSource
from pipeline_lib.stages.held_out import FoldModels
from pipeline_lib.stages.progress import with_progress
from pipeline_lib.steps.analysis import ExplainStep, Scoring
from pipeline_lib.steps.manifest import Manifest
from pipeline_lib.steps.training import Split
from pipeline_lib.storage.files import seed_of
from pipeline_lib.study.errors import StudyError
from pipeline_lib.training.bags import Instances
from pipeline_lib.training.inference import tokens_of

MOST_PROBED_SLIDES = 600
"""More would narrow no interval that matters."""


def _instances(settings: ExplainStep, manifest: Manifest, model: MILModel, slide: str) -> Instances:
    return BagSource(manifest, model.settings, settings.patch_size).instances(slide)


def _shard(settings: ExplainStep, manifest: Manifest, shard: int) -> list[str]:
    return [slide for slide in manifest.shard(shard, settings.shards) if slide in settings.by_id]


def score_sub_bags(
    *,
    settings: Scoring,
    manifest: Manifest,
    folds: Split,
    checkpoints: list[Path],
    concepts: list[Path],
    shard: int,
    device: str,
    scores: Path,
) -> None:
    ((model, name),) = settings.pairs
    concept_map, models = ConceptMap(concepts), FoldModels(folds, checkpoints, device_for_job(device))
    try:
        check_concept_count(concept_map.names)
    except StudyError as error:
        raise StudyError(f"config, concepts.{name}: {error}") from None
    scored, probes = {}, {}
    probed = set(sorted(folds.slides, key=lambda slide: seed_of(settings.seed, slide))[:MOST_PROBED_SLIDES])
    for slide in with_progress(_shard(settings, manifest, shard), f"Sub-bags of {model} on {name}"):
        ensemble = models.for_slide(settings.by_id[slide])
        instances = _instances(settings, manifest, ensemble[0], slide)
        members = [(member, tokens_of(member, instances)) for member in ensemble]
        scorers = [scoring.own_scorer(member, tokens) for member, tokens in members]
        seed = seed_of(settings.seed, slide)
        scored[slide] = scoring.score_sub_bags(scorers, concept_map[slide], settings.explain, seed=seed)
        if slide in probed:
            probes[slide] = probe_amounts(
                members, concept_map[slide], patches=settings.explain.check_patches // 2, seed=seed
            )
    write_scores(scores, scored, probes)


@torch.no_grad()
def draw_heatmaps(
    *,
    settings: Scoring,
    manifest: Manifest,
    folds: Split,
    checkpoints: list[Path],
    shard: int,
    device: str,
    heatmaps: Path,
) -> None:
    models, target = FoldModels(folds, checkpoints, device_for_job(device)), folds.classes.index(str(settings.positive))
    left_to_test = len(range(shard, settings.explain.faithfulness_slides, settings.shards))
    shuffled = sorted(_shard(settings, manifest, shard), key=lambda slide: seed_of(settings.seed, slide))
    drawn = {}
    for slide in with_progress(shuffled, "Heatmaps"):
        case = settings.by_id[slide]
        ensemble = models.for_slide(case)
        instances = _instances(settings, manifest, ensemble[0], slide)
        members = [(member, tokens_of(member, instances)) for member in ensemble]
        logits = scoring.ensemble_logits([member.pool(tokens[None])[0] for member, tokens in members])
        call, relevance = int(logits.argmax()), scoring.ensemble_relevance(members, target)
        if call == target or len(logits) == 2:
            for_call = relevance if call == target else -relevance
        else:
            for_call = scoring.ensemble_relevance(members, call)
        arrays = {"relevance": relevance, "counterfactual": counterfactual(members, for_call, call)}
        first, tokens = members[0]
        if isinstance(first.network, ProtoMIL):
            arrays |= prototype_matrix(first.network, instances, first.network_tokens(tokens))
            arrays["rest"] = first.pool(tokens[None])[0].cpu().numpy() - arrays["split"].sum(axis=0)
        # As in xMIL, dropping is scored on correctly classified slides.
        if left_to_test and case.cross_validated and folds.slides[slide].label == settings.positive and call == target:
            curves = faithfulness(first, tokens, target, seed=seed_of(slide))
            arrays |= {f"{DROPPING}{order}": curve for order, curve in curves.items()}
            left_to_test -= 1
        drawn[slide] = Heatmap(logits.tolist(), models.folds_for(case)[0], arrays)
    write_heatmaps(heatmaps, drawn)
