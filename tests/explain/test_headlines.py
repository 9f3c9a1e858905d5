"""Headlines, amounts and counterfactuals, for models whose true rule is known because they are written by hand."""

from itertools import product

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import balanced_accuracy_score

from pipeline_lib.concepts.maps import NONE, SlideConcepts
from pipeline_lib.explain.amounts import probe_amounts
from pipeline_lib.explain.counterfactuals import counterfactual
from pipeline_lib.explain.formulas import parse_formula
from pipeline_lib.explain.headline import Calls
from pipeline_lib.explain.headline_tables import NO_FOLD, ExplainedSlides, headline_rows
from pipeline_lib.explain.rule_search import THRESHOLDS, Rule, best_rules
from pipeline_lib.models.base import MILModel
from pipeline_lib.study.settings.analysis import ExplainSettings

NAMES = list("abcd")


class Oracle:
    """Its tokens are the one-hot tissues a, b, c, d and x, and it calls a bag by their shares."""

    sub_bag_logits = MILModel.sub_bag_logits

    def __init__(self, calls):
        self.calls = calls

    def pool(self, tokens):
        called = torch.as_tensor(self.calls(dict(zip("abcdx", tokens.double().mean(1).numpy().T))))
        return 4.0 * torch.stack([~called, called], 1)

    def relevance(self, tokens, target):
        return tokens[:, 0]


def tissues(random, most=0.9):
    """100 patches. Each tissue is missing from two fifths of the bags."""
    first = round(100 * random.uniform(0.01, most)) * (random.random() < 0.6)
    others = 1 + np.flatnonzero((random.random(3) < 0.6) | (np.arange(3) == random.integers(9)))
    if not len(others):
        return np.zeros(100, int) if first else tissues(random, most)
    return np.r_[np.zeros(first, int), random.choice(others, 100 - first, p=random.dirichlet(np.full(len(others), 3)))]


def headline(calls, bags, *, noise=0.0, external=0, beats_guessing=True):
    """Patches of the tissue x have no concept. `noise` is the share of slides whose call is flipped."""
    model, random, count = Oracle(calls), np.random.default_rng(0), len(bags)
    tokens = [torch.eye(5)[bag] for bag in bags]
    called = np.array([model.pool(bag[None]).argmax().item() for bag in tokens]) ^ (random.random(count) < noise)
    concepts = [SlideConcepts(np.where(bag == 4, NONE, bag), NAMES) for bag in bags]
    internal = count - external
    slides = ExplainedSlides(
        concepts=NAMES,
        shares=np.array([bag.double().mean(0).numpy()[:4] for bag in tokens]),
        calls=called,
        patients=[str(number) for number in range(count)],
        folds=np.r_[np.arange(internal) % 5, [NO_FOLD] * external].astype(int),
        cohorts=[None] * internal + ["far"] * external,
        probes={
            row: probe_amounts([(model, tokens[row])], concepts[row], patches=256, seed=row) for row in range(internal)
        },
    )
    return headline_rows(slides, 1, ExplainSettings(), beats_guessing=beats_guessing)


def cohort(count=200, seed=0, **options):
    random = np.random.default_rng(seed)
    return [tissues(random, **options) for _ in range(count)]


@pytest.mark.parametrize(
    "rule",
    [
        *("a", "NOT a", "a AND b", "a OR b", "a AND NOT b", "a AND b AND c", "a OR b OR c"),
        *("a AND (b OR c)", "a OR (b AND c)", "a AND b AND NOT c"),
    ],
)
def test_presence_rules_are_found_without_thresholds(rule):
    def calls(shares):
        return parse_formula(rule).truth({name: share > 0 for name, share in shares.items()})

    (row,) = headline(calls, cohort(300))["headlines"]
    assert (row["rule"], row["verdict"], row["fidelity"]) == (rule, "explains", 1)


def test_a_concept_that_is_seldom_the_only_cause_still_counts():
    kinds = {"d": 60, "bd": 15, "abd": 35, "ad": 2}
    bags = [np.resize([NAMES.index(name) for name in kind], 60) for kind, count in kinds.items() for _ in range(count)]
    bags += [np.resize([2, 3], 60)] * 10 + [np.resize([0, 2], 60)]
    (row,) = headline(lambda shares: (shares["a"] > 0) | (shares["b"] > 0), bags)["headlines"]
    assert row["rule"] == "a OR b"


@pytest.mark.parametrize("share", [0.05, 0.2, 0.5])
@pytest.mark.parametrize("second", ["", " AND b", " AND NOT b"])
def test_a_share_is_found_with_its_threshold_and_dilution_gives_no_false_not(share, second):
    def calls(shares):
        return parse_formula(f"a{second}").truth({"a": shares["a"] > share + 1e-6, "b": shares["b"] > 0})

    rows = headline(calls, cohort(300, most=min(0.9, 3 * share)), noise=0.03)
    term = rows["headline_terms"][0]
    assert rows["headlines"][0]["rule"] == f"a > {term['threshold']:.0%}{second}"
    assert term["threshold"] == pytest.approx(share, abs=0.03) and term["low"] <= term["threshold"] <= term["high"]
    curve = {row["share"]: row["called"] for row in rows["amounts"] if row["concept"] == "a"}
    assert curve[0.02] == 0 and curve[0.7] > 0.25


