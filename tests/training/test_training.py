import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from sklearn.metrics import roc_auc_score

import making
from pipeline_lib.demo.bags import planted_bags
from pipeline_lib.explain.faithfulness import faithfulness
from pipeline_lib.study.settings.training import ProtoMILSettings, TrainSettings
from pipeline_lib.training import trainer
from pipeline_lib.training.augment import jittered
from pipeline_lib.training.bags import Bag, Joined, Stored, held_in_memory, image_bags
from pipeline_lib.training.checkpoints import load_model, save_checkpoint
from pipeline_lib.training.fit import fit
from pipeline_lib.training.folds import assign_folds, roles
from pipeline_lib.training.inference import predict, tokens_of
from pipeline_lib.training.prototypes import pruning_threshold

BAGS = [
    Bag(str(at), bag.features, int(bag.positive)) for at, bag in enumerate(planted_bags("a", list("abc"), count=100))
]
TRAINING, VALIDATION, TEST = BAGS[:50], BAGS[50:70], BAGS[70:]


def settings(kind, **options):
    return TrainSettings(models={kind: {"width": 32, "epochs": 12} | options}).models[kind]


@pytest.mark.parametrize("kind", ["transmil", "protomil", "abmil", "meanpool", "maxpool"])
def test_every_model_learns_survives_a_checkpoint_and_has_a_faithful_heatmap(tmp_path, kind):
    fitted = fit(settings(kind, learning_rate=2e-3), TRAINING, VALIDATION)
    logits = predict(fitted.model, TEST)
    assert roc_auc_score([bag.label for bag in TEST], np.diff(logits)[:, 0]) > 0.95
    save_checkpoint(tmp_path / "m.safetensors", fitted.model, fitted.record)
    assert np.array_equal(predict(load_model(tmp_path / "m.safetensors"), TEST), logits)
    curves = [faithfulness(fitted.model, tokens_of(fitted.model, bag.instances), 1) for bag in TEST if bag.label]
    assert np.mean([each["relevance"] for each in curves]) < np.mean([each["random"] for each in curves]) - 0.05


@pytest.mark.parametrize("kind", ["transmil", "protomil"])
def test_a_lesion_of_one_percent_is_found_among_varying_tissues(kind):
    random = np.random.default_rng(0)
    centres, bags = random.normal(size=(9, 64)), []
    for at in range(60):
        kinds = np.r_[[8] * 6 * (at % 2), random.choice(8, 600, p=random.dirichlet(np.ones(8)))].astype(int)
        bags.append(Bag("", (centres[kinds] + random.normal(size=(len(kinds), 64))).astype(np.float32), at % 2))
    model = fit(settings(kind, width=64, epochs=20), bags[:30], bags[30:40]).model
    assert roc_auc_score([0, 1] * 10, np.diff(predict(model, bags[40:]))[:, 0]) >= 0.98


def test_jitter_moves_patches_whole_and_no_further_than_asked():
    torch.manual_seed(0)
    pixels = torch.arange(81).view(1, 9, 9, 1).expand(500, -1, -1, 3)
    middles = jittered(pixels, 2)[:, 3:6, 3:6]
    assert (middles - middles[:, :1, :1] == pixels[:, :3, :3]).all()
    assert {divmod(value, 9) for value in middles[:, 1, 1, 0].tolist()} == {
        (y, x) for y in range(2, 7) for x in range(2, 7)
    }


def test_three_unequal_classes():
    random = np.random.default_rng(0)
    bags = [
        Bag("", (random.normal(size=(9, 6)) + 2 * np.eye(6)[label]).astype(np.float32), label)
        for label in [0] * 8 * 5 + [1, 2] * 5
    ]
    model = fit(settings("abmil", learning_rate=5e-3), bags, bags[30:]).model
    assert predict(model, bags[-3:] + bags[:1]).argmax(1).tolist() == [2, 1, 2, 0]


@pytest.mark.parametrize(("instances", "shape"), [("vectors", (6,)), ("grids", (3, 3, 6)), ("pixels", (28, 28, 3))])
def test_each_prototype_is_a_distinct_training_patch_of_its_class(instances, shape):
    random = np.random.default_rng(0)
    bags = [
        Bag("", random.integers(0, 256, (5, *shape)).astype(np.uint8 if instances == "pixels" else np.float16), at % 2)
        for at in range(10)
    ]
    model = fit(
        ProtoMILSettings(instances=instances, width=16, prototypes=3, epochs=2, joint_epochs=1),
        bags[:8],
        bags[8:],
        refit=True,
    ).model.network
    assert len({(bag, patch) for bag, patch, _ in model.sources.tolist()}) == 6
    for prototype, label, (bag, patch, place) in zip(model.prototypes, model.classes, model.sources.tolist()):
        assert bags[bag].label == label
        assert torch.allclose(
            model.parts(torch.tensor(bags[bag].instances[patch : patch + 1])).flatten(0, 2)[place], prototype, atol=1e-5
        )


def test_on_pixels_a_prototype_starts_on_the_rare_patch_that_makes_a_bag_positive():
    random = np.random.default_rng(0)
    bags = [Bag("", random.integers(0, 128, (12, 16, 16, 1), np.uint8), number % 2) for number in range(24)]
    for bag in bags[1::2]:
        bag.instances[5, 6:10] += 127
    options = {"width": 16, "prototypes": 2, "augment": False, "epochs": 2, "joint_epochs": 0, "prune": 0}
    model = fit(ProtoMILSettings(instances="pixels", **options), bags[:16], bags[16:20]).model.network
    assert model.sources[model.classes == 1][0, 1] == 5
    assert predict(model, bags[20:]).argmax(1).tolist() == [0, 1, 0, 1]


