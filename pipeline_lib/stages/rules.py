"""The end of `explain`: each slide's rule, and the cohort's ranking."""

import logging
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from pipeline_lib.concepts.maps import ConceptMap, read_maps
from pipeline_lib.explain.alignment import Aligner
from pipeline_lib.explain.audit import NO_EVIDENCE
from pipeline_lib.explain.cohort_tables import cohort_rankings, concept_summary, fold_rules, model_agreement
from pipeline_lib.explain.model_tables import dropping_tables, prototype_rows
from pipeline_lib.explain.queries import QuerySpace, fits_map, query_space
from pipeline_lib.explain.stored import StoredHeatmaps, StoredScores, write_vectors
from pipeline_lib.explain.tables import concept_effects, pair_effects, sub_bag_rows
from pipeline_lib.stages.headlines import counterfactual_rows, headlines
from pipeline_lib.stages.held_out import FoldModels
from pipeline_lib.steps.analysis import EndpointExplaining, Explaining, ExplainStep
from pipeline_lib.steps.inputs import in_folder
from pipeline_lib.steps.manifest import Manifest
from pipeline_lib.steps.training import Split
from pipeline_lib.storage.files import read_json
from pipeline_lib.study.errors import listing, refuse, suggestion
from pipeline_lib.study.settings.analysis import ExplainSettings
from pipeline_lib.study.settings.endpoints import qualified
from pipeline_lib.tables.values import among
from pipeline_lib.tables.writing import (
    Rows,
    Tables,
    join_endpoints,
    load_tables,
    of_endpoint,
    publish_tables,
    save_tables,
)

COHORT_RULE_COLUMNS = [
    *("model", "map", "label", "rule", "mean_score", "low", "high"),
    *("plain_mean", "first_share", "slides", "cohort"),
]
PAIR_COLUMNS = ["model", "map", "rule"]
PER_SUB_BAG = {"sub_bags": sub_bag_rows, "concept_effects": concept_effects, "interactions": pair_effects}
"""These tables are long, and only users read them."""


def find_rules(
    *,
    settings: Explaining,
    manifest: Manifest,
    trained: Path,
    folds: list[Path],
    checkpoints: list[Path],
    concepts: list[Path],
    scores: list[Path],
    heatmaps: list[Path],
    verdicts: list[Path],
    tables: Path,
    vectors: Path,
    results: Path,
) -> None:
    if settings.left_out:
        logging.warning("explain is left out: %s. The models are trained and scored as usual.", settings.left_out)
        empty = pd.DataFrame(columns=["endpoint", *PAIR_COLUMNS])
        publish_tables(results, "explain", dict.fromkeys(("headlines", "rules", "cohort_rules"), empty))
    if not settings.endpoints:
        write_vectors(vectors, {}, {})
        save_tables(tables, {})
        return
    maps, evaluated = read_maps(concepts), load_tables(trained)
    explain, names = settings.parts[0].explain, {name: concepts.names for name, concepts in maps.items()}
    if not settings.parts[0].packaged:
        refuse(_unknown_concepts(explain, names))
    spaces = {name: query_space(explain, concepts) for name, concepts in names.items()}
    by_endpoint, symbolic, vector_tables = {}, dict[tuple[str, str, str], np.ndarray](), dict[str, pd.DataFrame]()
    for endpoint, part in settings.endpoints.items():
        (split,) = part.trained.splits(folds)
        explained = _Endpoint(part, manifest, split, maps, of_endpoint(evaluated, endpoint))
        for model, paths in part.trained.checkpoints(checkpoints).items():
            explained.add_model(model, paths, StoredHeatmaps(in_folder(heatmaps, endpoint, model)))
            for name in part.maps:
                (audit,) = in_folder(verdicts, endpoint, model, name)
                stored = StoredScores(in_folder(scores, endpoint, model, name))
                explained.add_pair(model, name, stored, spaces[name], read_json(audit))
        by_endpoint[endpoint] = explained.tables()
        symbolic |= {(endpoint, *pair): values for pair, values in explained.symbolic.items()}
        vector_tables |= _vector_tables(part, explained.symbolic, spaces)
    made = join_endpoints(by_endpoint)
    published = {name: table for name, table in made.items() if name != "formulas"}
    if "prototypes" in made:
        published["prototypes"] = made["prototypes"].drop(columns=["part", "neighbours"])
    publish_tables(results, "explain", published | vector_tables)
    save_tables(tables, {name: table for name, table in made.items() if name not in PER_SUB_BAG})
    write_vectors(vectors, symbolic, spaces)


