import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import pearsonr
from sklearn import linear_model
from sklearn.cluster import KMeans
from sklearn.metrics import roc_auc_score
from sksurv.linear_model import CoxPHSurvivalAnalysis
from sksurv.util import Surv

from pipeline_lib.demo.bags import planted_bags, planted_survival, share_bags
from pipeline_lib.endpoints.catalogue import OBJECTIVES
from pipeline_lib.endpoints.linear import Ridge
from pipeline_lib.endpoints.objective import log_odds, two_means_cut
from pipeline_lib.models.base import Shapes
from pipeline_lib.models.catalogue import build_model
from pipeline_lib.models.linear_path import WithLinearPath
from pipeline_lib.stages.split import make_split
from pipeline_lib.steps.training import LabelledSlide, Splitting
from pipeline_lib.study.settings.training import TrainSettings
from pipeline_lib.training.bags import Bag
from pipeline_lib.training.checkpoints import load_model, save_checkpoint
from pipeline_lib.training.fit import fit
from pipeline_lib.training.inference import predict

MODELS = ["transmil", "protomil", "abmil", "meanpool", "maxpool"]


def settings(kind, **options):
    quick = {"width": 32, "epochs": 8, "learning_rate": 2e-3} | ({"joint_epochs": 0} if kind == "protomil" else {})
    return TrainSettings(models={kind: quick | options}).models[kind]


def test_the_ridge_of_each_kind_equals_another_librarys():
    random = np.random.default_rng(0)
    inputs = random.normal(size=(150, 6)) @ random.normal(size=(6, 6))
    standard, penalty = (inputs - inputs.mean(0)) / inputs.std(0), 0.05
    values = random.normal(standard[:, 0])
    time, event = random.exponential(np.exp(-standard[:, 0])).round(1), random.random(150) < 0.7
    # Our penalty is on two opposite weights, which is half of that on their difference.
    logistic = linear_model.LogisticRegression(C=1 / (150 * penalty), class_weight="balanced", tol=1e-8)
    expected = {
        "classes": (values[:, None] > 0.5, logistic.fit(standard, values > 0.5).decision_function(standard)),
        "numbers": (
            values[:, None],
            linear_model.Ridge(150 * penalty).fit(standard, values / values.std()).predict(standard),
        ),
        "survival": (
            np.column_stack([time, event]),
            CoxPHSurvivalAnalysis(event.sum() * penalty).fit(standard, Surv.from_arrays(event, time)).predict(standard),
        ),
    }
    for kind, (targets, scores) in expected.items():
        ours = log_odds(Ridge(OBJECTIVES[kind](targets.astype(float)), inputs).fit(penalty)(inputs))
        assert ours - ours.mean() == pytest.approx(scores - scores.mean(), abs=2e-3), kind


@pytest.mark.parametrize("kind", MODELS)
def test_every_model_learns_a_hazard_from_one_bag_at_a_time(tmp_path, kind):
    planted = planted_bags("a", list("abc"), count=140)
    holds = [bag.positive for bag in planted]
    outcomes = zip(*planted_survival(holds, hazard_ratio=8).values())
    bags = [Bag("", bag.features, target=outcome) for bag, outcome in zip(planted, outcomes)]
    chosen = settings(kind, batch_size=1, epochs=3, linear_path=False)
    fitted = fit(chosen, bags[:70], bags[70:100], kind="survival")
    logits = predict(fitted.model, bags[100:])
    assert roc_auc_score(holds[100:], log_odds(logits)) > 0.9 and np.mean(logits.argmax(1) == holds[100:]) > 0.75
    save_checkpoint(tmp_path / "m.safetensors", fitted.model, fitted.record)
    assert np.array_equal(predict(load_model(tmp_path / "m.safetensors"), bags[100:]), logits)


@pytest.mark.parametrize("kind", MODELS)
def test_every_model_predicts_a_number_in_its_own_unit(kind):
    planted = share_bags(0.3, count=110)
    values = np.array([5000 + 100 * np.mean(bag.concepts == "a") for bag in planted])
    bags = [Bag("", bag.features, target=(value,)) for bag, value in zip(planted, values)]
    fitted = fit(settings(kind), bags[:60], bags[60:80], kind="numbers", refit=True)
    origin, unit = fitted.record["scale"]
    predicted = origin + unit * log_odds(predict(fitted.model, bags[80:]))
    assert pearsonr(predicted, values[80:]).statistic > 0.9 and np.abs(predicted - values[80:]).mean() < 8


@pytest.mark.parametrize("kind", MODELS)
def test_sub_bags_and_heatmaps_stay_exact_with_a_linear_path(kind):
    torch.manual_seed(0)
    model = WithLinearPath(build_model(settings(kind), Shapes((6,), 2))).eval().requires_grad_(False)
    for buffer in model.path.buffers():
        buffer.normal_()
    patches, concepts = torch.randn(30, 6), torch.arange(30) % 3
    members, tokens = torch.tensor([[1, 0, 0], [0, 1, 1], [1, 1, 1]]).bool(), model.embed(patches)

    def by_hand(bag):
        return model.network(bag[None])[0] + (bag.mean(0) - model.path.centre) @ model.path.weights + model.path.bias

    expected = torch.stack([by_hand(patches[row[concepts]]) for row in members])
    assert torch.allclose(model.sub_bag_logits(tokens, concepts, members), expected, atol=1e-4)
    assert torch.allclose(model(patches.expand(3, -1, -1), members[:, concepts]), expected, atol=1e-4)
    of_path = model.relevance(tokens, 1) - model.network.relevance(model.network_tokens(tokens), 1)
    shift = expected[2] - model.network(patches[None])[0] - model.path.bias
    assert of_path.sum() == pytest.approx((shift[1] - shift[0]).item(), abs=1e-4)


def test_the_cut_lies_between_two_unequal_groups_and_ignores_an_outlier():
    random = np.random.default_rng(0)
    scores = np.r_[random.normal(0, 1, 140), random.normal(6, 1, 60)]
    assert np.array_equal(
        scores > two_means_cut(scores),
        (found := KMeans(2, n_init=3, random_state=0).fit_predict(scores[:, None])) == found[-1],
    )
    assert np.mean(scores > two_means_cut(np.r_[scores, 1e6])) >= 0.19


@given(st.integers(5, 12), st.integers(0, 60), st.integers(0, 99))
def test_each_fold_gets_its_share_of_few_events(events, censored, seed):
    times = np.random.default_rng(seed).uniform(1, 9, events)
    targets = [*((time, 1) for time in times), *[(10, 0)] * (censored + 5)]
    slides = [
        LabelledSlide(slide_id=str(at), key="", patient_id=str(at), target=target, group=str(at), fold=None)
        for at, target in enumerate(targets)
    ]
    split = make_split(
        Splitting(kind="survival", slides=slides, classes=["low", "high"], folds=list("01234"), seed=seed)
    )
    counts = np.bincount([slide.fold for slide in split.slides.values() if slide.target[1]], minlength=5)
    assert counts.min() >= 1 and np.ptp(counts) <= 2
