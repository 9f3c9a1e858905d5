"""Verdicts on noise, where they must stay quiet, and on planted truths, where they must fire."""

import argparse
import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from common import data, table
from pipeline_lib.cohort.permutation import permutation_test
from pipeline_lib.demo.bags import PlantedBag, planted_bags, planted_survival, share_bags, tinted_bags, write_bags
from pipeline_lib.explain.stored import StoredHeatmaps
from pipeline_lib.metrics.intervals import auroc_estimate
from pipeline_lib.training.checkpoints import load_model

GIVEN = {"samples": "samples.tsv", "concepts": {"given": {"source": "table"}}}
UNCHECKED = {"shuffles": 0, "resamples": 0, "faithfulness_slides": 0}
"""These only add columns to each slide's own rule, and change no verdict."""
PRESENCE_RULES = (
    *("a", "NOT a", "a AND b", "a OR b", "a AND NOT b", "a AND b AND c", "a OR b OR c"),
    *("a AND (b OR c)", "a OR (b AND c)", "a AND b AND NOT c"),
)
KEPT: Path | None = None


@contextmanager
def explained(
    name: str, write: Callable[[Path], object], config: dict[str, Any] = GIVEN, **explain: Any
) -> Iterator[Path]:
    from steps import explain_imported  # here, as each worker that imports features loads this file again

    with tempfile.TemporaryDirectory() as scratch:
        folder = (KEPT or Path(scratch)) / name
        if not folder.exists():
            folder.mkdir(parents=True)
            write(folder)
        explain_imported(folder, config | {"explain": UNCHECKED | explain})
        yield folder


def writing(bags: list[PlantedBag]) -> Callable[[Path], object]:
    return lambda folder: write_bags(folder, bags)


def headlines(folder: Path) -> str:
    rows = table(folder, "headlines").fillna({"rule": "-"})
    return "; ".join(f"{row.model}: {row.rule} ({row.verdict}, {row.fidelity:.2f})" for row in rows.itertuples())


def verdicts(folder: Path) -> str:
    rows = table(folder, "shortcuts").itertuples()
    return "; ".join(
        f"{row.model}, {row.concept}: {row.verdict} (p {row.p_transfer:.1g}, gain {row.probability_gain:.2f})"
        for row in rows
    )


def _report_noise(folder: Path, seed: int) -> None:
    rules, audits = table(folder, "headlines"), table(folder, "shortcuts")
    covered = table(folder, "metrics").query("metric == 'auroc'").eval("low <= 0.5 <= high")
    print(
        f"seed {seed}: {rules['rule'].count()} of {len(rules)} headlines have a rule;"
        f" {(audits['verdict'] == 'confirmed').sum()} of {len(audits)} audits are confirmed;"
        f" {covered.sum()} of {len(covered)} AUROC intervals hold 0.5",
        flush=True,
    )


def noise(seeds: range) -> None:
    """80 bags with random labels. Every concept is listed as benign."""
    for seed in seeds:
        bags = planted_bags("a", list("abcd"), count=80, seed=seed)
        labels = np.random.default_rng(seed).permutation(80) % 2 == 0
        shuffled = [replace(bag, positive=bool(label)) for bag, label in zip(bags, labels)]
        with explained(f"noise{seed}", writing(shuffled), benign=list("abcd")) as folder:
            _report_noise(folder, seed)


def hnsc_noise(seeds: range) -> None:
    """The labels of `hnsc`, shuffled among its patients."""
    sheet = pd.read_csv(data("hnsc/samples.tsv"), sep="\t")
    sheet["features"] = [data("hnsc") / name for name in sheet["features"]]
    labels = sheet.groupby("patient_id")["label"].first()
    for seed in seeds:
        shuffled = pd.Series(np.random.default_rng(seed).permutation(labels), labels.index)
        relabelled = sheet.assign(label=sheet["patient_id"].map(shuffled))
        config, benign = {"samples": "samples.csv"}, [f"C{number}" for number in range(1, 6)]
        with explained(
            f"hnsc{seed}", lambda folder: relabelled.to_csv(folder / "samples.csv"), config, benign=benign
        ) as folder:
            _report_noise(folder, seed)


