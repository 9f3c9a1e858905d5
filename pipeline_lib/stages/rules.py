"""The end of the `explain` stage: each slide's rule, and the cohort's ranking."""

from collections import defaultdict
from itertools import combinations

import numpy as np
import pandas as pd

from pipeline_lib.concepts.maps import ConceptMap, among
from pipeline_lib.explain.alignment import Aligner
from pipeline_lib.explain.formulas import parse_formula
from pipeline_lib.explain.queries import QuerySpace
from pipeline_lib.explain.ranking import best_first, mean_scores, rank_rules
from pipeline_lib.explain.stored import StoredScores
from pipeline_lib.explain.tables import Rows, concept_effects, pair_effects, sub_bag_rows
from pipeline_lib.stages.context import Context
from pipeline_lib.stages.model_tables import dropping_tables, prototype_table
from pipeline_lib.study.arrays import write_arrays
from pipeline_lib.study.errors import listing, refuse, suggestion
from pipeline_lib.study.files import read_json
from pipeline_lib.study.plan import Plan
from pipeline_lib.study.published import publish

COHORT_RULE_COLUMNS = [
    "model",
    "map",
    "label",
    "rule",
    "mean_score",
    "low",
    "high",
    "plain_mean",
    "first_share",
    "slides",
    "cohort",
]
PER_SUB_BAG = {"sub_bags": sub_bag_rows, "concept_effects": concept_effects, "interactions": pair_effects}


def publish_rules(plan: Plan) -> None:
    if not plan.models:
        write_arrays(plan.vectors, {}, {})
        publish(plan, "explain", {})
        return
    context, maps = (
        Context(plan),
        {name: ConceptMap(plan.shard_files("concepts", name)) for name in plan.config.concepts},
    )
    spaces = _query_spaces(plan, maps)
    parts: dict[str, Rows] = defaultdict(list)
    vectors, exported = {}, {}
    for model, name in plan.pairs:
        rows, vectors[f"{model}/{name}"] = _explain_slides(context, model, name, spaces[name])
        rows |= _rank(plan, pd.DataFrame(rows["rules"]), vectors[f"{model}/{name}"], spaces[name])
        for table, found in (rows | read_json(plan.audit(model, name))).items():
            parts[table] += [{"model": model, "map": name} | row for row in found]
        symbolic = pd.DataFrame(
            vectors[f"{model}/{name}"].round(6),
            pd.Index([sample.slide_id for sample in context.usable], name="slide_id"),
            spaces[name].names,
        )
        exported[f"symbolic_vectors.{model}.{name}"] = symbolic.reset_index(allow_duplicates=True)
    tables = {table: pd.DataFrame(found) for table, found in parts.items() if found}
    exported |= {table: tables.pop(table) for table in PER_SUB_BAG if table in tables}
    tables["cohort_rules"] = tables.get("cohort_rules", pd.DataFrame()).reindex(columns=COHORT_RULE_COLUMNS)
    tables |= {
        "model_agreement": _model_agreement(plan, tables["rules"], vectors),
        **dropping_tables(plan),
        "prototypes": prototype_table(plan, maps),
    }
    queries = {
        name: {
            "names": space.names,
            "order": space.simplest_first(space.concepts),
            "negated": [bool(each.negations) for each in space.formulas],
        }
        for name, space in spaces.items()
    }
    write_arrays(plan.vectors, vectors, queries)
    effects = exported.get(
        "concept_effects", pd.DataFrame(columns=["model", "map", "slide_id", "concept", "shapley", "suffices"])
    )
    by_label = effects.assign(
        label=[plan.by_id[slide].label if plan.by_id[slide].cross_validated else None for slide in effects["slide_id"]]
    )
    summary = by_label.groupby(["model", "map", "concept", "label"]).agg(
        slides=("shapley", "size"), mean_shapley=("shapley", "mean"), suffices_share=("suffices", "mean")
    )
    tables["concept_summary"] = summary.reset_index()
    publish(
        plan,
        "explain",
        {table: found for table, found in tables.items() if len(found) or table == "cohort_rules"},
        for_users_only=exported,
    )