class _Endpoint:
    def __init__(
        self,
        settings: EndpointExplaining,
        manifest: Manifest,
        split: Split,
        maps: dict[str, ConceptMap],
        evaluated: Tables,
    ) -> None:
        self.settings, self.manifest, self.split, self.maps = settings, manifest, split, maps
        self.better_than_guessing = (
            {} if settings.packaged else evaluated["better_than_guessing"].set_index(["model", "target"])["shown"]
        )
        self.rows: dict[str, Rows] = defaultdict(list)
        self.symbolic: dict[tuple[str, str], np.ndarray] = {}
        self.heatmaps: dict[str, StoredHeatmaps] = {}

    def add_model(self, model: str, checkpoints: list[Path], heatmaps: StoredHeatmaps) -> None:
        split, self.heatmaps[model] = self.split, heatmaps
        removals = counterfactual_rows(list(self.settings.by_id), self.manifest, split.classes, heatmaps, self.maps)
        self.rows["counterfactuals"] += [{"model": model} | row for row in removals]
        for fold, record in zip(split.folds, FoldModels(split, checkpoints).records):
            self.rows["prototypes"] += [
                {"model": model, "fold": fold} | row for row in prototype_rows(record, list(split.slides), self.maps)
            ]

    def add_pair(
        self, model: str, name: str, scores: StoredScores, queries: QuerySpace, audit: dict[str, Rows]
    ) -> None:
        settings, split = self.settings, self.split
        rows, self.symbolic[model, name] = _explain_slides(settings, split, scores, queries)
        better = {target: bool(self.better_than_guessing.get((model, target))) for target in settings.targets}
        rows |= (
            headlines(
                settings,
                self.manifest,
                split,
                {"model": model, "map": name},
                self.maps[name],
                scores,
                self.heatmaps[model],
                better,
            )
            | audit
        )
        if not better[str(settings.positive)]:  # a model that has learnt nothing has learnt no shortcut
            rows["shortcuts"] = [row | {"verdict": NO_EVIDENCE} for row in rows["shortcuts"]]
        for table, table_rows in rows.items():
            self.rows[table] += [{"model": model, "map": name} | row for row in table_rows]

    def tables(self) -> dict[str, pd.DataFrame]:
        made = {table: pd.DataFrame(rows) for table, rows in self.rows.items()}
        made.setdefault("rules", pd.DataFrame(columns=PAIR_COLUMNS))  # every map of a package may be left out
        made["model_agreement"] = model_agreement(made["rules"], self.symbolic)
        made |= dropping_tables(self.heatmaps)
        if self.rows["concept_effects"] and self.split.slides:
            labels = {slide: member.label for slide, member in self.split.slides.items()}
            made["concept_summary"] = concept_summary(made["concept_effects"], labels)
        made = {name: table for name, table in made.items() if len(table)}
        declared = {name: pd.DataFrame(columns=PAIR_COLUMNS) for name in ("headlines", "rules")}
        return declared | made | {"cohort_rules": pd.DataFrame(self.rows["cohort_rules"], columns=COHORT_RULE_COLUMNS)}


def _unknown_concepts(explain: ExplainSettings, maps: dict[str, list[str]]) -> Iterator[str]:
    known = [concept for concepts in maps.values() for concept in concepts]
    for text in explain.queries:
        if not any(fits_map(text, concepts) for concepts in maps.values()):
            yield f'config, explain.queries: no map has all the concepts of "{text}". They are {listing(known, 20)}.'
    for name in (name for name in explain.benign if not among([name], known)):
        yield f'config, explain.benign: no map has the concept "{name}". {suggestion(name, known)}'


def _explain_slides(
    settings: ExplainStep, split: Split, stored: StoredScores, queries: QuerySpace
) -> tuple[dict[str, Rows], np.ndarray]:
    """The rows of one model on one map, and each slide's symbolic vector."""
    explain, target = settings.explain, split.classes.index(str(settings.positive))
    aligner = Aligner(queries, explain, target=target)
    rows: dict[str, Rows] = defaultdict(list)
    vectors = np.empty((len(settings.cases), len(queries)))
    for row, case in enumerate(settings.cases):
        scores = stored[case.slide_id]
        alignment = aligner.align(scores)
        vectors[row] = alignment.vector
        rows["rules"].append(
            {
                "slide_id": case.slide_id,
                "rule": alignment.rule,
                "score": alignment.score,
                "patient_id": case.patient_id,
                "label": case.label,
                "fold": split.folds[split.slides[case.follows].fold] if case.follows else None,
                "cohort": case.cohort,
                "movement": alignment.movement,
                "margin": alignment.margin,
                "stability": alignment.stability,
                "p_shuffle": alignment.p_shuffle,
                "at_chance": alignment.at_chance,
                "reason": alignment.reason,
                "tied": "; ".join(alignment.tied),
                "absent": "; ".join(name for name in queries.concepts if not scores or name not in scores.present),
            }
        )
        if scores:
            for table, make_rows in PER_SUB_BAG.items():
                rows[table] += [{"slide_id": case.slide_id} | made for made in make_rows(scores, target, explain.score)]
    rules = pd.DataFrame(rows["rules"])
    weights = rules["movement"].to_numpy() if explain.weighting == "movement" else np.ones(len(rules))
    rows["cohort_rules"] = cohort_rankings(rules, vectors, weights, queries, seed=settings.seed)
    rows["fold_rules"] = fold_rules(rules, vectors, weights, queries)
    return rows, vectors


def _vector_tables(
    settings: ExplainStep, symbolic: dict[tuple[str, str], np.ndarray], spaces: dict[str, QuerySpace]
) -> Tables:
    slides = pd.Index([case.slide_id for case in settings.cases], name="slide_id")
    tables = {}
    for (model, name), vectors in symbolic.items():
        table = pd.DataFrame(vectors.round(6), slides, spaces[name].names)
        tables[f"symbolic_vectors.{qualified(settings.endpoint, model)}.{name}"] = table.reset_index(
            allow_duplicates=True
        )
    return tables
