"""The jobs of the `explain` stage that run models. A slide is explained by the model that held it out."""

from typing import Any

import numpy as np
import torch

from pipeline_lib.concepts.maps import ConceptMap
from pipeline_lib.explain import audit
from pipeline_lib.explain.faithfulness import faithfulness
from pipeline_lib.explain.prototypes import prototype_matrix
from pipeline_lib.explain.queries import check_concept_count
from pipeline_lib.explain.scoring import ensemble_logits, own_scorer, score_sub_bags
from pipeline_lib.explain.stored import StoredScores, write_scores
from pipeline_lib.features.device import choose_device
from pipeline_lib.models.protomil import ProtoMIL
from pipeline_lib.stages.bags import FoldModels, instances_of
from pipeline_lib.stages.context import Context, with_progress
from pipeline_lib.study.arrays import Arrays, write_arrays
from pipeline_lib.study.files import seed_of, write_json
from pipeline_lib.study.plan import Plan
from pipeline_lib.training.inference import tokens_of


def score_slides(plan: Plan, model: str, name: str, shard: int) -> None:
    context, models = Context(plan), FoldModels(plan, model, choose_device(plan.config.device))
    concepts, judges, scores = ConceptMap(plan.shard_files("concepts", name)), context.judges, {}
    check_concept_count(concepts.names)
    for sample in with_progress(context.shard(shard), f"Sub-bags of {model} on {name}"):
        slide, instances = sample.slide_id, instances_of(context, model, sample)
        ensemble = [own_scorer(member, tokens_of(member, instances)) for member in models.of(judges[slide])]
        scores[slide] = score_sub_bags(
            ensemble, concepts[slide], plan.config.explain, seed=seed_of(plan.config.seed, slide)
        )
    write_scores(plan.shard_files("sub_bags", model, name)[shard], scores)


@torch.no_grad()
def draw_heatmaps(plan: Plan, model: str, shard: int) -> None:
    context, models = Context(plan), FoldModels(plan, model, choose_device(plan.config.device))
    judges, arrays, facts = context.judges, dict[str, np.ndarray](), {}
    samples = context.shard(shard)
    to_test = len(range(shard, plan.config.explain.faithfulness_slides, len(plan.shards)))
    for sample in with_progress(
        sorted(samples, key=lambda each: seed_of(plan.config.seed, each.slide_id)), f"Heatmaps of {model}"
    ):
        slide, instances = sample.slide_id, instances_of(context, model, sample)
        members = [(member, tokens_of(member, instances)) for member in models.of(judges[slide])]
        logits = ensemble_logits([member.pool(tokens[None])[0] for member, tokens in members])
        relevance = torch.stack([member.relevance(tokens, plan.target) for member, tokens in members]).mean(0)
        own = {"relevance": relevance.cpu().numpy()}
        first, tokens = members[0]
        if isinstance(first, ProtoMIL):
            own |= prototype_matrix(first, instances, tokens)
        # As in xMIL, dropping is scored on correctly classified slides.
        if to_test and sample.cross_validated and sample.label == plan.positive and logits.argmax() == plan.target:
            own |= {
                f"dropping {order}": curve
                for order, curve in faithfulness(first, tokens, plan.target, seed=seed_of(slide)).items()
            }
            to_test -= 1
        arrays |= {f"{slide}/{part}": values for part, values in own.items()}
        facts[slide] = {"logits": logits.tolist(), "fold": judges[slide][0], "parts": list(own)}
    write_arrays(plan.shard_files("heatmaps", model)[shard], arrays, facts)


@torch.no_grad()
def audit_shortcuts(plan: Plan, model: str, name: str) -> None:
    context, models, settings = (
        Context(plan),
        FoldModels(plan, model, choose_device(plan.config.device)),
        plan.config.explain,
    )
    concepts = ConceptMap(plan.shard_files("concepts", name))
    subjects = _subjects(context, model, name, concepts)

    def grafted(recipient: audit.Subject, donor: audit.Subject, concept: str) -> tuple[float, bool]:
        (member,) = models.of([plan.folds.index(recipient.fold)])
        own, given = (
            tokens_of(member, instances_of(context, model, plan.by_id[each.slide_id])) for each in (recipient, donor)
        )
        moved = torch.from_numpy(concepts[donor.slide_id].codes == concepts.names.index(concept))
        logits = member.pool(torch.cat([own, given[moved]])[None])[0]
        return logits.softmax(0)[plan.target].item(), logits.argmax().item() == plan.target

    found: dict[str, list[dict[str, Any]]] = {"shortcuts": [], "transfers": []}
    for concept, why in audit.suspects(subjects, concepts.names, settings.benign).items():
        transfers = audit.transfer(subjects, concept, grafted, most=settings.transfers, seed=plan.config.seed)
        found["shortcuts"].append(audit.verdict(subjects, concept, transfers) | {"audited_because": why})
        found["transfers"] += transfers
    write_json(plan.audit(model, name), found)


def _subjects(context: Context, model: str, name: str, concepts: ConceptMap) -> list[audit.Subject]:
    plan, subjects = context.plan, []
    scores = StoredScores(plan.shard_files("sub_bags", model, name))
    calls = {
        slide: np.argmax(facts["logits"])
        for path in plan.shard_files("heatmaps", model)
        for slide, facts in Arrays(path).facts.items()
    }
    for sample, fold in zip(context.learners, context.folds()):
        slide, own = sample.slide_id, scores[sample.slide_id]
        sufficient = (
            frozenset(concept for concept, logits in zip(own.present, own.alone()) if logits.argmax() == plan.target)
            if own
            else frozenset()
        )
        verdicts = (sample.label == plan.positive, bool(calls[slide] == plan.target))
        subjects.append(
            audit.Subject(
                slide, sample.patient_id, plan.folds[fold], sample.site, *verdicts, concepts.counts(slide), sufficient
            )
        )
    return subjects