def _query_spaces(plan: Plan, maps: dict[str, ConceptMap]) -> dict[str, QuerySpace]:
    settings, known = (plan.config.explain, [concept for concepts in maps.values() for concept in concepts.names])
    atoms = {text: parse_formula(text).atoms for text in settings.queries}
    own = {
        name: [text for text, used in atoms.items() if among(used, concepts.names) == used]
        for name, concepts in maps.items()
    }
    refuse(
        [
            *(
                f'config, explain.queries: no map has all the concepts of "{text}". They are {listing(known, 20)}.'
                for text in atoms
                if not any(text in texts for texts in own.values())
            ),
            *(
                f'config, explain.benign: no map has the concept "{name}". {suggestion(name, known)}'
                for name in settings.benign
                if not among([name], known)
            ),
        ]
    )
    return {
        name: QuerySpace(maps[name].names, negation=settings.negation, max_atoms=settings.max_atoms, extra=own[name])
        for name in maps
    }


def _explain_slides(context: Context, model: str, name: str, queries: QuerySpace) -> tuple[dict[str, Rows], np.ndarray]:
    plan, settings, judges = context.plan, context.plan.config.explain, context.judges
    aligner, stored = (
        Aligner(queries, settings, target=plan.target),
        StoredScores(plan.shard_files("sub_bags", model, name)),
    )
    rows: dict[str, Rows] = defaultdict(list)
    vectors = np.empty((len(context.usable), len(queries)))
    for at, sample in enumerate(context.usable):
        slide, scores = sample.slide_id, stored[sample.slide_id]
        found = aligner.align(scores)
        vectors[at] = found.vector
        rows["rules"].append(
            {
                "slide_id": slide,
                "rule": found.rule,
                "score": found.score,
                "patient_id": sample.patient_id,
                "label": sample.label,
            }
            | {"fold": plan.folds[judges[slide][0]] if sample.cross_validated else None, "cohort": sample.cohort}
            | {
                column: getattr(found, column)
                for column in ("movement", "margin", "stability", "p_shuffle", "at_chance", "reason")
            }
            | {
                "tied": "; ".join(found.tied),
                "absent": "; ".join(each for each in queries.concepts if not scores or each not in scores.present),
            }
        )
        for table, make in PER_SUB_BAG.items():
            rows[table] += (
                [{"slide_id": slide} | row for row in make(scores, plan.target, settings.score)] if scores else []
            )
    return rows, vectors


def _rank(plan: Plan, rules: pd.DataFrame, vectors: np.ndarray, queries: QuerySpace) -> dict[str, Rows]:
    ruled = rules[rules["rule"].notna()]
    weights = rules["movement"].to_numpy() if plan.config.explain.weighting == "movement" else np.ones(len(rules))
    rankings, folds = [], []
    for cohort, slides in ruled.groupby(ruled["cohort"].fillna("")):
        for label, part in (("all", slides), *slides.groupby("label")):
            ranking = rank_rules(
                vectors[part.index],
                weights[part.index],
                part["patient_id"].to_numpy(str),
                queries,
                seed=plan.config.seed,
            )
            rankings += ranking.assign(label=label, cohort=cohort or None).to_dict("records")
    for fold, part in ruled.groupby("fold"):
        scores, rest = (
            mean_scores(vectors[rows], weights[rows])
            for rows in (part.index, ruled.index[ruled["fold"].notna() & (ruled["fold"] != fold)])
        )
        best = best_first(scores, queries)[0]
        folds.append(
            {
                "fold": fold,
                "rule": queries.names[best],
                "mean_score": scores[best],
                "slides": len(part),
                "correlation_with_other_folds": _correlation(scores, rest),
            }
        )
    return {"cohort_rules": rankings, "fold_rules": folds}


def _correlation(one: np.ndarray, other: np.ndarray) -> float:
    return float(np.corrcoef(one, other)[0, 1]) if len(one) and np.ptp(one) and np.ptp(other) else np.nan


def _model_agreement(plan: Plan, rules: pd.DataFrame, vectors: dict[str, np.ndarray]) -> pd.DataFrame:
    rows, found = [], {pair: part["rule"].to_numpy() for pair, part in rules.groupby(["model", "map"])}
    for name in plan.config.concepts:
        for one, other in combinations(plan.models, 2):
            both = pd.notna(found[one, name]) & pd.notna(found[other, name])
            if both.any():
                correlation = _correlation(
                    *(np.nan_to_num(vectors[f"{model}/{name}"][both]).ravel() for model in (one, other))
                )
                same = np.mean(found[one, name][both] == found[other, name][both])
                rows.append(
                    {
                        "map": name,
                        "model": one,
                        "other": other,
                        "slides": both.sum(),
                        "same_rule": same,
                        "correlation": correlation,
                    }
                )
    return pd.DataFrame(rows)