@given(st.lists(st.integers(0, 6), min_size=10, max_size=10).map(np.array))
def test_pruning_is_as_strict_as_its_limits_allow(agreeing):
    classes = np.arange(10) // 5
    required = pruning_threshold(agreeing, classes, most=0.4)
    for threshold, allowed in ((required, True), (required + 1, False)):
        kept = agreeing >= threshold
        assert (kept.sum() >= 6 and kept[:5].any() and kept[5:].any()) == allowed


@pytest.mark.parametrize("kind", ["transmil", "protomil"])
def test_a_preempted_run_ends_with_the_same_weights(tmp_path, monkeypatch, kind):
    chosen = settings(kind, epochs=3)
    expected = fit(chosen, TRAINING, VALIDATION, refit=True, seed=3).model.state_dict()
    epoch, calls = trainer.Trainer._epoch, []

    def preempted(*arguments):
        calls.append(1)
        if len(calls) % 3 == 0:
            raise KeyboardInterrupt
        return epoch(*arguments)

    monkeypatch.setattr(trainer, "SAVE_EVERY_SECONDS", 0)
    monkeypatch.setattr(trainer.Trainer, "_epoch", preempted)
    for _ in range(40):
        try:
            resumed = fit(chosen, TRAINING, VALIDATION, refit=True, seed=3, resume=tmp_path).model.state_dict()
            break
        except KeyboardInterrupt:
            continue
    assert all(torch.equal(resumed[name], value) for name, value in expected.items())


def test_a_refit_learns_what_only_the_validation_bags_show_and_keeps_the_unseen_scores():
    random = np.random.default_rng(0)

    def bags(signals, count):
        shifts = [3 * (at % 2) * np.eye(6)[signals[at // 2 % len(signals)]] for at in range(count)]
        return [
            Bag("", (random.normal(size=(9, 6)) + shift).astype(np.float32), at % 2) for at, shift in enumerate(shifts)
        ]

    training, validation, test = bags([0], 60), bags([0, 1], 40), bags([1], 60)
    first, second = (
        fit(settings("abmil", learning_rate=5e-3), training, validation, refit=flag) for flag in (False, True)
    )
    scores = [roc_auc_score([0, 1] * 30, np.diff(predict(each.model, test))[:, 0]) for each in (first, second)]
    assert scores[0] < 0.9 and scores[1] > 0.95
    assert second.record["refitted"] and second.record["validation"] == first.record["validation"]


def test_a_refit_that_fails_to_learn_is_dropped(monkeypatch):
    epoch, chosen = trainer.Trainer._epoch, settings("abmil", learning_rate=2e-3)
    monkeypatch.setattr(trainer.Trainer, "_epoch", lambda self, *rest: 0.0 if self.replay else epoch(self, *rest))
    kept, first = (fit(chosen, TRAINING, VALIDATION, refit=flag) for flag in (True, False))
    assert not kept.record["refitted"] and np.array_equal(predict(kept.model, TEST), predict(first.model, TEST))


def test_search_keeps_the_best_on_validation():
    fitted = fit(settings("meanpool", search={"learning_rate": [1e-8, 3e-3, 1e-7]}), TRAINING, VALIDATION)
    assert fitted.model.settings.learning_rate == 3e-3 and len(fitted.record["search"]) == 3


def test_streaming_equals_holding_in_memory(tmp_path):
    stored = [
        Bag(bag.name, Stored(making.store(tmp_path / bag.name, features=bag.instances)), bag.label) for bag in BAGS[:30]
    ]
    mixed = held_in_memory(stored, 40_000)
    assert {type(bag.instances) for bag in mixed} == {Stored, np.ndarray}
    models = [fit(settings("abmil", epochs=2), bags[:20], bags[20:30]).model for bags in (mixed, BAGS)]
    assert np.array_equal(predict(models[0], stored), predict(models[1], BAGS[:30]))


def test_a_patients_slides_join_into_one_bag():
    assert Joined([np.arange(3), np.arange(10, 12), np.arange(20, 22)])[np.array([0, 2, 5])].tolist() == [0, 2, 20]


@given(st.integers(5, 30), st.integers(5, 30), st.integers(3, 5), st.integers(0, 99))
def test_folds_keep_patients_whole_and_hold_every_class(first, second, count, seed):
    patients = np.repeat(np.arange(first + second), np.random.default_rng(seed).integers(1, 4, first + second))
    labels = patients >= first
    folds = assign_folds(labels, patients, count, seed=seed)
    for test in range(count):
        parts = roles(folds, test)
        assert sum(len(set(patients[rows])) for rows in parts) == first + second
        assert all(len(set(labels[rows])) == 2 for rows in parts)


def test_a_folder_of_images_as_bags(tmp_path):
    for name in ("benign", "malignant"):
        (tmp_path / name).mkdir()
        Image.fromarray(np.hstack([making.tissue(32, 64), np.full((32, 32, 3), 255, np.uint8)])).save(
            tmp_path / name / "a.png"
        )
    bags, classes = image_bags(tmp_path, size=32)
    assert classes == ["benign", "malignant"] and [(bag.instances.shape, bag.label) for bag in bags] == [
        ((2, 32, 32, 3), 0),
        ((2, 32, 32, 3), 1),
    ]


@pytest.mark.parametrize("kind", ["transmil", "protomil"])
def test_a_class_whose_only_training_bag_has_one_patch(kind):
    random = np.random.default_rng(0)
    bags = [
        Bag("", random.normal(size=(size, 6)).astype(np.float32), label) for size, label in [(9, 0), (9, 0), (1, 1)]
    ]
    assert np.isfinite(predict(fit(settings(kind).model_copy(update={"epochs": 1}), bags, bags).model, bags)).all()
