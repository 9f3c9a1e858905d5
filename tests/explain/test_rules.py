import itertools
import json
import math
import re

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from pipeline_lib.explain import audit
from pipeline_lib.explain.alignment import Aligner
from pipeline_lib.explain.bag import explain_bag
from pipeline_lib.explain.formulas import atom, majority, parse_formula
from pipeline_lib.explain.games import interactions, shapley_values
from pipeline_lib.explain.queries import QuerySpace, subsets
from pipeline_lib.explain.ranking import rank_rules
from pipeline_lib.explain.scores import SubBagScores
from pipeline_lib.study.errors import StudyError
from pipeline_lib.study.settings.analysis import ExplainSettings

DIGITS = QuerySpace(["4", "7", "R"])


def aligned(values, present=("4", "7", "R"), queries=DIGITS, **options):
    logits = np.stack([np.zeros(len(values)), values], axis=1)
    found = Aligner(queries, ExplainSettings(**options)).align(SubBagScores.of(list(present), logits))
    return found, dict(zip(queries.names, found.vector))


def ideal(rule):
    return 2.0 * DIGITS.truth[DIGITS.names.index(rule)] - 1


@pytest.mark.parametrize(
    ("count", "negation", "size"),
    [(3, True, 39), (3, False, 18), (4, True, 98), (5, True, 200), (5, False, 115), (8, True, 884)],
)
def test_the_size_of_the_query_space(count, negation, size):
    queries = QuerySpace(list("abcdefgh"[:count]), negation=negation)
    assert len(queries) == len(np.unique(queries.truth, axis=0)) == size


def test_more_than_ten_concepts_are_refused():
    with pytest.raises(StudyError, match="more than the 10"):
        QuerySpace(list("abcdefghijk"))


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        (
            "4 AND 7",
            {
                "4 AND (7 OR R)": (8 / 15) ** 0.5,
                "7 AND (4 OR R)": (8 / 15) ** 0.5,
                "NOT 4 OR 7": 0.4,
                "4 OR 7": (1 / 15) ** 0.5,
            },
        ),
        (
            "4 OR 7",
            {
                "4 OR NOT R": (5 / 12) ** 0.5,
                "4 OR (7 AND R)": (5 / 12) ** 0.5,
                "4 AND 7": (1 / 15) ** 0.5,
                "NOT 4 OR 7": -((1 / 15) ** 0.5),
            },
        ),
        ("NOT 4 OR 7", {"7": (8 / 15) ** 0.5, "7 OR R": (5 / 12) ** 0.5, "4 AND 7": 0.4, "4 OR 7": -((1 / 15) ** 0.5)}),
    ],
)
def test_ideal_models(rule, expected):
    found, scores = aligned(ideal(rule))
    assert (found.rule, found.score) == (rule, pytest.approx(1))
    assert {name: scores[name] for name in expected} == pytest.approx(expected)
    assert math.isnan(scores["4 OR 7 OR R"])


@pytest.mark.parametrize(
    ("rule", "best", "score"),
    [("4 AND 7", "4 AND 7 AND NOT R", 0.801), ("4 OR 7", "NOT 4 OR NOT 7", 0.730), ("NOT 4 OR 7", "NOT 4 OR 7", 0.730)],
)
def test_ideal_models_by_harsanyi_dividends(rule, best, score):
    found, _ = aligned(ideal(rule), method="harsanyi")
    assert (found.rule, found.score) == (best, pytest.approx(score, abs=1e-3))


def test_the_papers_placeholder_can_pick_the_rule_and_our_default_cannot():
    queries, given_slide = (
        QuerySpace(["Normal", "Mix", "Tumor"]),
        {"values": [-5, 3, 3], "present": ["Normal", "Mix"]},
    )
    paper, scores = aligned(**given_slide, queries=queries, conventions="paper")
    assert (paper.rule, paper.score, scores["Mix"]) == (
        "NOT Normal OR Mix",
        pytest.approx(0.957, abs=1e-3),
        pytest.approx(0.897, abs=1e-3),
    )
    ours, _ = aligned(**given_slide, queries=queries)
    assert (ours.rule, ours.score, ours.tied) == ("Mix", pytest.approx(1), ("NOT Normal OR Mix",))
    assert (
        aligned([-5], ["Normal"], queries)[0].rule is None
        and aligned([1, 1, 1], ["Normal", "Mix"], queries)[0].rule is None
    )


NAMES = st.text(min_size=1, max_size=8).map(atom)
FORMULAS = st.recursive(
    NAMES,
    lambda inner: st.one_of(
        inner.map(lambda a: ~a),
        st.builds(lambda a, b: a & b, inner, inner),
        st.builds(lambda a, b: a | b, inner, inner),
        st.builds(majority, inner, inner, inner),
    ),
    max_leaves=6,
)


@given(FORMULAS)
def test_any_formula_over_any_names_reads_back(formula):
    assert parse_formula(str(formula)) == formula


def test_precedence_and_own_formulas():
    assert str(parse_formula("a | not b c and Non-Tumor")) == "a OR (NOT b c AND Non-Tumor)"
    assert QuerySpace(list("abcd"), extra=["A and b and c and d"]).truth[-1].tolist() == [False] * 14 + [True]


@pytest.mark.parametrize(
    "text", ["", "a AND", "(a", "a) b", "__import__('os').system('x')", "NOT " * 99 + "a", "MAJORITY a"]
)
def test_bad_formulas(text):
    with pytest.raises(StudyError, match="cannot be read"):
        parse_formula(text)


