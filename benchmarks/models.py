"""Speed of training and explaining, beside TransMIL built on the nystrom-attention package."""

import argparse
import resource
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from nystrom_attention import NystromAttention
from sklearn.metrics import roc_auc_score
from torch import Tensor, nn

from common import best_seconds, data
from pipeline_lib.cohort.permutation import cox_z, permutation_test
from pipeline_lib.explain.queries import subsets
from pipeline_lib.features.store import Store, writing_store
from pipeline_lib.models.base import MILModel, Shapes
from pipeline_lib.models.catalogue import build_model
from pipeline_lib.study.settings.training import ProtoMILSettings, TransMILSettings
from pipeline_lib.training.bags import Bag, Stored
from pipeline_lib.training.fit import fit
from pipeline_lib.training.folds import assign_folds, roles
from pipeline_lib.training.inference import tokens_of

WIDTH = 1280


class PaperTransMIL(nn.Module):
    def __init__(self, width: int = WIDTH) -> None:
        super().__init__()
        self.project = nn.Sequential(nn.Linear(width, 256), nn.ReLU(), nn.Dropout(0.2))
        self.token, self.head = (
            nn.Parameter(torch.randn(1, 1, 256)),
            nn.Sequential(nn.LayerNorm(256), nn.Linear(256, 2)),
        )
        attentions = (
            NystromAttention(256, dim_head=32, heads=8, num_landmarks=128, residual=False, dropout=0.1)
            for _ in range(2)
        )
        self.blocks = nn.ModuleList(nn.Sequential(nn.LayerNorm(256), attention) for attention in attentions)

    def forward(self, bags: Tensor) -> Tensor:
        tokens = torch.cat([self.token.expand(len(bags), -1, -1), self.project(bags)], 1)
        for block in self.blocks:
            tokens = tokens + block(tokens)
        return self.head(tokens[:, 0])


def _paper_step(model: nn.Module, optimizer: torch.optim.Optimizer, bags: Tensor, labels: Tensor) -> None:
    optimizer.zero_grad()
    nn.functional.cross_entropy(model(bags), labels).backward()
    optimizer.step()


def _stored(folder: Path, name: str, rows: np.ndarray) -> Stored:
    with writing_store(folder / name) as store:
        store.append("features", rows.astype(np.float16))
    return Stored(Store(folder / name))


def step() -> None:
    """Seconds per bag of 2,048 × 1,280. Ours is the whole training loop, streaming from stores, less validation."""
    random, paper = np.random.default_rng(0), PaperTransMIL()
    optimizer, bags = torch.optim.SGD(paper.parameters(), 2e-4, momentum=0.9), torch.randn(5, 2048, WIDTH)
    theirs = best_seconds(lambda: _paper_step(paper, optimizer, bags, torch.arange(5) % 2), 5) / 5
    with tempfile.TemporaryDirectory() as name:
        stored = [
            Bag("", _stored(Path(name), str(at), random.standard_normal((2048, WIDTH), np.float32)), at % 2)
            for at in range(60)
        ]
        for name, options in {"default": {}, "exact attention": {"training_keys": None}}.items():
            record = fit(
                TransMILSettings(epochs=3, sample_bags=False, **options),
                stored,
                [Bag("", bag.instances[:8], bag.label) for bag in stored[:2]],
            ).record
            ours = record["seconds"] / 3 / len(stored)
            print(
                f"{name}: paper {theirs:.3f} s, ours {ours:.3f} s, {theirs / ours:.2f}×; waiting for data"
                f" {record['loading_seconds'] / record['seconds']:.1%}"
            )


def convergence() -> None:
    """On one split of hnsc: the time until each recipe reaches the lower of their two best validation AUROCs."""
    sheet = pd.read_csv(data("hnsc/samples.tsv"), sep="\t")
    bags = [
        Bag("", torch.load(data("hnsc") / file).numpy(), int(label == "HPV+"))
        for file, label in zip(sheet["features"], sheet["label"])
    ]
    training, validation, _ = (
        [bags[at] for at in rows] for rows in roles(assign_folds(sheet["label"], sheet["patient_id"], 5, seed=1), 0)
    )
    record = fit(TransMILSettings(), training, validation).record
    ours = [
        (record["seconds"] * (at + 1) / len(record["history"]), epoch["validation_auroc"])
        for at, epoch in enumerate(record["history"])
    ]
    torch.manual_seed(0)
    paper, theirs, started = PaperTransMIL(192), [], time.perf_counter()
    optimizer = torch.optim.SGD(paper.parameters(), 2e-3, momentum=0.9)
    for _ in range(20):
        for batch in torch.randperm(len(training)).split(5):
            padded = nn.utils.rnn.pad_sequence(
                [torch.from_numpy(training[at].instances) for at in batch], batch_first=True
            )
            _paper_step(paper.train(), optimizer, padded, torch.tensor([training[at].label for at in batch]))
        with torch.no_grad():
            odds = [paper.eval()(torch.from_numpy(bag.instances)[None]).diff().item() for bag in validation]
        theirs.append((time.perf_counter() - started, roc_auc_score([bag.label for bag in validation], odds)))
    level = min(max(score for _, score in curve) for curve in (ours, theirs))
    first, second = (next(seconds for seconds, score in curve if score >= level) for curve in (ours, theirs))
    print(f"AUROC {level:.3f}: ours after {first:.1f} s, the paper's after {second:.1f} s, {second / first:.0f}×")