def tint(seeds: range) -> None:
    for seed in seeds:
        for strength in (0.6, 0):
            with explained(
                f"tint{strength}-{seed}", writing(tinted_bags(strength, seed=seed)), benign="Normal"
            ) as folder:
                print(f"seed {seed}, tint {strength}: {verdicts(folder)}", flush=True)


def shares(seeds: range) -> None:
    for seed in seeds:
        for share in (0.05, 0.2, 0.5):
            for second in (None, "NOT b"):
                bags = share_bags(share, second=second, seed=seed)
                with explained(f"share{share}-{second}-{seed}", writing(bags)) as folder:
                    print(f"a > {share:.0%}{f' AND {second}' if second else ''}: {headlines(folder)}", flush=True)


def presence(seeds: range) -> None:
    for seed in seeds:
        for rule in PRESENCE_RULES:
            with explained(f"{rule}-{seed}", writing(planted_bags(rule, list("abcde"), seed=seed))) as folder:
                print(f"{rule}: {headlines(folder)}", flush=True)


def _with_outcomes(bags: list[PlantedBag], outcomes: dict[str, np.ndarray]) -> Callable[[Path], object]:
    def write(folder: Path) -> None:
        sheet = write_bags(folder, bags)
        pd.read_csv(sheet, sep="\t").assign(**outcomes).to_csv(sheet, sep="\t", index=False)

    return write


def hazards(seeds: range) -> None:
    """300 bags, in half of which the rule holds and the hazard is five times as high. A third are censored."""
    config = GIVEN | {"endpoints": {"os": {"time": "time", "event": "event"}}}
    for seed in seeds:
        cohorts = {
            rule: planted_bags(rule, list("abcd"), count=300, seed=seed) for rule in ("a", "a AND NOT b", "a OR b")
        }
        for rule, bags in (cohorts | {"a > 30%": share_bags(0.3, count=300, seed=seed)}).items():
            outcomes = planted_survival([bag.positive for bag in bags], hazard_ratio=5, seed=seed)
            with explained(f"hazard {rule}-{seed}", _with_outcomes(bags, outcomes), config) as folder:
                print(f"{rule}: {headlines(folder)}", flush=True)


def values(seeds: range) -> None:
    """The value is the percentage of a, with noise of half its spread."""
    config = GIVEN | {"endpoints": {"amount": {"value": "amount"}}}
    for seed in seeds:
        bags = share_bags(0.3, seed=seed)
        shares = np.array([100 * np.mean(bag.concepts == "a") for bag in bags])
        amounts = np.random.default_rng(seed).normal(shares, shares.std() / 2).round(4)
        with explained(f"value{seed}", _with_outcomes(bags, {"amount": amounts}), config) as folder:
            print(f"seed {seed}: {headlines(folder)}", flush=True)


def hidden(seeds: range) -> None:
    """The label follows tissue that the map scatters over its concepts."""
    for seed in seeds:
        random, bags = np.random.default_rng(seed), planted_bags("x", list("abcx"), seed=seed)
        for bag in bags:
            unmapped = bag.concepts == "x"
            bag.concepts[unmapped] = random.choice([*set(bag.concepts[~unmapped])] or ["a"], unmapped.sum())
        with explained(f"hidden{seed}", writing(bags)) as folder:
            print(f"seed {seed}: {headlines(folder)}", flush=True)