def test_a_not_that_only_dilutes_is_refused_where_it_would_fit_the_slides():
    """The positive slides have much a and no b; the negative ones have little a, and b or else no a."""
    random, bags = np.random.default_rng(0), []
    for number in range(120):
        counts = [(random.integers(40, 60), 0, 40), (random.integers(5, 25), 50, 30), (0, 0, 100)][number % 3]
        bags.append(np.repeat([0, 1, 2], counts))
    rule = headline(lambda shares: shares["a"] > 0.3, bags)["headlines"][0]["rule"]
    assert rule.startswith("a > ") and "b" not in rule


def test_a_bystander_explains_nothing_although_it_predicts_every_call():
    bags = [np.r_[bag, [4] * 10 * (0 in bag)].astype(int) for bag in cohort()]
    (row,) = headline(lambda shares: shares["x"] > 0, bags)["headlines"]
    assert (row["rule"], row["verdict"]) == (None, "does not explain")


@pytest.mark.parametrize("seed", range(10))
def test_calls_that_are_noise_get_no_rule_even_from_a_model_that_follows_a_concept_in_probes(seed):
    (row,) = headline(lambda shares: shares["a"] > 0, cohort(60, seed), noise=0.5)["headlines"]
    assert (row["rule"], row["verdict"]) == (None, "does not explain")


def test_the_gate_and_an_external_cohort_that_chooses_nothing():
    bags = cohort(260)
    rows = headline(lambda shares: shares["a"] > 0, bags, external=60)["headlines"]
    assert [(row["cohort"], row["rule"], row["fidelity"]) for row in rows] == [(None, "a", 1), ("far", "a", 1)]
    assert rows[1]["low"] < rows[0]["low"] < 1
    rows = headline(lambda shares: shares["a"] > 0, bags, external=60, beats_guessing=False)["headlines"]
    assert {(row["rule"], row["verdict"]) for row in rows} == {(None, "no better than guessing")}


@settings(max_examples=10)
@given(st.integers(0, 999))
def test_the_search_finds_what_trying_every_rule_finds(seed):
    random = np.random.default_rng(seed)
    shares = dict(zip("ab", random.integers(0, 11, (2, 40)) / 10))
    calls, everyone = Calls(shares, np.arange(40) % 3 == 0, np.arange(40)), np.ones(40, bool)

    def agreement(rule):
        return np.mean(
            [np.mean(rule.truth(shares)[side] == calls.called[side]) for side in (calls.called, ~calls.called)]
        )

    texts = [
        f"{first}a {joint} {second}b" for first, joint, second in product(("", "NOT "), ("AND", "OR"), ("", "NOT "))
    ]
    rules = [
        Rule(parse_formula(text), dict(zip("ab", pair))) for text in texts for pair in product(THRESHOLDS[1:], repeat=2)
    ]
    found = best_rules(shares, calls.gains(everyone))[2, 2][0]
    assert agreement(found) == pytest.approx(max(map(agreement, rules)))
    expected = balanced_accuracy_score(calls.called, found.truth(shares))
    assert calls.fidelity(found.truth(shares), everyone).value == pytest.approx(expected)


@given(st.lists(st.integers(0, 4), min_size=1, max_size=600), st.integers(8, 256))
def test_probes_keep_the_size_and_lose_no_other_concept(codes, patches):
    bag = np.array(codes)
    concepts = SlideConcepts(np.where(bag == 4, NONE, bag), NAMES)
    probes = probe_amounts(
        [(Oracle(lambda shares: shares["a"] > 0), torch.eye(5)[bag])], concepts, patches=patches, seed=0
    )
    assert (probes.logits.argmax(1) == (probes.shares[:, 0] > 0)).all()
    assert all((probes.shares[0, code] > 0) == (code in codes) for code in range(4))
    for altered, shares, before in zip(probes.altered, probes.shares, probes.shares[probes.compared_with]):
        assert all((shares[code] > 0) == (before[code] > 0) for code in range(4) if code != altered)


@pytest.mark.parametrize(("lesion", "found"), [(1, 1), (7, 7), (37, 37), (600, 0)])
def test_a_counterfactual_removes_the_lesion_and_little_else(lesion, found):
    bag = np.random.default_rng(0).permutation(np.r_[np.zeros(lesion, int), np.ones(1000 - lesion, int)])
    rows = counterfactual([(Oracle(lambda shares: shares["a"] > 0), torch.eye(5)[bag])], 1.0 * (bag == 0), call=1)
    assert np.count_nonzero(bag[rows] == 0) == found and len(rows) <= 1.15 * found


def test_a_counterfactual_finds_lesion_patches_that_stronger_ones_hide():
    class SeesFourAtOnce(Oracle):
        def relevance(self, tokens, target):
            return tokens[:, 0] * (tokens[:, 0].cumsum(0) <= 4)

    bag = np.random.default_rng(0).permutation(np.r_[np.zeros(12, int), np.ones(288, int)])
    model, tokens = SeesFourAtOnce(lambda shares: shares["a"] > 0), torch.eye(5)[bag]
    rows = counterfactual([(model, tokens)], model.relevance(tokens, 1).numpy(), call=1)
    assert sorted(rows) == np.flatnonzero(bag == 0).tolist()
