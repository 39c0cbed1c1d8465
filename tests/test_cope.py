import copy

import geoopt
import pytest
import torch
from torch.testing import assert_close

from benchmarks.baselines import LiteralCoPE
from pyg_kge import CoEE, CoPE
from pyg_kge.kernels import hyperboloid
from pyg_kge.nn import coee, cope, poincare

N, R, D = 40, 3, 12
VARIANTS = [None, "A", "C", "M", "E"]
pytestmark = pytest.mark.usefixtures("either_branch")


def spread_model(variant, norm=1.0, **options):
    model = CoEE(N, R, D, **options) if variant == "E" else CoPE(N, R, D, variant, **options)
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            if name.endswith("emb.weight"):
                parameter.mul_(
                    norm
                    * (0.5 + torch.rand(len(parameter), 1) / 2)
                    / parameter.norm(dim=1, keepdim=True)
                )
            elif "bias" in name:
                parameter.normal_(std=0.1)
    return model


def reference(model, *triples):
    return (coee if isinstance(model, CoEE) else cope).reference_score(model, *triples)


def assert_matches_literal(model, head, rel, candidates, tolerance):
    literal = copy.deepcopy(model).double()
    tails = torch.arange(N) if isinstance(candidates, slice) else candidates
    ours, theirs = (
        model.score(model.encode(head, rel), candidates),
        reference(literal, head[:, None], rel[:, None], tails),
    )
    assert ((ours - theirs).abs() / (1 + theirs.abs())).max() < tolerance
    weights = torch.randn(ours.shape)
    (ours * weights).sum().backward()
    (theirs * weights).sum().backward()
    grads = {name: parameter.grad.to_dense() for name, parameter in model.named_parameters()}
    for name, grad in grads.items():
        wanted = literal.get_parameter(name).grad.to_dense()
        assert (grad - wanted).abs().max() < 10 * tolerance * (1 + wanted.abs().max()), name


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize(
    "shape", [None, (7,), (9, 2), (9, 6)], ids=["all", "shared", "few own", "many own"]
)
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.float64, 1e-8)])
@pytest.mark.parametrize("norm", [0.05, 1.0, 3.0])
def test_scores_and_gradients_equal_the_literal_model(variant, shape, dtype, tolerance, norm):
    candidates = slice(None) if shape is None else torch.randint(N, shape)
    model = spread_model(variant, norm).to(dtype)
    assert_matches_literal(
        model, torch.randint(N, (9,)), torch.randint(2 * R, (9,)), candidates, tolerance
    )


@pytest.mark.parametrize("variant", VARIANTS[:4])
@pytest.mark.parametrize(
    "options", [{"curvature": 0.3}, {"curvature": 2.0, "learn_curvature": True}, {"sparse": True}]
)
def test_options_equal_the_literal_model(variant, options):
    model = spread_model(variant, **options)
    assert_matches_literal(
        model, torch.randint(N, (9,)), torch.randint(2 * R, (9,)), torch.randint(N, (9, 6)), 1e-4
    )


@pytest.mark.parametrize("norm", [2.0, 3.0, 4.0, 5.0])
@pytest.mark.parametrize("candidates", [slice(None), torch.arange(N)[:, None]], ids=["all", "own"])
def test_close_pairs_near_the_boundary_keep_their_digits(norm, candidates):
    model = spread_model(None)
    with torch.no_grad():  # Each entity's query lands beside its own object, far out.
        model.node_emb.weight.abs_().mul_(norm / model.node_emb.weight.norm(dim=1, keepdim=True))
        model.entity_lin.weight.copy_(torch.eye(D))
        model.rel_emb.weight.mul_(0.1)
        model.rel_lin.weight.zero_()
        model.rel_lin.bias.zero_()
    head, rel = torch.arange(N), torch.randint(2 * R, (N,))
    assert_matches_literal(model, head, rel, candidates, 1e-3)
    with torch.no_grad():  # A GPU finds the imprecise pairs another way here.
        tails = head if isinstance(candidates, slice) else candidates
        wanted = reference(copy.deepcopy(model).double(), head[:, None], rel[:, None], tails)
        assert_close(
            model.score(model.encode(head, rel), candidates), wanted.float(), rtol=1e-3, atol=1e-3
        )


@pytest.mark.parametrize("variant", VARIANTS[:4])
@pytest.mark.parametrize("norm", [0.0, 10.0, 1e4])
def test_the_origin_and_the_edge_of_the_ball_stay_finite(variant, norm):
    model, entity = spread_model(variant, norm), torch.arange(N)
    scores = model.score(model.encode(entity, entity % R))
    (scores.sum() + model.loss(entity, entity % R, entity)).backward()
    assert scores.isfinite().all()
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())


@pytest.mark.parametrize("variant", [None, "C", "M", "E"])
@pytest.mark.parametrize("activation", ["none", "tanh"])
def test_extensions_equal_the_literal_model(variant, activation):
    model = spread_model(variant, gates=True, loop_bias=True, activation=activation)
    entity = torch.arange(N)
    assert_matches_literal(model, entity, entity % R, slice(None), 1e-4)
    assert model.loop_bias.grad[:R].abs().min() > 0


@pytest.mark.parametrize("variant", VARIANTS[:4])
def test_the_default_loss_is_the_papers(variant):
    model, literal = spread_model(variant), LiteralCoPE(N, R, D, variant)
    literal.load_state_dict(model.state_dict())
    losses = []
    for one in (model, literal):
        torch.manual_seed(1)
        losses.append(one.loss(torch.arange(8), torch.arange(8) % R, torch.arange(8, 16)))
    assert_close(*losses)


@pytest.mark.parametrize("k", [1.0, 0.4])
def test_the_ball_agrees_with_geoopt(k):
    ball = geoopt.PoincareBall(torch.tensor(k, dtype=torch.float64))
    u, v = torch.randn(2, 50, 6).double() / 2
    x, y = ball.expmap0(u), ball.expmap0(v)
    assert_close(poincare.exp0(u, k), x)
    assert_close(poincare.log0(x, k), u)
    assert_close(poincare.mobius_add(x, y, k), ball.mobius_add(x, y))
    assert_close(poincare.distance(x, y, k), ball.dist(x, y))


def test_the_hyperboloid_agrees_with_the_ball():
    u, v = torch.randn(2, 50, 6).double() / 2
    x, y = poincare.exp0(u), poincare.exp0(v)
    (stretch_u, m_u), (stretch_v, m_v) = (
        hyperboloid.lift(hyperboloid.squared_norm(w)) for w in (u, v)
    )
    moved = hyperboloid.unlift(*hyperboloid.boost(u * stretch_u, m_u, v * stretch_v, m_v))
    assert_close(moved, poincare.log0(poincare.mobius_add(x, y)))
    assert_close(hyperboloid.unlift(*hyperboloid.lift_halves(u)), poincare.log0(x.view(50, 2, 3)))


@pytest.mark.parametrize(("width", "count"), [(60, 143_448), (40, 95_388), (20, 48_928)])
def test_parameter_counts_on_codex_s_are_the_papers(width, count):
    assert sum(parameter.numel() for parameter in CoPE(2034, 42, width).parameters()) == count


@pytest.mark.parametrize("options", [{"variant": "Z"}, {"curvature": 0}, {"activation": "gelu"}])
def test_wrong_arguments_are_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        CoPE(N, R, D, **options)