def counterfactuals(seeds: range) -> None:
    """Bags of about 300 patches, of which 3 to 20 are lesion in a positive one."""
    from pipeline_lib.training.inference import tokens_of

    for seed in seeds:
        random, bags = np.random.default_rng(seed), []
        for bag in planted_bags("a", list("abcd"), count=100, patches=(80, 120), presence=0.9, seed=seed):
            lesion = np.flatnonzero(bag.concepts == "a")
            kept = np.delete(np.arange(len(bag.concepts)), lesion[random.integers(3, 21) :])
            bags.append(PlantedBag(bag.features[kept], bag.concepts[kept], bag.positive))
        with explained(f"lesions{seed}", writing(bags)) as folder:
            for model, rows in table(folder, "counterfactuals").query("call == 'positive'").groupby("model"):
                heatmaps = StoredHeatmaps((folder / "results/heatmaps/label" / model).glob("shard*.npz"))
                checkpoints = sorted(folder.glob(f"results/models/{model}-*/*.safetensors"))
                inside, needed = [], []
                for slide in rows["slide_id"][rows["found"]]:
                    bag, network = bags[int(slide[-5:])], load_model(checkpoints[heatmaps[slide].fold])
                    inside += (bag.concepts[heatmaps.counterfactual(slide)] == "a").tolist()
                    tokens = tokens_of(network, bag.features)[random.permutation(len(bag.features))]
                    changing = (n for n in range(0, len(tokens), 4) if network.pool(tokens[None, n:]).argmax() == 0)
                    needed.append(next(changing, len(tokens)))
                print(
                    f"{model}: found for {len(needed)} of {len(rows)} positive calls; {np.mean(inside):.1%} of the"
                    f" removed patches are lesion; {len(inside) / sum(needed):.3f} as many as random removal needs",
                    flush=True,
                )


def coverage(seeds: range) -> None:
    """A cross-validated linear model, 1,000 cohorts for each row. The truth is the mean over those cohorts."""
    random = np.random.default_rng(seeds[0])
    for patients, positives, signal in (
        (60, 30, 0),
        (200, 100, 0),
        (400, 40, 0),
        (100, 50, 1),
        (400, 40, 2),
        (100, 50, 3),
    ):
        labels, folds, estimates = np.arange(patients) < positives, np.arange(patients) % 5, []
        for _ in range(1000):
            features, scores = random.normal(size=(patients, 20)), np.empty(patients)
            features[labels, 0] += signal
            for fold in range(5):
                rest = folds != fold
                scores[~rest] = features[~rest] @ (features[rest & labels].mean(0) - features[rest & ~labels].mean(0))
            columns = {"patient_id": range(patients), "fold": folds, "label": np.where(labels, "b", "a")}
            estimates.append(auroc_estimate(pd.DataFrame(columns | {"p_a": -scores, "p_b": scores}), ["a", "b"], [1]))
        value, low, high = np.transpose(estimates)
        truth = value.mean() if signal else 0.5
        print(
            f"{positives} of {patients}, AUROC {truth:.2f}: covered in {np.mean((low <= truth) & (truth <= high)):.1%}",
            flush=True,
        )


def survival(seeds: range) -> None:
    """Sites differ in survival and in how many patients fall in the group, which itself means nothing."""
    random, rejected = np.random.default_rng(seeds[0]), {"label": 0, "label and site": 0}
    for cohort in range(2000):
        site, label = random.integers(6, size=200), random.integers(2, size=200)
        time = random.exponential(np.exp(random.normal(0, 0.6, 6)[site] + 0.5 * label))
        group = random.random(200) < random.uniform(0.1, 0.6, 6)[site] + 0.3 * label
        for name, strata in zip(rejected, (label, 2 * site + label)):
            rejected[name] += (
                permutation_test(time, random.random(200) < 0.7, group, strata, draws=199, seed=cohort).p <= 0.05
            )
    print({f"within {name}": f"{count / 2000:.1%}" for name, count in rejected.items()})


if __name__ == "__main__":
    trials = (noise, hnsc_noise, tint, shares, presence, hazards, values, hidden, counterfactuals, coverage, survival)
    parts = {trial.__name__: trial for trial in trials}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--seed", type=int, default=100, help="the first")
    parser.add_argument("--cohorts", type=int, default=1)
    parser.add_argument("--keep", type=Path, help="keep the studies here, and reuse their models")
    options = parser.parse_args()
    KEPT = options.keep and options.keep.absolute()
    os.environ["OMP_NUM_THREADS"] = "1"
    parts[options.part](range(options.seed, options.seed + options.cohorts))
