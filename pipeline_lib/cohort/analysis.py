"""From symbolic vectors and a table of patients to the cohort's tables."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.cluster import hierarchy

from pipeline_lib.cohort.associations import association, compare_covariate, cross_table
from pipeline_lib.cohort.clustering import (
    FEWEST_MEMBERS,
    CannotCluster,
    Clustering,
    cluster_patients,
    place_patients,
    positive_like,
)
from pipeline_lib.cohort.permutation import permutation_test
from pipeline_lib.cohort.survival import compare_survival
from pipeline_lib.metrics.cox import HELD_OUT_FACTOR, adjusted_cox, kaplan_meier
from pipeline_lib.metrics.resampling import holm
from pipeline_lib.steps.package import Findings
from pipeline_lib.study.settings.analysis import CohortSettings

SURVIVAL_COLUMNS = [
    *("grouping", "patients", "events", "hazard_ratio", "z", "p_logrank", "p_permutation", "p_permutation_adjusted"),
    *("low", "high", "p_cox", "p_cox_one_sided", "p_proportional_hazards", "in_group", "cohort", "reason"),
    *("p_held_out", "p_held_out_adjusted"),
]
CLUSTER_COLUMNS = ["model", "map", "patient_id", "cluster", "positive_like", "label", "cohort", "pc1", "pc2"]
DENDROGRAM_LEAVES = 60
COMPOSITION = "tissue composition"
"""Stands in place of a model, for the groups that no model has a part in."""


@dataclass(frozen=True)
class Symbolic:
    """One model's vectors over one map: a row per patient who has a rule, and a column per query."""

    model: str
    map: str
    vectors: pd.DataFrame
    without_negation: list[str]
    absent: pd.Series
    """For each patient, the concepts that none of their slides holds."""
    risks: pd.DataFrame | None = None
    """By patient, the held-out `risk` and `call` of a model of survival. Its calls then stand for labels."""


@dataclass
class Grouping:
    """How one model's patients were clustered on one map, or the reason why they were not."""

    model: str
    map: str
    without_rule: int
    reason: str = ""
    k: int | None = None
    silhouettes: dict[int, float] | None = None
    variance: Any = None
    """The shares that the first two principal components hold."""
    dendrogram: dict[str, Any] | None = None
    clusters: dict[str, Any] | None = None
    """What a package needs to place new patients."""


