from functools import partial
from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from pyg_kge import fit
from pyg_kge.kernels import fusion, product
from pyg_kge.kernels.adam import RowAdam
from pyg_kge.kernels.dropout import dropout
from pyg_kge.kernels.indexing import sparse_rows
from pyg_kge.kernels.manhattan import distances
from pyg_kge.kernels.product import linear
from pyg_kge.kernels.ranks import count_rivals, place_in_list, top_of_list
from pyg_kge.kernels.short_attention import short_attention
from pyg_kge.nn import DistMult, Objective


@pytest.mark.usefixtures("either_branch")
@pytest.mark.parametrize(
    ("rows", "columns", "width"), [(1, 50, 8), (40, 50, 8), (5, 3, 30), (64, 1027, 4)]
)
def test_the_product_and_its_gradients(rows, columns, width, monkeypatch):
    monkeypatch.setattr(product, "onednn_trains_faster", lambda: True)
    inputs = [
        torch.randn(shape, requires_grad=True)
        for shape in ((rows, width), (columns, width), (columns,))
    ]
    ours, theirs = (torch.autograd.grad(f(*inputs).sin().sum(), inputs) for f in (linear, F.linear))
    assert_close(ours, theirs, rtol=1e-4, atol=1e-4)
    assert_close(linear(*inputs[:2]), F.linear(*inputs[:2]))


@pytest.mark.parametrize("fault", ["missing", "changed", "wrong"])
def test_products_survive_the_loss_of_torchs_private_operator(fault, monkeypatch):
    def broken(x, weight, bias=None):
        if fault == "wrong":
            return x @ weight.T * 2
        raise AttributeError if fault == "missing" else RuntimeError

    monkeypatch.setattr(product, "_product", broken)
    monkeypatch.setattr(product, "has_onednn", product.has_onednn.__wrapped__)
    x, weight = torch.randn(2, 5, 4)
    assert_close(linear(x, weight), x @ weight.T)


def test_sparse_rows_survive_the_loss_of_torchs_private_methods():
    grad = torch.sparse_coo_tensor([[3, 1, 3]], [1.0, 2.0, 4.0], (5,), check_invariants=True)
    public_only = SimpleNamespace(coalesce=grad.coalesce)
    for rows, values in map(sparse_rows, (grad, public_only)):
        assert torch.zeros(5).index_add(0, rows, values).tolist() == [0, 2, 0, 5, 0]


def test_a_function_that_cannot_be_compiled_runs_as_written(monkeypatch):
    def failing(*arguments):
        raise RuntimeError("no C compiler")

    monkeypatch.setattr(fusion, "COMPILED_TYPES", ("cpu",))
    monkeypatch.setattr(torch, "compile", lambda function, dynamic: failing)
    fused, x = fusion.Fused(torch.sin, min_size=4), torch.randn(4)
    with pytest.warns(UserWarning, match="uncompiled: no C compiler"):
        assert torch.equal(fused(x), x.sin())


@pytest.mark.usefixtures("either_branch")
def test_manhattan_distances():
    x, table = torch.randn(7, 10), torch.randn(600, 10)
    with torch.no_grad():
        assert_close(distances(x, table, 1), torch.cdist(x, table, 1))


def test_counting_rivals():
    scores = torch.randint(6, (4, 50)).float()
    scores[2, 3] = torch.nan
    level = torch.tensor([1.0, 2, 3, 4, 5])
    start, skipped = torch.tensor([0, 2, 2, 5, 9]), torch.randperm(50)[:12] + 10
    rest = torch.tensor([0, 0, 1, 2, 3]), level, start, start + 3, skipped, 10
    assert torch.equal(count_rivals(scores, *rest), count_rivals(scores.double(), *rest))


@pytest.mark.parametrize("k", [1, 7, 50, 99])
@pytest.mark.parametrize("levels", [3, 10**6])
def test_a_list_is_a_stable_sort(k, levels):
    scores = torch.randint(levels, (6, 50)).float()
    scores[0, 5:] = -torch.inf
    wanted = scores.sort(dim=1, descending=True, stable=True)
    assert_close(top_of_list(scores, k), (wanted.values[:, :k], wanted.indices[:, :k]))
    assert (place_in_list(scores, wanted.indices[:, k % 50]) == k % 50).all()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_dropout_keeps_the_mean_and_draws_independently(dtype):
    first, second = (
        dropout(torch.ones(400, 500, dtype=dtype), 0.3, True).float() for _ in range(2)
    )
    assert first.mean() == pytest.approx(1, abs=0.01)
    for both in ((first == 0) & (second == 0), (first[:, 1:] == 0) & (first[:, :-1] == 0)):
        assert both.float().mean() == pytest.approx(0.09, abs=0.005)