@torch.no_grad()
def sub_bags() -> None:
    """All sub-bags of 8,871 patches, against a loop that runs the whole model on each."""
    bag, paper = torch.randn(8871, WIDTH), PaperTransMIL().eval()
    for settings, count in ((TransMILSettings(), 3), (TransMILSettings(), 5), (ProtoMILSettings(), 5)):
        model, concepts, members = (
            build_model(settings, Shapes((WIDTH,), 2)).eval(),
            torch.randint(count, (len(bag),)),
            torch.tensor(subsets(count)),
        )
        looped = paper if settings.kind == "transmil" else model
        theirs = best_seconds(lambda: [looped(bag[row[concepts]][None]) for row in members])
        ours = best_seconds(lambda: model.sub_bag_logits(tokens_of(model, bag.numpy()), concepts, members))
        tokens = tokens_of(model, bag.numpy())
        error = (
            (
                model.sub_bag_logits(tokens, concepts, members)
                - MILModel.sub_bag_logits(model, tokens, concepts, members)
            )
            .abs()
            .max()
        )
        print(
            f"{settings.kind}, {count} concepts: loop {theirs:.2f} s, ours {ours:.3f} s, {theirs / ours:.1f}×; off our"
            f" own loop by {error:.0e}"
        )


def large_bag(patches: int = 100_000) -> None:
    """The heatmap and all sub-bags of 100,000 × 1,280. The largest sub-bag is the prediction."""
    with tempfile.TemporaryDirectory() as name, torch.no_grad():
        with writing_store(Path(name) / "bag") as store:
            for _ in range(patches // 1000):
                store.append("features", torch.randn(1000, WIDTH).half().numpy())
        instances, started = Stored(Store(Path(name) / "bag")), time.perf_counter()
        for settings in (ProtoMILSettings(), TransMILSettings()):
            model = build_model(settings, Shapes((WIDTH,), 2)).eval().requires_grad_(False)
            tokens = tokens_of(model, instances)
            model.relevance(tokens, 1)
            model.sub_bag_logits(tokens, torch.randint(5, (len(tokens),)), torch.tensor(subsets(5)))
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
            print(f"{settings.kind}: {time.perf_counter() - started:.0f} s, peak {peak:.1f} GB", flush=True)


def permutations() -> None:
    """5,000 draws for 432 patients, and the test's false alarms when survival is shuffled within each label."""
    from lifelines import CoxPHFitter

    random = np.random.default_rng(0)
    label = np.arange(432) < 43
    times, event, group = (
        random.exponential(np.where(label, 60, 30)).round(),
        random.random(432) < 0.5,
        random.random(432) < np.where(label, 0.7, 0.1),
    )
    seconds = best_seconds(lambda: permutation_test(times, event, group, label))
    groups = random.random((20, 432)) < 0.15
    theirs = [
        CoxPHFitter().fit(pd.DataFrame({"t": times, "e": event, "g": each}), "t", "e").summary["z"].item()
        for each in groups
    ]
    print(f"{seconds:.2f} s; z off lifelines by {np.abs(cox_z(times, event, groups) - theirs).max():.0e}")
    orders = (np.r_[random.permutation(43), 43 + random.permutation(389)] for _ in range(1000))
    alarms = [
        permutation_test(times[order], event[order], group, label, draws=399, seed=at).p <= 0.05
        for at, order in enumerate(orders)
    ]
    print(f"p ≤ 0.05 in {np.mean(alarms):.1%} of {len(alarms)} shuffles")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (step, convergence, sub_bags, large_bag, permutations)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parts[parser.parse_args().part]()