@given(st.lists(st.floats(-9, 9), min_size=15, max_size=15).map(np.array))
def test_shapley_values_and_interactions_follow_their_definitions_without_the_empty_bag(values):
    def worth(players):
        return values[sum(2**each for each in players) - 1]

    def gain(order, player):
        return worth(order[: order.index(player) + 1]) - worth(order[: order.index(player)])

    orders = list(itertools.permutations(range(4)))
    expected = [np.mean([gain(order, one) for order in orders if order[0] != one]) for one in range(4)]
    assert shapley_values(values) == pytest.approx(expected, abs=1e-9)
    rests = {(2,): 1 / 4, (3,): 1 / 4, (2, 3): 1 / 2}
    pair = sum(
        weight * (worth((*rest, 0, 1)) - worth((*rest, 0)) - worth((*rest, 1)) + worth(rest))
        for rest, weight in rests.items()
    )
    assert interactions(values)[0, 1] == pytest.approx(pair, abs=1e-9)


def test_a_constant_model_has_no_effects():
    constant = np.full(7, -3.0)
    assert [*shapley_values(constant), *interactions(constant).values()] == pytest.approx([0] * 6)


def test_the_papers_conventions_give_the_authors_scores(data):
    def meaning(text, names):
        if "c" not in text:  # theirs are written with numbers and symbols
            text = re.sub(r"\d", r"c\g<0>", text)
        return tuple(parse_formula(text).truth(dict(zip(names, subsets(len(names)).T))))

    compared = 0
    for space in json.loads((data / "symb_xmil_scores.json").read_text("utf-8"))["spaces"]:
        names = [f"c{number}" for number in range(space["concepts"])]
        queries = QuerySpace(names, negation=space["negation"])
        ours = [meaning(text, names) for text in queries.names]
        order = [ours.index(meaning(text, names)) for text in space["queries"]]
        assert sorted(ours[number] for number in order) == sorted(ours)
        for bag, method in itertools.product(space["bags"], ("direct", "harsanyi")):
            present = np.array(bag["present"])
            logits = [bag["logits"][",".join(map(str, present[members]))] for members in subsets(len(present))]
            aligner = Aligner(queries, ExplainSettings(conventions="paper", method=method))
            found = aligner.align(SubBagScores.of([names[number] for number in present], np.array(logits)))
            assert found.vector[order] == pytest.approx(np.array(bag[method]["scores"], float), abs=1e-6, nan_ok=True)
            assert meaning(found.rule, names) == meaning(bag[method]["best"], names)
            compared += 1
    assert compared > 10


class Foreign(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.dropout = torch.nn.Dropout(0.9)

    def forward(self, bag):
        present = self.dropout(bag).amax(0)
        return 8 * present[0] * (1 - present[1]) - 4


def test_any_torch_model_is_explained_and_left_as_it_was():
    model, codes = Foreign(), torch.arange(60) % 3
    found = explain_bag(model, torch.eye(3)[codes], ["abc"[code] for code in codes])
    assert (found.rule, found.alignment.stability, found.alignment.at_chance, model.training) == (
        "a AND NOT b",
        1,
        False,
        True,
    )
    assert found.concepts["suffices"].tolist() == [True, False, False]
    assert explain_bag(model, torch.eye(3)[codes], ["abc"[code] for code in codes], target=0).rule == "NOT a OR b"


def test_meaningless_concepts_are_at_chance_although_they_correlate():
    torch.manual_seed(0)
    found = [
        explain_bag(
            lambda bag: bag.mean(0),
            torch.randn(45, 2),
            list("abc") * 15,
            settings=ExplainSettings(resamples=0),
            seed=at,
        ).alignment
        for at in range(100)
    ]
    assert np.mean([each.score for each in found]) > 0.75
    assert 0.88 <= np.mean([each.at_chance for each in found]) < 1


def test_slides_whose_prediction_does_not_move_do_not_decide_the_ranking():
    found = [aligned(ideal("4"))[0]] + [aligned(0.1 * ideal("7") - 9)[0]] * 5
    table = rank_rules(
        np.array([each.vector for each in found]), np.array([each.movement for each in found]), np.arange(6), DIGITS
    )
    assert table["rule"].iloc[0] == "4" and table.sort_values("plain_mean")["rule"].iloc[-1] == "7"
    assert subsets(2).tolist() == [[True, False], [False, True], [True, True]]


def audited(seed, signal):
    """Each slide's patches push the model by their own random amount, and by `signal` more if it is positive."""
    random = np.random.default_rng(seed)
    pushes = {f"s{at}": random.normal() + signal * (at % 2 == 0) for at in range(80)}
    subjects = [
        audit.Subject(slide, f"p{at}", at % 5, at % 2 == 0, push > 0, {"N": int(random.integers(5, 20))}, frozenset())
        for at, (slide, push) in enumerate(pushes.items())
    ]

    def graft(recipient, donor, concept, count):
        assert recipient.fold == donor.fold and not recipient.positive and count <= donor.patches[concept]
        log_odds = pushes[recipient.slide_id] + pushes[donor.slide_id] * count / 10
        return audit.Graft(log_odds, log_odds > 0)

    return audit.audit(subjects, ["N"], graft, most=50, seed=seed)


def test_the_audit_is_quiet_where_patches_move_the_model_but_carry_no_label():
    verdicts = [audited(seed, 0)["shortcuts"][0]["verdict"] for seed in range(100)]
    assert verdicts.count("confirmed") <= 3 and verdicts.count("no evidence") >= 90


def test_the_audit_confirms_patches_that_carry_the_label():
    assert [audited(seed, 1.5)["shortcuts"][0]["verdict"] for seed in range(10)] == ["confirmed"] * 10
    donors = [row["donor"] for row in audited(0, 1.5)["transfers"]]
    assert len(donors) == len(set(donors)) == 80
