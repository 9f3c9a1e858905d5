import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from nystrom_attention import NystromAttention

from pipeline_lib.explain.queries import subsets
from pipeline_lib.models.base import MILModel, Shapes
from pipeline_lib.models.catalogue import build_model
from pipeline_lib.models.cpu_attention import attend, attend_plainly
from pipeline_lib.models.instances import Dropout
from pipeline_lib.models.nystrom import nystrom_attention
from pipeline_lib.study.settings.training import TrainSettings

ORDERLESS = [{"kind": kind} for kind in ("transmil", "protomil", "abmil", "meanpool", "maxpool")] + [
    {"kind": "protomil", "attention": "shared"}
]
ORIGINAL = {"kind": "transmil", "attention": "nystrom", "ppeg": True, "value_convolution": True}


def make(options, shape=(12,), classes=2):
    torch.manual_seed(0)
    return build_model(TrainSettings(models={"m": options | {"width": 32}}).models["m"], Shapes(shape, classes)).eval()


@pytest.mark.parametrize("options", [*ORDERLESS, ORIGINAL], ids=str)
def test_padding_and_the_batch_change_nothing(options):
    model, bags = make(options, classes=3), torch.randn(3, 40, 12)
    lengths = torch.tensor([40, 1, 23])
    alone = torch.cat([model(bag[None, :length]) for bag, length in zip(bags, lengths)])
    assert torch.allclose(model(bags, torch.arange(40) < lengths[:, None]), alone, atol=1e-5)


@pytest.mark.parametrize("options", ORDERLESS, ids=str)
@given(counts=st.lists(st.sampled_from([1, 2, 7, 300]), min_size=1, max_size=4))
@torch.no_grad()
def test_shortcuts_equal_the_plain_loop_in_any_order(options, counts):
    model, members = make(options), torch.tensor(subsets(len(counts)))
    concepts = torch.arange(len(counts)).repeat_interleave(torch.tensor(counts))
    tokens, order = (model.embed(4 * torch.randn(len(concepts), 12) + concepts[:, None]), torch.randperm(len(concepts)))
    assert torch.allclose(
        model.sub_bag_logits(tokens[order], concepts[order], members),
        MILModel.sub_bag_logits(model, tokens, concepts, members),
        atol=1e-4,
    )


def test_transmil_equals_two_blocks_of_torchs_own_attention():
    model, bag = make({"kind": "transmil"}), torch.randn(1, 20, 12)
    tokens = torch.cat([model.class_token[None], model.embed(bag[0])])
    for block in (model.first, model.last):
        attention = torch.nn.MultiheadAttention(32, 8)
        attention.in_proj_weight, attention.out_proj = block.qkv.weight, block.out
        tokens = tokens + attention(*[block.norm(tokens)] * 3)[0]
    assert torch.allclose(model(bag)[0], model.head(model.norm(tokens[0])), atol=1e-5)


def test_sampled_keys_change_nothing_for_a_bag_that_has_no_more_than_the_sample():
    quiet = dict.fromkeys(("input_dropout", "dropout", "attention_dropout", "classifier_dropout"), 0)
    model, bags, mask = (
        make({"kind": "transmil", "training_keys": 16, **quiet}),
        torch.randn(2, 40, 12),
        torch.arange(40) < torch.tensor([[40], [15]]),
    )
    exact, sampled = model(bags, mask), model.train()(bags, mask)
    assert torch.allclose(sampled[1], exact[1], atol=1e-5) and 0 < (sampled[0] - exact[0]).abs().max() < 0.1


def test_nystrom_equals_the_package_where_it_pads_nothing():
    torch.manual_seed(0)
    reference, tokens = (
        NystromAttention(8, dim_head=8, heads=1, num_landmarks=4, residual=False),
        torch.randn(1, 24, 8),
    )
    assert torch.allclose(
        reference.to_out(nystrom_attention(*reference.to_qkv(tokens).chunk(3, -1), 4)), reference(tokens), atol=1e-4
    )


@pytest.mark.parametrize("options", [*ORDERLESS, ORIGINAL], ids=str)
def test_relevance_sums_to_the_log_odds_where_no_bias_takes_a_share(options):
    model = make(options)
    for name, parameter in model.named_parameters():
        if name.endswith(("bias", "class_token")):
            parameter.data.zero_()
    tokens = model.embed(torch.randn(30, 12))
    logits = model.pool(tokens[None])[0]
    assert model.relevance(tokens, 1).sum().item() == pytest.approx((logits[1] - logits[0]).item(), abs=1e-4)


