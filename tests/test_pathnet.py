"""The path network: its kernels, its loss, its cost and its attributions."""

import pytest
import torch
from conftest import TINY_PATHNET, facts, make_graph, needs_cuda
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

from pyg_kge import PathNet, blend, evaluate, fit, nn
from pyg_kge.data.triples import select, with_inverses
from pyg_kge.nn import pathnet_loss
from pyg_kge.ranking import Predictor


def perturbed(graph, **options):
    model = PathNet.from_graph(graph, **(TINY_PATHNET | options))
    for parameter in model.parameters():
        parameter.data += torch.randn_like(parameter) / 4
    return model


def queries(graph, count=20):
    chosen = select(graph.triples("train"), torch.randperm(graph.train.num_edges)[:count])
    return with_inverses(*chosen, graph.num_relations)


def gradients(model, loss):
    return torch.autograd.grad(loss, list(model.parameters()), materialize_grads=True)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_cuda)])
@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("sizes", [{}, {"num_senders": 300, "edge_budget": 5000}])
def test_the_kernels_give_the_torch_paths_numbers(example, as_accelerator, sizes, threads, device):
    model, batch = perturbed(example, **sizes), queries(example)
    weights = torch.randn(40, example.num_nodes) * (torch.rand(40, example.num_nodes) < 0.3)

    def run(device):
        query = model.to(device).encode(*(index.to(device) for index in batch))
        scores = model.score(query).cpu()
        reached = [layer.entity.cpu() for layer in query.layers]
        return reached, scores, [x.cpu() for x in gradients(model, (scores * weights).mean())]

    torch.set_num_threads(threads)
    try:
        by_kernels = run("cpu")
    finally:
        torch.set_num_threads(1)
    as_accelerator()
    assert_close(by_kernels, run(device), rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("negatives", [None, 20_000])
def test_the_loss_and_its_gradient_are_the_filtered_softmaxs(example, negatives, monkeypatch):
    monkeypatch.setattr(pathnet_loss, "RIVALS", 5000)
    model, (source, rel, target) = perturbed(example), queries(example, 8)
    model.objective = nn.Objective(negatives=negatives)
    known = set(zip(*(x.tolist() for x in with_inverses(*example.triples("train"), 10))))
    is_other_answer = torch.tensor(
        [
            [(s, r, e) in known and e != t for e in range(example.num_nodes)]
            for s, r, t in zip(source.tolist(), rel.tolist(), target.tolist())
        ]
    )
    assert is_other_answer.any()
    scores = model.score(model.encode(source, rel, target)).masked_fill(is_other_answer, -torch.inf)
    plain = torch.nn.functional.cross_entropy(scores, target)
    ours = model.query_loss(model.encode(source, rel, target), target)
    assert_close(ours, plain, rtol=0, atol=0.03 if negatives else 1e-5)
    found, wanted = (torch.cat([g.flatten() for g in gradients(model, x)]) for x in (ours, plain))
    assert (found - wanted).norm() < 0.05 * wanted.norm()


def test_a_query_whose_every_candidate_is_an_answer_has_no_loss():
    graph = make_graph(2, 1, train=[(0, 0, 0), (0, 0, 1), (1, 0, 0), (1, 0, 1)])
    model = perturbed(graph)
    loss = model.loss(*graph.triples("train"))
    assert loss == 0 and all(grad.isfinite().all() for grad in gradients(model, loss))


def test_encoding_only_the_profiles_reached_changes_nothing(example):
    model, batch = perturbed(example, edge_budget=3), queries(example, 2)
    few, candidates = model.encode(*batch), torch.randint(example.num_nodes, (4, 30))
    many = model.encode(*(index.repeat(50) for index in batch))
    assert many.profiles.encodes_all and not few.profiles.encodes_all
    assert_close(model.score(few, candidates), model.score(many, candidates.repeat(50, 1))[:4])


def test_unreached_entities_with_one_profile_tie_in_any_blocks(example):
    model = perturbed(example, hidden_channels=4, edge_budget=4)
    whole = evaluate(model, example).ranks
    assert (whole % 1 != 0).any()
    assert torch.equal(evaluate(model, example, batch_size=16, chunk_size=40).ranks, whole)


class LargestTensor(TorchDispatchMode):
    size = 0

    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        result = operator(*arguments, **(options or {}))
        if isinstance(result, torch.Tensor) and not operator.is_view:
            self.size = max(self.size, result.numel())
        return result


def test_a_steps_tensors_follow_the_budget_whatever_the_hub():
    sizes = []
    for leaves in (20_000, 200_000):
        leaf = torch.arange(1, leaves)
        triples = torch.zeros_like(leaf), leaf % 2, leaf
        model = PathNet(leaves, 2, 8, torch.stack(triples[::2]), triples[1], 3, 6, 30)
        model.objective = nn.Objective(negatives=16)
        with LargestTensor() as largest:
            model.loss(*select(triples, slice(4))).backward()
        sizes.append(largest.size)
    assert sizes[0] == sizes[1] < 20_000


def two_sided(groups=40):
    """In each group, four genes have four terms. Only three steps join a held-out pair."""
    pairs = [
        (8 * g + i, 0, 8 * g + 4 + j) for g in range(groups) for i in range(4) for j in range(4)
    ]
    return make_graph(
        8 * groups, 1, train=[p for i, p in enumerate(pairs) if i % 16], valid=pairs[::16]
    )


def test_it_learns_on_a_two_sided_graph_and_names_the_three_steps():
    graph = two_sided()
    run = fit("pathnet", graph, epochs=3, **TINY_PATHNET)
    assert run.metrics["valid"]["mrr"] > 0.9
    assert evaluate(run.model, graph, "train").mrr == 1
    known = run.score([("e0", "r0", "e5")], explain=True)["attributions"][0]
    assert [found["paths"] for found in known] == [[[["e0", "r0", "e5"]]]]
    row = run.score([("e0", "r0", "e4")], explain=True).iloc[0]
    assert row["from_network"] == pytest.approx(row["score"], abs=1e-4) and row["attributions"]
    for found in row["attributions"]:
        (path,) = found["paths"]
        assert len(path) == 3 and path[0][0] == "e0" and path[2][2] == "e4"
        assert set(map(tuple, path)) <= facts(graph, "train")


def test_the_prior_finds_a_relations_usual_answer_before_any_training():
    """Each relation has one answer, and no path leads there from the entity that asks."""
    count = 30
    train = [(count + 5 * r + i, r, r) for r in range(count) for i in range(5)]
    graph = make_graph(6 * count + 1, count, train=train)
    rel = torch.arange(count)
    stranger = torch.full_like(rel, 6 * count)

    def found(prior):
        model = PathNet.from_graph(graph, popularity_prior=prior)
        scores = model.score(model.encode(stranger, rel))
        return int((scores[:, :count].argmax(1) == rel).sum())

    assert found(False) < count / 3 and found(True) > 2 * count / 3


def test_a_blends_parts_add_up_and_the_command_calls_attributions_so(example, command, tmp_path):
    parts = [fit("pathnet", example, epochs=2, **TINY_PATHNET), fit("paths", example, epochs=2)]
    run = blend(parts, out=tmp_path / "blend")
    with torch.inference_mode():
        frame = run.predict("Lisbon", "located_in", k=3, explain=True)
    total = frame["from_paths"] + frame["from_popularity"] + frame["from_network"]
    assert total.tolist() == pytest.approx(frame["score"].tolist(), abs=1e-3)
    query = "predict", "blend", "--head", "Lisbon", "--relation", "located_in", "--explain"
    printed = command(*query)
    assert "    network: " in printed and "not terms of the score" in printed
    command(*query, "--out", "rows.csv")
    assert "network: " in (tmp_path / "rows.csv").read_text()


def test_a_repeated_query_is_encoded_once_and_an_empty_batch_is_allowed(example):
    model, same = perturbed(example), torch.full((500,), 3)
    assert len(model.encode(same, same).layers[0].entity) == 1
    assert model(same[:0], same[:0], same[:0]).shape == (0,)


def test_explaining_leaves_no_gradient(example):
    model = perturbed(example)
    Predictor(model, example).predict("Lisbon", "located_in", k=1, explain=True)
    assert all(parameter.grad is None for parameter in model.parameters())


def test_short_epochs_go_through_the_triples_before_any_repeats(example):
    seen = []

    class Watched(nn.DistMult):
        def loss(self, *triples):
            seen.extend(example.keys(triples).tolist())
            return super().loss(*triples)

    run = fit(Watched, example, epochs=4, epoch_size=256, batch_size=64, hidden_channels=4)
    assert len(run.history) == 4 and len(seen) == len(set(seen)) == 1024