@dataclass
class CohortAnalysis:
    """Both tables are by patient. `patients` has `label`, `stratum`, `fold`, `site`, `cohort`, `time`, `event`."""

    patients: pd.DataFrame
    covariates: pd.DataFrame
    positive: str
    settings: CohortSettings
    seed: int = 0
    packaged: Findings | None = None
    rows: dict[str, list[dict[str, Any]]] = field(default_factory=lambda: defaultdict(list))
    groupings: list[Grouping] = field(default_factory=list)
    _by_composition: dict[str, pd.Series] = field(default_factory=dict)

    def tables(self) -> dict[str, pd.DataFrame]:
        tables = {name: pd.DataFrame(rows) for name, rows in self.rows.items() if rows}
        tables["clusters"] = pd.DataFrame(self.rows["clusters"], columns=CLUSTER_COLUMNS)
        if "survival" in tables:
            survival = tables["survival"] = tables["survival"].reindex(columns=SURVIVAL_COLUMNS)
            families = [survival["cohort"].fillna(""), survival["grouping"].str.startswith(f"{COMPOSITION}/")]
            for test in ("p_permutation", "p_held_out"):
                survival[f"{test}_adjusted"] = (
                    survival[test].groupby(families).transform(lambda p: holm(p.to_numpy(float)))
                )
        return tables

    def add_label(self) -> None:
        labelled = self.patients[self.patients["label"].notna()]
        for cohort, patients in self._followed_up(labelled.assign(group=labelled["label"] == self.positive)):
            self._survival({"grouping": "label", "cohort": cohort}, patients)

    def add_composition(self, name: str, shares: pd.DataFrame) -> None:
        """Add it before the models' groups on this map, which are then compared with it."""
        absent = (shares == 0).apply(lambda lacks: "; ".join(shares.columns[lacks]) or "none", axis=1)
        self.add_symbolic(Symbolic(COMPOSITION, name, shares, [], absent))

    def add_without_groups(self, model: str, name: str, reason: str) -> None:
        self.groupings.append(Grouping(model, name, without_rule=0, reason=reason))
        for cohort, _ in self._followed_up(self.patients):
            self.rows["survival"].append({"grouping": f"{model}/{name}", "cohort": cohort, "reason": reason})

    def add_symbolic(self, symbolic: Symbolic) -> None:
        patients, names = (self.patients.loc[symbolic.vectors.index], {"model": symbolic.model, "map": symbolic.map})
        grouping = Grouping(symbolic.model, symbolic.map, without_rule=len(self.patients) - len(patients))
        if symbolic.risks is not None:
            risks = symbolic.risks.reindex(patients.index)
            patients = patients.assign(label=risks["call"], risk=risks["risk"])
        if self.settings.only is not None:
            patients = patients[patients["label"] == self.settings.only]
        vectors, internal = symbolic.vectors.loc[patients.index], patients["cohort"].isna().to_numpy()
        patients = patients.assign(absent_concepts=symbolic.absent.reindex(patients.index))
        try:
            if self.packaged:
                patients = self._place(names, grouping, patients, vectors)
            else:
                patients = self._cluster(symbolic, grouping, patients, vectors)
                self._describe(names, patients[internal], vectors[internal])
        except CannotCluster as error:
            self.add_without_groups(symbolic.model, symbolic.map, str(error))
            return
        listed = patients.assign(**names, patient_id=patients.index, positive_like=patients["group"])
        self.rows["clusters"] += listed[CLUSTER_COLUMNS].to_dict("records")
        self.groupings.append(grouping)
        for cohort, followed in self._followed_up(patients):
            test = self._symbolic_survival if symbolic.risks is None else self._held_out_survival
            test({"grouping": "/".join(names.values()), "cohort": cohort}, followed)

    def _cluster(
        self, symbolic: Symbolic, grouping: Grouping, patients: pd.DataFrame, vectors: pd.DataFrame
    ) -> pd.DataFrame:
        internal = patients["cohort"].isna().to_numpy()
        clustering = cluster_patients(vectors.to_numpy(), internal, self.settings, seed=self.seed)
        clusters, (pc1, pc2) = clustering.clusters, clustering.plane.T
        patients = patients.assign(cluster=clusters, group=self._like(clusters, patients), pc1=pc1, pc2=pc2)
        grouping.k, grouping.silhouettes, grouping.variance = clustering.k, clustering.silhouettes, clustering.variance
        grouping.dendrogram = _dendrogram(clustering)
        if np.count_nonzero(clusters[internal] == 1) >= FEWEST_MEMBERS:
            named = {"queries": list(vectors.columns), "positive_like": np.unique(clusters[patients["group"]]).tolist()}
            grouping.clusters = clustering.fitted.model_copy(update=named).model_dump(mode="json")
        if symbolic.model == COMPOSITION:
            self._by_composition[symbolic.map] = patients["cluster"]
        else:
            names = {"model": symbolic.model, "map": symbolic.map}
            self._stability(names, clustering, patients, vectors[symbolic.without_negation])
        return patients

    def _place(
        self, names: dict[str, str], grouping: Grouping, patients: pd.DataFrame, vectors: pd.DataFrame
    ) -> pd.DataFrame:
        assert self.packaged
        fitted = self.packaged.clusters.get("/".join(names.values()))
        if fitted is None or patients.empty:
            raise CannotCluster("no patient has a rule" if fitted else "the package holds none")
        clusters, plane = place_patients(vectors.reindex(columns=fitted.queries, fill_value=0).to_numpy(), fitted)
        grouping.variance = fitted.variance
        self.rows["cluster_rules"] += self.packaged.rows("cluster_rules", **names)
        group = np.isin(clusters, fitted.positive_like)
        return patients.assign(cluster=clusters, group=group, pc1=plane[:, 0], pc2=plane[:, 1])

    def _like(self, clusters: np.ndarray, patients: pd.DataFrame) -> np.ndarray:
        counted = (patients["cohort"].isna() & patients["label"].notna()).to_numpy()
        return positive_like(
            clusters, (patients["label"] == self.positive).to_numpy(), counted, self.settings.positive_share
        )

    def _stability(
        self, names: dict[str, str], clustering: Clustering, patients: pd.DataFrame, plain: pd.DataFrame
    ) -> None:
        from sklearn.metrics import adjusted_rand_score  # slow to import

        variants = {
            f"k = {k}": clustering.by_k[k] for k in (clustering.k - 1, clustering.k + 1) if k in clustering.by_k
        }
        settings, internal = (
            self.settings.model_copy(update={"k": clustering.k, "max_k": 2}),
            patients["cohort"].isna().to_numpy(),
        )
        with suppress(CannotCluster):
            variants["without negation"] = cluster_patients(
                plain.to_numpy(), internal, settings, seed=self.seed
            ).clusters
        if names["map"] in self._by_composition:
            variants["by composition alone"] = self._by_composition[names["map"]][patients.index].to_numpy()
        for variant, clusters in variants.items():
            same = np.mean((self._like(clusters, patients) == patients["group"])[internal])
            rand = adjusted_rand_score(clustering.clusters[internal], clusters[internal])
            self.rows["cluster_stability"].append(
                names | {"variant": variant, "same_group": same, "adjusted_rand": rand}
            )

    def _describe(self, names: dict[str, str], patients: pd.DataFrame, vectors: pd.DataFrame) -> None:
        for cluster, members in patients.groupby("cluster"):
            best = vectors.loc[members.index].mean().round(9).sort_values(ascending=False, kind="stable")
            size = {
                "cluster": cluster,
                "patients": len(members),
                "positives": int((members["label"] == self.positive).sum()),
            }
            rules = {"rule": best.index[0], "mean_score": best.iloc[0], "next_rules": "; ".join(best.index[1:3])}
            self.rows["cluster_rules"].append(names | size | {"positive_like": bool(members["group"].iloc[0])} | rules)
        compared = {name: self.covariates[name].loc[patients.index] for name in self.settings.compare}
        for name, column in (dict(patients[["label", "fold", "site", "absent_concepts"]].items()) | compared).items():
            if column.notna().any():
                table = cross_table(patients["cluster"], column)
                self.rows["cluster_associations"].append(names | {"column": name} | association(table))
                for (cluster, value), count in table.stack().items():
                    self.rows["cluster_crosstabs"].append(
                        names | {"column": name, "value": str(value), "cluster": cluster, "patients": count}
                    )
        for name, column in compared.items():
            for among, members in (("all", patients), *patients.groupby("label")):
                comparison = compare_covariate(members["group"], column.loc[members.index])
                self.rows["covariates"].append(names | {"column": name, "among": among} | comparison)

    @staticmethod
    def _followed_up(patients: pd.DataFrame) -> Iterator[tuple[str | None, pd.DataFrame]]:
        followed = patients.dropna(subset=["time", "event"])
        for cohort, members in followed.groupby(followed["cohort"].fillna("")):
            yield cohort or None, members

    def _survival(self, names: dict[str, Any], patients: pd.DataFrame) -> dict[str, Any]:
        result = names | compare_survival(patients, direction=self.settings.direction)
        self.rows["survival"].append(result)
        self._curves(names | {"by": "group"}, patients)
        if self.settings.adjust and not result["reason"]:
            adjusted = adjusted_cox(patients, covariates=self.covariates.loc[patients.index, self.settings.adjust])
            self.rows["cox"].append(names | {"model": f"adjusted for {', '.join(self.settings.adjust)}"} | adjusted)
        return result

    def _curves(self, names: dict[str, Any], patients: pd.DataFrame) -> None:
        for group, members in patients.groupby("group"):
            self.rows["kaplan_meier"] += kaplan_meier(members).assign(**names, in_group=bool(group)).to_dict("records")

    def _held_out_survival(self, names: dict[str, Any], patients: pd.DataFrame) -> None:
        """No patient's own outcome has shaped their group: it comes from a model that held them out."""
        factor = 1 if names["cohort"] else HELD_OUT_FACTOR
        cox = partial(adjusted_cox, patients, within="fold", variance_factor=factor)
        result = cox()
        self.rows["survival"].append(
            names | result | {"in_group": int(patients["group"].sum()), "p_held_out": result.get("p_cox")}
        )
        self._curves(names | {"by": "group"}, patients)
        adjustments = {"the model’s risk": patients[["risk"]]}
        if self.settings.adjust:
            adjustments[", ".join(self.settings.adjust)] = self.covariates.loc[patients.index, self.settings.adjust]
        for title, columns in adjustments.items() if not result["reason"] else []:
            self.rows["cox"].append(names | {"model": f"adjusted for {title}"} | cox(covariates=columns))

    def _symbolic_survival(self, names: dict[str, Any], patients: pd.DataFrame) -> None:
        result, settings = self._survival(names, patients), self.settings
        labelled = patients[patients["label"].notna()]
        labelled = labelled.assign(group=labelled["label"] == self.positive)
        self._curves(names | {"by": "label"}, labelled)
        self.rows["cox"].append(
            names | {"model": "label, on the same patients"} | compare_survival(labelled, direction=settings.direction)
        )
        if result["reason"]:
            return
        self.rows["cox"].append(names | {"model": "stratified by label"} | adjusted_cox(patients, within="label"))
        columns = (patients["time"].to_numpy(float), patients["event"].to_numpy(bool), patients["group"].to_numpy(bool))
        test = permutation_test(
            *columns,
            patients.groupby(["stratum", "site"], dropna=False).ngroup().to_numpy(),
            draws=settings.permutations,
            direction=settings.direction,
            seed=self.seed,
        )
        result["p_permutation"] = test.p
        counts, edges = np.histogram(test.null[np.isfinite(test.null)].round(6), bins=40)
        self.rows["permutation_null"] += [
            names | {"z_from": low, "z_to": high, "draws": count} for low, high, count in zip(edges, edges[1:], counts)
        ]


def _dendrogram(clustering: Clustering) -> dict[str, Any]:
    """The lines of the top of Ward's tree, and the height at which it has k branches."""
    tree = hierarchy.dendrogram(clustering.linkage, DENDROGRAM_LEAVES, "lastp", no_plot=True)
    cut = float(clustering.linkage[-clustering.k : len(clustering.linkage) - clustering.k + 2, 2].mean())
    return {"x": tree["icoord"], "y": tree["dcoord"], "cut": cut}