@pytest.mark.parametrize("shape", [(20, 5), (20,)])
def test_row_adam_equals_sparse_adam(shape):
    start = torch.randn(shape)
    ours, theirs = (torch.nn.Parameter(start.clone()) for _ in range(2))
    optimizers = RowAdam([ours], lr=0.1), torch.optim.SparseAdam([theirs], lr=0.1)
    for _ in range(5):
        grad = torch.sparse_coo_tensor(
            torch.randint(20, (1, 12)), torch.randn(12, *shape[1:]), shape, check_invariants=True
        )
        ours.grad, theirs.grad = grad.clone(), grad.clone()
        for optimizer in optimizers:
            optimizer.step()
    assert_close(ours, theirs)


@pytest.mark.parametrize("smoothing", [0.0, 0.1])
@pytest.mark.parametrize("scale", [10, 30, 300])  # At the larger two, probabilities underflow.
@pytest.mark.usefixtures("either_branch")
def test_the_softmax_loss_equals_torchs(smoothing, scale):
    model, index = DistMult(30, 2, 8), torch.arange(10)
    model.node_emb.weight.data.mul_(scale)
    query = model.encode(index, index % 4)
    ours = (
        Objective(label_smoothing=smoothing)
        .by_query(partial(model.score, query), index + 5, 30)
        .mean()
    )
    theirs = F.cross_entropy(model.score(query), index + 5, label_smoothing=smoothing)
    assert_close(ours, theirs)
    assert_close(
        *(
            torch.autograd.grad(loss, model.node_emb.weight, retain_graph=True)
            for loss in (ours, theirs)
        ),
        rtol=1e-4,
        atol=1e-4,
    )


def test_sampled_softmax_learns_the_true_distribution():
    share = torch.tensor([0.6, 0.25, 0.1, 0.05])
    model, zeros = DistMult(4, 1, 4), torch.zeros(64, dtype=torch.long)
    objective, optimizer = (
        Objective(negatives=8, target_frequency=share),
        torch.optim.Adam(model.parameters(), 0.01),
    )
    for _ in range(500):
        optimizer.zero_grad()
        objective.by_query(
            partial(model.score, model.encode(zeros, zeros)), share.multinomial(64, True), 4
        ).mean().backward()
        optimizer.step()
    assert_close(model.score(model.encode(zeros, zeros))[0].softmax(0), share, atol=0.05, rtol=0)


@pytest.mark.parametrize("options", [{}, {"variant": "C"}, {"sparse": True}])
def test_threads_change_nothing(options, example, monkeypatch):
    monkeypatch.setattr("pyg_kge.training.loop.SERIAL_NODES", 0)
    results = []
    for threads in (2, 1):
        torch.set_num_threads(threads)
        run = fit("cope", example, preset="paper", epochs=1, hidden_channels=8, **options)
        results.append((run.model.state_dict(), run.metrics["test"]["mean_rank"]))
    assert_close(*results, rtol=1e-3, atol=1e-4)


def test_short_attention_equals_torchs_with_the_same_dropout():
    q_bounds, kv_bounds = [0, 2, 3, 6], [0, 4, 5, 8]
    q, kv = torch.randn(6, 2, 5, requires_grad=True), torch.randn(8, 2, 2, 5, requires_grad=True)
    keep, parts = 2.0 * (torch.rand(6, 2, 4) < 0.7), []
    for i in range(3):
        rows, (key, value) = slice(*q_bounds[i : i + 2]), kv[slice(*kv_bounds[i : i + 2])].unbind(1)
        weights = (torch.einsum("ihc,jhc->ihj", q[rows], key) / 5**0.5).softmax(2)
        parts.append(torch.einsum("ihj,jhc->ihc", weights * keep[rows, :, : len(key)], value))
    ours = short_attention(q, kv, torch.tensor(q_bounds), torch.tensor(kv_bounds), keep)
    wanted, slope = torch.cat(parts), torch.randn(6, 2, 5)
    assert_close(ours, wanted)
    assert_close(*(torch.autograd.grad(out, (q, kv), slope) for out in (ours, wanted)))
