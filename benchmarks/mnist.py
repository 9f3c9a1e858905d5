"""The two papers' MNIST experiments, with the encoder trained end to end."""

import argparse
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from scipy.special import softmax

from common import data
from pipeline_lib.concepts.maps import SlideConcepts
from pipeline_lib.explain.alignment import Aligner
from pipeline_lib.explain.formulas import parse_formula
from pipeline_lib.explain.queries import QuerySpace
from pipeline_lib.explain.scoring import own_scorer, score_sub_bags
from pipeline_lib.metrics.intervals import score_predictions
from pipeline_lib.models.base import MILModel
from pipeline_lib.study.settings.analysis import ExplainSettings
from pipeline_lib.study.settings.training import ProtoMILSettings, TransMILSettings
from pipeline_lib.training.bags import Bag
from pipeline_lib.training.fit import fit
from pipeline_lib.training.inference import predict, tokens_of

CONCEPTS = ["4", "7", "R"]
PIXELS = {"instances": "pixels", "augment": False, "jitter": 2, "width": 64}  # a mirrored digit is no digit


@dataclass
class Digits:
    images: np.ndarray
    digits: np.ndarray

    @classmethod
    def parts(cls) -> list["Digits"]:
        """For training, validation and testing. No image is in two."""
        saved = np.load(data("mnist.npz"))
        images, digits = saved["x_train"][..., None], saved["y_train"]
        return [
            cls(images[:50_000], digits[:50_000]),
            cls(images[50_000:], digits[50_000:]),
            cls(saved["x_test"][..., None], saved["y_test"]),
        ]

    def draw(self, allowed: Sequence[int], size: int, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        rows = random.choice(np.flatnonzero(np.isin(self.digits, allowed)), size)
        return self.images[rows], self.digits[rows]


def nine_bags(source: Digits, count: int, random: np.random.Generator) -> tuple[list[Bag], list[np.ndarray]]:
    drawn = [source.draw(range(9 + at % 2), max(2, round(random.normal(100, 20))), random) for at in range(count)]
    return [Bag(str(at), images, int(9 in digits)) for at, (images, digits) in enumerate(drawn)], [
        digits for _, digits in drawn
    ]


def prototypes(seed: int, counts: Sequence[int]) -> None:
    """ProtoMIL's bags of about 100 digits, positive if there is a nine. A tenth validates; 1,000 further bags test."""
    for count in counts:
        random, sizes = np.random.default_rng([seed, count]), (count * 9 // 10, max(6, count // 10), 1000)
        (training, digits), (validation, more_digits), (test, _) = (
            nine_bags(part, size, random) for part, size in zip(Digits.parts(), sizes)
        )
        model = fit(ProtoMILSettings(**PIXELS, epochs=30), training, validation, refit=True, seed=seed).model
        table = pd.DataFrame(softmax(predict(model, test), axis=1), columns=["p_0", "p_1"])
        table = table.assign(patient_id=[bag.name for bag in test], fold="", label=[str(bag.label) for bag in test])
        scores = score_predictions(table, ["0", "1"], "1").set_index("metric").loc[["auroc", "accuracy"]].round(4)
        shown = [
            int((digits + more_digits)[bag][patch])
            for bag, patch, _ in model.sources[model.active & (model.classes == 1)].tolist()
        ]
        print(
            f"{count} bags: {scores.T.to_dict()}; {int(model.active.sum())} of 20 prototypes kept; the positive ones"
            f" show {shown}",
            flush=True,
        )


def rule_bags(
    source: Digits,
    rule: str,
    count: int,
    sizes: tuple[int, int],
    random: np.random.Generator,
    *,
    complete: bool = False,
) -> list[tuple[Bag, np.ndarray]]:
    bags: list[tuple[Bag, np.ndarray]] = []
    while len(bags) < count:
        allowed = np.flatnonzero(random.random(10) < 0.5)
        if len(allowed):
            images, digits = source.draw(allowed, random.integers(sizes[0], sizes[1] + 1), random)
            codes = np.select([digits == 4, digits == 7], [0, 1], 2)
            label = parse_formula(rule).truth({name: np.array(code in codes) for code, name in enumerate(CONCEPTS)})
            if not complete or len(set(codes)) == 3:
                bags.append((Bag("", images, int(label)), codes))
    return bags


def _train(rule: str, sizes: tuple[int, int], seed: int) -> MILModel:
    random, (training, validation, _) = np.random.default_rng(seed), Digits.parts()
    bags = [
        [bag for bag, _ in rule_bags(part, rule, count, sizes, random)]
        for part, count in ((training, 2000), (validation, 500))
    ]
    # These bags are labelled by their own content, so they are never cut.
    settings = TransMILSettings(**PIXELS, epochs=40, patience=40, averaging=0.99, sample_bags=False)
    return fit(settings, *bags, seed=seed).model


def _size_curve(model: MILModel, rule: str, random: np.random.Generator) -> dict[int, float]:
    curve, test = {}, Digits.parts()[2]
    for size in (1, 2, 3, 5, 10, 20, 30):
        bags = [bag for bag, _ in rule_bags(test, rule, 300, (size, size), random)]
        curve[size] = round(float(np.mean(predict(model, bags).argmax(1) == [bag.label for bag in bags])), 3)
    return curve


def rules(seed: int) -> None:
    """Symb-xMIL's three rules over 4, 7 and the rest. Rules are ranked by their plain mean over 1,000 test bags."""
    queries, random = QuerySpace(CONCEPTS), np.random.default_rng(seed + 1)
    for rule in ("4 AND 7", "4 OR 7", "NOT 4 OR 7"):
        model, unchecked = _train(rule, (1, 30), seed), ExplainSettings(shuffles=0, resamples=0)
        test = rule_bags(Digits.parts()[2], rule, 1000, (1, 30), random, complete=True)
        scores = [
            score_sub_bags(
                [own_scorer(model, tokens_of(model, bag.instances))], SlideConcepts(codes, CONCEPTS), unchecked
            )
            for bag, codes in test
        ]
        for name, options in {
            "probability": {"score": "probability"},
            "log-odds": {},
            "Harsanyi": {"score": "logit", "method": "harsanyi"},
        }.items():
            aligner = Aligner(queries, ExplainSettings(**options))
            means = (
                pd.DataFrame([aligner.align(each).vector for each in scores], columns=queries.names)
                .mean()
                .sort_values(ascending=False)
            )
            print(
                f"{rule}, {name}: rank {means.index.get_loc(rule) + 1} with {means[rule]:.3f}; top"
                f" {means.head(3).round(3).to_dict()}"
            )
        print(f"{rule}, accuracy by bag size: {_size_curve(model, rule, random)}", flush=True)
    print(f"{rule}, trained on bags of 30 only: {_size_curve(_train(rule, (30, 30), seed), rule, random)}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["prototypes", "rules"])
    parser.add_argument("--seed", type=int, default=3)
    parser.add_argument("--bags", type=int, nargs="+", default=[100, 50], help="for prototypes")
    options = parser.parse_args()
    torch.set_num_threads(1)
    if options.part == "rules":
        rules(options.seed)
    else:
        prototypes(options.seed, options.bags)
