import copy

import pytest
import torch
from conftest import TINY_RIQ, make_graph
from torch.testing import assert_close
from torch_geometric.nn.kge import KGEModel

from pyg_kge import RiQKGC, evaluate, fit
from pyg_kge.data.triples import select, with_inverses
from pyg_kge.nn import Objective, packing, quaternion, riq_kgc
from pyg_kge.nn.inference import inference
from pyg_kge.nn.riq_weights import ABLATIONS
from pyg_kge.recipes.settings import Settings
from pyg_kge.training.optimizers import HittERAdamax, Optimizer


def build(graph, width=16, **options):
    edges = graph.train.edge_index, graph.train.edge_type
    return RiQKGC(graph.num_nodes, graph.num_relations, width, *edges, **TINY_RIQ | options)


@pytest.mark.usefixtures("either_branch")
@pytest.mark.parametrize(
    "options",
    [
        *({"ablation": ablation} for ablation in ABLATIONS),
        {"normalize": True, "loop_bias": True, "shortcut": True, "output_penalty": 0.5},
        {"hop_bias": True},
        {"num_neighbors": 2},
        {
            "hop_sizes": [20, 30, 40]
        },  # A GPU takes these means from a product, and fewer by gathering.
        {"num_neighbors": 70},  # Longer than a tile.
    ],
    ids=str,
)
def test_the_packed_model_equals_the_equations(options, example):
    quiet = {"dropout": 0, "embedding_dropout": 0, "neighbor_dropout": 0}
    sizes = {"layers": [2, 2, 2], "num_neighbors": 9, "source_noise": [0.3, 0.2, 0.2]}
    model = build(example, **sizes | quiet | options)
    model.objective = Objective(regularization=0.1, label_smoothing=0.1)
    for parameter in model.parameters():
        parameter.data.add_(torch.randn_like(parameter) / 5)
    plain, batch = copy.deepcopy(model), [index[::40] for index in example.triples("train")]
    torch.manual_seed(1)
    (ours := model.loss(*batch)).backward()
    torch.manual_seed(1)
    (wanted := riq_kgc.reference_loss(plain, *batch)).backward()
    assert_close(ours, wanted)
    grads = [{name: p.grad for name, p in one.named_parameters()} for one in (model, plain)]
    assert_close(*grads, rtol=1e-3, atol=1e-5)

    # A hub's queries would overflow a training step's slots. Evaluation drops none of them.
    hubs = example.degrees.topk(20).indices
    with inference(model):
        for head, rel in (batch[:2], (hubs, hubs % 20), batch[:2]):
            wanted = riq_kgc.reference_scores(model, head, rel)
            assert_close(model.score(model.encode(head, rel)), wanted, rtol=1e-4, atol=1e-4)


def test_a_masked_or_replaced_source_enters_nowhere():
    graph = make_graph(6, 2, train=[(0, 0, 1), (0, 1, 2), (2, 1, 3), (3, 1, 4), (5, 0, 5)])
    query = torch.tensor([[0, 0, 1]] * 64).T
    for noise in ([1, 0, 0], [0, 1, 0], [0, 0, 1]):
        model = build(graph, source_noise=noise, shortcut=True)
        encoded = model.encode(*query)
        (encoded.vector.square().sum() + encoded.recovered.square().sum()).backward()
        moved = model.node_emb.weight.grad.abs().sum(1) > 0
        assert moved.tolist() == [noise[2] == 1, False, True, True, True, False]


def test_training_draws_neighbours_evenly_and_evaluation_keeps_one_list():
    graph = make_graph(11, 1, train=[(0, 0, tail) for tail in range(1, 11)])
    model, query = (
        build(graph, num_neighbors=3, neighbor_dropout=0),
        torch.tensor([[0, 0, 1]] * 3000),
    )

    def uses(target):
        edge, live = model.first_hop(query[:, 0], query[:, 1], target)
        assert (live.sum(1) == 3).all()
        return model.neighborhoods.adjacency.neighbor[edge[live]].bincount(minlength=11)

    drawn = uses(query[:, 2])
    assert drawn[:2].sum() == 0 and (drawn[2:] - 1000).abs().max() < 100
    model.eval()
    assert (uses(None) > 0).sum() == 3


def test_route_dropout_hides_a_route_whole():
    chains = [(0, 0, 1), (1, 0, 2), (2, 0, 3), (0, 0, 4), (4, 0, 5), (5, 0, 6)]
    model, source = (
        build(make_graph(7, 1, train=chains), route_dropout=0.5),
        torch.zeros(200).long(),
    )
    entity, live = model.far_hops(source, source, None)
    seen = {frozenset(row[shown].tolist()) for row, shown in zip(entity, live)}
    assert {len(one & {2, 3}) for one in seen} == {0, 2} and len(seen) == 4
    assert torch.equal(model.eval().far_hops(source, source, None)[1], entity >= 0)