def test_transmil_conserves_relevance_with_its_biases():
    model = make({"kind": "transmil"})
    tokens = model.embed(torch.randn(30, 12)).detach()
    odds = model.pool(tokens[None], linear=True).diff()[0, 0]
    constants = [
        value
        for name, value in model.named_parameters()
        if name.endswith(("bias", "class_token")) and "project" not in name
    ]
    absorbed = sum((value * gradient).sum() for value, gradient in zip(constants, torch.autograd.grad(odds, constants)))
    assert (model.relevance(tokens, 1).sum() + absorbed).item() == pytest.approx(
        model.pool(tokens[None]).diff().item(), abs=1e-4
    )


def test_protomil_follows_the_papers_formulas_on_grids():
    model, bag = (
        make({"kind": "protomil", "attention": "shared", "prototypes": 2}, (3, 3, 5)),
        torch.randn(4, 3, 3, 5),
    )
    assert model.head.weight.tolist() == [[1, 1, -0.5, -0.5], [-0.5, -0.5, 1, 1]]
    latent, prototypes = model.add_on(bag), model.prototypes.view(4, 32, 2, 2).permute(0, 2, 3, 1)
    windows = [(row, column) for row in range(2) for column in range(2)]
    distances = torch.tensor(
        [
            [
                min(((patch[y : y + 2, x : x + 2] - prototype) ** 2).sum().item() / 4 for y, x in windows)
                for prototype in prototypes
            ]
            for patch in latent
        ]
    )
    similarities = torch.log((distances + 1) / (distances + 1e-4))
    attention = model.gate(similarities).softmax(0)[:, 0]
    logits = model.head(attention @ similarities)
    tokens = model.embed(bag)
    assert torch.allclose(model(bag[None])[0], logits, atol=1e-4)
    assert torch.allclose(model.contributions(tokens).sum((0, 1)), logits, atol=1e-4)
    cluster, separation = attention @ distances[:, 2:].amin(1), attention @ distances[:, :2].amin(1)
    expected = (
        -logits.log_softmax(0)[1]
        + model.settings.cluster_weight * cluster
        - model.settings.separation_weight * separation
        + 2e-4
    )
    logits, penalties = model.logits_and_penalties(tokens[None], None, torch.tensor([1]))
    loss = penalties - logits.log_softmax(1)[:, 1]
    assert loss.item() == pytest.approx(expected.item(), abs=1e-4)


def test_a_pruned_prototype_has_no_say():
    model, bag = make({"kind": "protomil"}), torch.randn(1, 9, 12)
    model.active[3] = False
    before = model(bag)
    model.prototypes.data[3] = 0.5
    assert torch.equal(model(bag), before)


def test_dropout_drops_its_share_and_keeps_the_mean():
    torch.manual_seed(0)
    dropped = Dropout(0.25)(torch.ones(999, 101))
    assert math.isclose((dropped == 0).float().mean(), 0.25, abs_tol=0.01) and math.isclose(
        dropped.mean(), 1, abs_tol=0.01
    )


@pytest.mark.parametrize("sharpness", [1, 8, 200])
def test_tiled_attention_equals_the_definition_also_where_scores_overflow(sharpness):
    torch.manual_seed(0)
    queries, keys, values = sharpness * torch.randn(2, 2100, 8), 2 + torch.randn(2, 1100, 8), torch.randn(2, 1100, 8)
    scores, upstream = queries.double() @ keys.double().mT / 8**0.5, torch.randn(2, 2100, 8)
    mixed, mass = attend(queries, keys, values.requires_grad_())
    mixed.backward(upstream)
    tolerance = {"atol": 2e-5 * sharpness, "rtol": 1e-4}
    assert torch.allclose(mixed.double(), scores.softmax(2) @ values.double(), **tolerance)
    assert torch.allclose(mass.double(), scores.logsumexp(2), **tolerance)
    assert torch.allclose(values.grad.double(), scores.softmax(2).mT @ upstream.double(), **tolerance)


def test_attention_by_public_operators_equals_the_fast_one():
    queries, keys, values = torch.randn(3, 2, 1100, 8, generator=torch.Generator().manual_seed(0))
    for fast, plain in zip(attend(queries, keys, values), attend_plainly(queries, keys, values)):
        assert torch.allclose(fast, plain, atol=1e-5)
