"""Synthetic cohorts with a known answer."""

import argparse
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from sklearn.metrics import roc_auc_score

from common import table, workflow
from pipeline_lib.demo.bags import planted_bags, write_bags
from pipeline_lib.study.settings.training import TrainSettings
from pipeline_lib.training.bags import Bag
from pipeline_lib.training.fit import fit
from pipeline_lib.training.inference import predict

RULES = {"a AND b": 3, "NOT a OR b": 4, "a AND NOT b": 5, "a AND (b OR c)": 5}
UNCHECKED = {"explain": {"shuffles": 0, "resamples": 0, "faithfulness_slides": 0}}  # these change no rule
CONFIG = {"samples": "samples.tsv", "concepts": {"given": {"source": "table"}}}


def rules(seed: int) -> None:
    """Through the workflow, at default settings. Each concept is missing from about 40 % of 200 slides."""
    for rule, count in RULES.items():
        with tempfile.TemporaryDirectory() as name:
            write_bags(Path(name), planted_bags(rule, list("abcde"[:count]), count=200, seed=seed))
            workflow(Path(name), CONFIG | UNCHECKED, "explain")
            best = table(Path(name), "cohort_rules").query("label == 'all'").groupby("model").first()
            print(
                f"{rule} among {count} concepts:",
                {model: (row["rule"], round(row["mean_score"], 2)) for model, row in best.iterrows()},
                flush=True,
            )


def shortcut(seed: int) -> None:
    """The demo's slides. On half of the positive ones, the stroma is faintly tinted and the lesion too small to see."""
    import pandas as pd
    from shapely.geometry import box, mapping

    from pipeline_lib.demo.histology import paint_section
    from pipeline_lib.demo.svs import write_svs
    from pipeline_lib.geometry import qupath
    from pipeline_lib.storage.files import write_json

    for tint in (12, 0):
        with tempfile.TemporaryDirectory() as name:
            folder, rows = Path(name), []
            for number in range(60):
                positive, tinted = number % 2 == 0, number % 4 == 0
                visible = positive and not (tint and tinted)
                section = paint_section(
                    ["Connective"] + ["Neoplastic"] * visible, 0.5, np.random.default_rng([seed, number])
                )
                pixels = section.pixels.copy()
                if tinted:
                    pixels[..., 2] -= (tint * (pixels[..., 0] > 200) * (pixels[..., 1] < 225)).astype(np.uint8)
                write_svs(folder / f"{number}.svs", pixels, mpp=0.5)
                lesion = section.regions["Neoplastic"] if visible else box(1200, 900, 1260, 960)
                outlines = [qupath.feature(mapping(lesion), "annotation", classification="Tumor")] * positive
                write_json(folder / f"{number}.geojson", qupath.collection(outlines))
                rows.append(
                    {
                        "path": f"{number}.svs",
                        "annotations": f"{number}.geojson",
                        "label": ["negative", "positive"][positive],
                    }
                )
            pd.DataFrame(rows).to_csv(folder / "samples.tsv", sep="\t", index=False)
            maps = {"lesion": {"source": "annotations", "target": ["Tumor"]}}
            workflow(
                folder,
                CONFIG | {"features": {"backbone": "resnet18"}, "concepts": maps, "explain": {"benign": ["Normal"]}},
                "explain",
            )
            print(
                f"tint of {tint} grey levels in blue\n{table(folder, 'shortcuts').to_string(index=False)}", flush=True
            )


def rare_lesions(seed: int) -> None:
    """Bags of 5,000 patches × 64 features from 8 tissues. In a positive bag, 50 patches come from a ninth."""
    random = np.random.default_rng(seed)
    centres = random.normal(size=(9, 64))

    def bag(positive: bool) -> Bag:
        kinds = random.choice(8, 5000, p=random.dirichlet(np.ones(8)))
        kinds[: 50 * positive] = 8
        return Bag(
            "",
            (centres[kinds] + random.normal(size=(5000, 64)) + random.normal(0, 0.2, 64)).astype(np.float32),
            int(positive),
        )

    training, validation, test = ([bag(at % 2 == 0) for at in range(count)] for count in (60, 20, 60))
    for name, settings in TrainSettings().models.items():
        fitted = fit(settings, training, validation, refit=True, seed=seed)
        odds = np.diff(predict(fitted.model, test))[:, 0]
        normal = predict(
            fitted.model, [replace(each, instances=each.instances[50:]) for each in test if each.label]
        ).argmax(1)
        auroc = roc_auc_score([each.label for each in test], odds)
        print(
            f"{name}: AUROC {auroc:.3f}; without its lesion, {np.mean(normal == 0):.0%} of positive bags turn negative;"
            f" {fitted.record['seconds']:.0f} s",
            flush=True,
        )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (rules, shortcut, rare_lesions)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--seed", type=int, default=2)
    options = parser.parse_args()
    parts[options.part](options.seed)
