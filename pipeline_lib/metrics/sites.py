"""Does the hospital give the label away?"""

import numpy as np
import pandas as pd

from pipeline_lib.metrics.scores import auroc

CONFOUNDS_FROM = 0.7


def site_auroc(patients: pd.DataFrame) -> float | None:
    """How well `site` alone predicts `label`: each `fold` by its sites' class shares in the other folds."""
    if patients["site"].nunique() < 2:
        return None
    patients = patients.fillna({"site": ""})
    labels, _ = pd.factorize(patients["label"])
    one_hot, scores = np.eye(labels.max() + 1)[labels], []
    for fold in patients["fold"].unique():
        test = (patients["fold"] == fold).to_numpy()
        if len(np.unique(labels[test])) < 2:
            continue
        counts = pd.DataFrame(one_hot[~test]).groupby(patients["site"].to_numpy()[~test]).sum()
        counts = counts.reindex(patients["site"][test], fill_value=0).to_numpy() + one_hot[~test].mean(axis=0)
        scores.append(auroc(labels[test], counts / counts.sum(axis=1, keepdims=True)))
    return float(np.mean(scores)) if scores else None


def site_warning(site_auroc: float | None, *, grouped_by_site: bool, what: str = "the label") -> str | None:
    if site_auroc is None or site_auroc < CONFOUNDS_FROM:
        return None
    remedy = "" if grouped_by_site else " Folds by site (train.group_by: site) would show how much is left."
    return f"The site alone predicts {what} with AUROC {site_auroc:.2f}, so models may learn the site.{remedy}"