@pytest.mark.parametrize(
    ("ablation", "lowest", "highest"), [(None, 0.95, 1), ("w/o-allN", 0, 0.45)]
)
def test_a_rule_that_only_a_neighbour_reveals(ablation, lowest, highest):
    """People are citizens where their city is. A newcomer's only edge is never trained on."""
    lives = [(person, 0, 64 + person % 4) for person in range(64)]
    citizens = [(person, 1, 68 + person % 4) for person in range(64)]
    graph = make_graph(72, 2, train=lives + citizens[:32], test=citizens[32:])
    quiet = {"dropout": 0, "embedding_dropout": 0, "neighbor_dropout": 0, "recovery_weight": 0}
    model = build(
        graph,
        32,
        layers=[1, 1, 1],
        hop_sizes=[0, 0, 0],
        source_noise=[0.5, 0.3, 0],
        ablation=ablation,
        **quiet,
    )
    optimizer = torch.optim.Adam(model.parameters(), lr=0.001)
    for _ in range(120):
        optimizer.zero_grad()
        model.loss(*torch.tensor(citizens[:32]).T).backward()
        optimizer.step()
    assert lowest <= evaluate(model, graph, side="tail").hits[1] <= highest


def test_adamax_is_hitters():
    """No bias correction, decoupled decay, and each tensor clipped on its own."""
    weights = [torch.nn.Parameter(torch.ones(1)) for _ in range(2)]
    optimizer = HittERAdamax([{"params": weights}], Settings(weight_decay=0.5, clip=1.0, eps=1e-6))
    wanted, mean, peak = torch.ones(2), torch.zeros(2), torch.zeros(2)
    for grads in torch.tensor([[30.0, 0.5], [0.2, -0.1], [-4.0, 0.3]]):
        for weight, grad in zip(weights, grads):
            weight.grad = grad[None].clone()
        optimizer.param_groups[0]["lr"] = 0.1
        optimizer.step()
        mean = 0.9 * mean + 0.1 * grads.clamp(-1, 1)
        peak = torch.maximum(0.999 * peak, grads.clamp(-1, 1).abs())
        wanted = wanted - 0.1 * (mean / (peak + 1e-6) + 0.5 * wanted)
        assert_close(torch.cat(weights).detach(), wanted)


def test_overflow_shortens_the_longest_lists_first():
    live = torch.arange(6) < torch.tensor([[6], [1], [0], [5]])
    slots = packing.fill_slots(live, 7)
    assert slots.counts.tolist() == [3, 1, 0, 3]
    assert slots.cell.tolist() == [0, 1, 2, 6, 18, 19, 20]
    assert packing.fill_slots(live, 14).query.tolist() == [0] * 6 + [1] + [3] * 5 + [4, 4]


@pytest.mark.parametrize("rate", [0.0, 0.5])
def test_the_slots_hold_nearly_every_batch_with_little_to_spare(rate, example):
    model = build(example, num_neighbors=12, neighbor_dropout=rate)
    queries, slots = with_inverses(*example.triples("train"), 10), model.neighbor_counts.slots(512)
    batches = (select(queries, torch.randint(len(queries[0]), (512,))) for _ in range(200))
    needed = torch.stack([model.first_hop(*batch)[1].sum() for batch in batches]).float()
    assert (needed > slots).float().mean() < 0.02 and slots < 1.12 * needed.mean()


def test_hamilton_product():
    one, i, j, k = torch.eye(4)
    assert_close(
        quaternion.hamilton(torch.stack([i, j, k, i]), torch.stack([j, k, i, i])),
        torch.stack([k, i, j, -one]),
    )
    p, q = torch.randn(2, 5, 12)
    assert_close(quaternion.hamilton(p, quaternion.normalize(q)).norm(dim=1), p.norm(dim=1))


def test_pygs_test_encodes_a_query_once_a_chunk(example):
    model, sequences = build(example).eval(), []
    model.decoder.register_forward_hook(
        lambda module, inputs, output: sequences.append(len(output))
    )
    KGEModel.test(
        model, *(index[:2] for index in example.triples("test")), batch_size=100, log=False
    )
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
    monkeypatch.setattr("pyg_kge.data.hops.find_spec", lambda name: None)
    with pytest.raises(ImportError, match=r"--no-build-isolation \".\[sparse\]\""):
        build(example, sampler="neighbor_loader")


def test_each_fine_tuning_stage_moves_only_its_own_weights(example, monkeypatch):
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
