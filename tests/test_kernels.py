import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from pyg_kge import fit
from pyg_kge.nn import DistMult, Objective
from pyg_kge.nn.kernels.adam import RowAdam
from pyg_kge.nn.kernels.counting import count_rivals
from pyg_kge.nn.kernels.dropout import dropout
from pyg_kge.nn.kernels.manhattan import distances
from pyg_kge.nn.kernels.product import linear


@pytest.mark.parametrize(("rows", "columns", "width"), [(1, 50, 8), (40, 50, 8), (5, 3, 30)])
def test_the_product_and_its_gradients(rows, columns, width):
    inputs = [torch.randn(shape, requires_grad=True) for shape in ((rows, width), (columns, width), (columns,))]
    ours, theirs = (torch.autograd.grad(f(*inputs).sin().sum(), inputs) for f in (linear, F.linear))
    assert_close(ours, theirs, rtol=1e-4, atol=1e-4)


def test_manhattan_distances():
    x, table = torch.randn(7, 10), torch.randn(600, 10)
    with torch.no_grad():
        assert_close(distances(x, table, 1), torch.cdist(x, table, 1))


def test_counting_rivals():
    scores = torch.randint(6, (4, 50)).float()
    scores[2, 3] = torch.nan
    level = torch.tensor([1.0, 2, 3, 4, 5])
    start, skipped = torch.tensor([0, 2, 2, 5, 9]), torch.randperm(80)[:12]
    rest = torch.tensor([0, 0, 1, 2, 3]), level, level, start, start + 3, skipped, 10
    assert torch.equal(count_rivals(scores, *rest), count_rivals(scores.double(), *rest))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_dropout_keeps_the_mean_and_draws_independently(dtype):
    first, second = (dropout(torch.ones(400, 500, dtype=dtype), 0.3, True).float() for _ in range(2))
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
def test_the_softmax_loss_equals_torchs(smoothing):
    model, index = DistMult(30, 2, 8), torch.arange(10)
    model.node_emb.weight.data.mul_(10)
    query = model.encode(index, index % 4)
    ours = Objective(label_smoothing=smoothing).by_query(model, query, index + 5).mean()
    theirs = F.cross_entropy(model.score(query), index + 5, label_smoothing=smoothing)
    assert_close(ours, theirs)
    assert_close(*(torch.autograd.grad(loss, model.node_emb.weight, retain_graph=True) for loss in (ours, theirs)))


def test_sampled_softmax_learns_the_true_distribution():
    share = torch.tensor([0.6, 0.25, 0.1, 0.05])
    model, zeros = DistMult(4, 1, 4), torch.zeros(64, dtype=torch.long)
    objective, optimizer = Objective(negatives=8, target_share=share), torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(500):
        optimizer.zero_grad()
        objective.by_query(model, model.encode(zeros, zeros), share.multinomial(64, True)).mean().backward()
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
