import pytest
import torch
from conftest import TINY_RIQ
from torch.testing import assert_close
from torch_geometric.nn.kge import KGEModel

from benchmarks.plain_riq import PlainRiQ
from pyg_kge import RiQKGC, fit
from pyg_kge.nn import Objective, quaternion
from pyg_kge.nn.riq_kgc import ABLATIONS


def build(graph, width=16, **options):
    edges = graph.train.edge_index, graph.train.edge_type
    return RiQKGC(graph.num_nodes, graph.num_relations, width, *edges, **TINY_RIQ | options)


@pytest.mark.parametrize("ablation", ABLATIONS)
def test_packed_equals_plain(ablation, example):
    quiet = {"dropout": 0, "embedding_dropout": 0, "neighbor_dropout": 0}
    model = build(example, ablation=ablation, layers=[2, 2, 2], num_neighbors=9, source_noise=[0.3, 0.2, 0.2], **quiet)
    model.objective = Objective(regularization=0.1, label_smoothing=0.1)
    for parameter in model.parameters():
        parameter.data.add_(torch.randn_like(parameter) / 5)
    plain, batch = PlainRiQ(model), [index[::40] for index in example.triples("train")]
    losses = []
    for one in (model, plain):
        torch.manual_seed(1)
        losses.append(one.loss(*batch))
        losses[-1].backward()
    assert_close(*losses)
    grads = PlainRiQ.translate({name: parameter.grad for name, parameter in model.named_parameters()})
    assert_close(grads, {name: p.grad for name, p in plain.named_parameters()}, rtol=1e-3, atol=1e-5)
    with model.frozen():
        assert_close(model.score(model.encode(*batch[:2])), plain.eval()(*batch[:2]), rtol=1e-4, atol=1e-4)


def test_hamilton_product():
    one, i, j, k = torch.eye(4)
    assert_close(
        quaternion.hamilton(torch.stack([i, j, k, i]), torch.stack([j, k, i, i])), torch.stack([k, i, j, -one])
    )
    p, q = torch.randn(2, 5, 12)
    assert_close(quaternion.hamilton(p, quaternion.normalize(q)).norm(dim=1), p.norm(dim=1))


def test_pygs_test_encodes_a_query_once_a_chunk(example):
    model, sequences = build(example).eval(), []
    model.decoder.register_forward_hook(lambda module, inputs, output: sequences.append(len(output)))
    KGEModel.test(model, *(index[:2] for index in example.triples("test")), batch_size=100, log=False)
    assert sequences == [1] * 6


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"width": 18}, "divisible by 4"),
        ({"heads": 3}, "divisible by heads"),
        ({"sparse": True}, "sparse=True"),
        ({"sampler": "walks"}, "Unknown sampler"),
        ({"ablation": "none"}, "Unknown ablation"),
    ],
)
def test_wrong_use_is_named(options, message, example):
    with pytest.raises(ValueError, match=message):
        build(example, **options)


def test_a_missing_or_wrong_graph_is_named(example):
    with pytest.raises(ValueError, match="edge_index=graph.train.edge_index"):
        RiQKGC(5, 2, 16)
    with pytest.raises(IndexError, match="edge_index 253 is out of range"):
        RiQKGC(5, 20, 16, example.train.edge_index, example.train.edge_type)


def test_the_missing_extra_is_named(example, monkeypatch):
    monkeypatch.setattr("pyg_kge.data.neighborhoods.find_spec", lambda name: None)
    with pytest.raises(ImportError, match=r"--no-build-isolation \".\[sparse\]\""):
        build(example, sampler="neighbor_loader")


def test_each_fine_tuning_stage_moves_only_its_own_weights(example, monkeypatch):
    from pyg_kge.training.optimizers import Optimizer

    moved, step = [], Optimizer.step

    def watch(self, lr):
        names = {name for name, parameter in model.named_parameters() if parameter.grad is not None}
        moved.append((names, lr))
        step(self, lr)

    monkeypatch.setattr(Optimizer, "step", watch)
    model = build(example)
    run = fit(model, example, preset="paper", epochs=2, fine_tune_epochs=1, batch_size=2000)
    assert [line["stage"] for line in run.history] == [0, 0, 1, 2]
    every = {name for name, _ in model.named_parameters()}
    assert moved[0][0] == every
    assert moved[2:] == [
        (every - {"node_emb.weight", "rel_emb.weight"}, 3e-3),
        ({"output.weight", "output.bias"}, 1e-3),
    ]
    assert all(parameter.requires_grad for parameter in model.parameters())
