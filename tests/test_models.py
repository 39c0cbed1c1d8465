"""One suite for every model."""

import copy

import pytest
import torch
from conftest import NAMES, TINY_PATHNET, TINY_RIQ, needs_cuda, same_weights, small
from torch.testing import assert_close
from torch_geometric.nn import kge
from torch_geometric.nn.kge.loader import KGTripletLoader

from pyg_kge import datasets, evaluate, fit, load, nn
from pyg_kge.nn.adapters import ForwardAdapter, as_scorer
from pyg_kge.nn.inference import inference

DEVICES = ["cpu", pytest.param("cuda", marks=needs_cuda)]
BUILDERS = {
    "cope": lambda n, r, edges: nn.CoPE(n, r, 16),
    "cope-extended": lambda n, r, edges: nn.CoPE(
        n, r, 16, gates=True, loop_bias=True, learn_curvature=True
    ),
    "cope-a": lambda n, r, edges: nn.CoPE(n, r, 16, "A"),
    "cope-c": lambda n, r, edges: nn.CoPE(n, r, 16, "C"),
    "cope-m": lambda n, r, edges: nn.CoPE(n, r, 16, "M"),
    "coee": lambda n, r, edges: nn.CoEE(n, r, 16, loop_bias=True),
    "riq-kgc": lambda n, r, edges: nn.RiQKGC(n, r, 16, *edges, **TINY_RIQ),
    "riq-kgc-extended": lambda n, r, edges: nn.RiQKGC(
        n, r, 16, *edges, loop_bias=True, shortcut=True, hop_bias=True, **TINY_RIQ
    ),
    "transe": lambda n, r, edges: nn.TransE(n, r, 18),
    "distmult": lambda n, r, edges: nn.DistMult(n, r, 16),
    "complex": lambda n, r, edges: nn.ComplEx(n, r, 16),
    "rotate": lambda n, r, edges: nn.RotatE(n, r, 16),
    "paths": lambda n, r, edges: nn.Paths(n, r, *edges),
    "pathnet": lambda n, r, edges: nn.PathNet(
        n, r, edge_index=edges[0], edge_type=edges[1], **TINY_PATHNET
    ),
    "blend": lambda n, r, edges: nn.Blend(
        n, r, [nn.CoPE(n, r, 8), kge.ComplEx(n, r, 8), nn.Paths(n, r, *edges)]
    ),
}
STOCK = [
    (kge.TransE, {}),
    (kge.TransE, {"p_norm": 2}),
    (kge.DistMult, {}),
    (kge.ComplEx, {}),
    (kge.RotatE, {}),
]


@pytest.fixture(params=BUILDERS)
def model(request, example):
    edges = example.train.edge_index, example.train.edge_type
    built = BUILDERS[request.param](example.num_nodes, example.num_relations, edges)
    with torch.no_grad():
        for parameter in built.parameters():
            parameter.add_(torch.randn_like(parameter) / 10)
    return built


@pytest.mark.usefixtures("either_branch")
@pytest.mark.parametrize("device", DEVICES)
def test_every_way_of_scoring_agrees(model, example, device):
    head, rel = (
        torch.randint(example.num_nodes, (6,)),
        torch.randint(2 * example.num_relations, (6,)),
    )
    own, shared = torch.randint(example.num_nodes, (6, 5)), torch.randint(example.num_nodes, (9,))
    pointwise = model.eval()(head[:, None], rel[:, None], torch.arange(example.num_nodes))
    model.to(device)

    def check():
        query = model.encode(head.to(device), rel.to(device))
        cases = [
            slice(None),
            slice(10, 30),
            shared.to(device),
            own.to(device),
            own[:, :1].to(device),
        ]
        wanted = [
            pointwise,
            pointwise[:, 10:30],
            pointwise[:, shared],
            pointwise.gather(1, own),
            pointwise.gather(1, own[:, :1]),
        ]
        assert_close(
            [model.score(query, case).cpu() for case in cases], wanted, rtol=1e-4, atol=1e-4
        )

    check()
    with inference(model):
        check()
        check()  # Now from what it remembers.


@pytest.mark.parametrize("device", DEVICES)
def test_an_unmodified_pyg_script_learns(model, example, device):
    triples = [index.to(device) for index in example.triples("train")]
    model.to(device).reset_parameters()
    split = "valid" if isinstance(model, nn.PathNet) else "train"  # It can see the training facts.
    before = evaluate(model, example, split).mrr
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    assert isinstance(model.loader(*triples), KGTripletLoader)
    for _ in range(8):
        for batch in KGTripletLoader(*triples, batch_size=128, shuffle=True):
            optimizer.zero_grad()
            model.loss(*batch).backward()
            optimizer.step()
    assert evaluate(model, example, split).mrr > 1.5 * before
    assert model.training


def test_test_equals_pygs_own(model, example):
    triples = [index[:12] for index in example.triples("test")]
    ours = model.test(*triples, batch_size=100, k=30, log=False)
    assert ours == pytest.approx(
        kge.KGEModel.test(model.eval(), *triples, batch_size=100, k=30, log=False)
    )


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=["kernels", "torch"])
def test_no_tensor_is_made_on_the_default_device(model, example, dtype):
    model.to(dtype)
    triples, wanted = example.triples("valid"), evaluate(model, example).mrr
    with torch.device("meta"):
        loss = model.loss(*next(iter(model.loader(*triples, batch_size=16, shuffle=True))))
        loss.backward()
        model.test(*triples, batch_size=100)
        assert evaluate(model, example).mrr == wanted
        evaluate(model, example, chunk_size=100, candidates="seen")
    assert loss.isfinite()


def test_indices_out_of_range_are_named(model, example):
    zero = torch.zeros(1, dtype=torch.long)
    with pytest.raises(IndexError, match="tail_index 254 is out of range"):
        model(zero, zero, zero + example.num_nodes)
    with pytest.raises(IndexError, match="head_index -1"):
        model(zero - 1, zero, zero)
    with pytest.raises(IndexError, match="rel_type 10"):
        model.loss(zero, zero + example.num_relations, zero)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", NAMES)
def test_a_saved_run_gives_the_same_answers_on_a_cpu(name, device, example, tmp_path):
    run = fit(name, example, out=tmp_path, epochs=2, device=device, **small(name))
    again = load(tmp_path)
    assert same_weights(copy.deepcopy(run.model).cpu(), again.model) and again.graph == example
    assert evaluate(again.model, again.graph).mrr == pytest.approx(
        run.metrics["test"]["mrr"], abs=1e-3 * (device != "cpu")
    )
    assert len(again.predict("Lisbon", "located_in")) == 10


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(
    "settings",
    [
        {"negatives": 32, "precision": "bfloat16"},
        {"loss": "bce", "negatives": 4},
        {"loss": "margin", "negatives": 4},
        {"loss": "adversarial"},
    ],
)
@pytest.mark.parametrize("device", DEVICES)
def test_every_model_takes_every_objective(name, settings, device, example):
    history = fit(
        name, example, epochs=3, test=False, device=device, **small(name), **settings
    ).history
    assert history[-1]["loss"] < history[0]["loss"]


@pytest.mark.parametrize(("cls", "options"), STOCK)
def test_pygs_models_rank_as_their_own_forward_scores(cls, options, example):
    model = cls(example.num_nodes, example.num_relations, 18, **options)
    fast, general = as_scorer(model), ForwardAdapter(model)
    head, rel = torch.arange(20), torch.arange(20)
    assert not isinstance(fast, ForwardAdapter)
    with inference(fast):
        assert_close(
            fast.score(fast.encode(head, rel)),
            general.score(general.encode(head, rel)),
            rtol=1e-4,
            atol=1e-5,
        )
        by_relation = fast.score_relations(*fast.entity_embeddings()[:40].split(20))
        assert_close(
            by_relation, fast(head[:, None], rel, head[:, None] + 20), rtol=1e-4, atol=1e-5
        )


@pytest.mark.parametrize("base", [kge.DistMult, nn.CoPE])
def test_a_subclass_with_its_own_forward_is_scored_by_it(base, example):
    class Reversed(base):
        def forward(self, head_index, rel_type, tail_index):
            return -super().forward(head_index, rel_type, tail_index)

    plain, reversed_ = (
        cls(example.num_nodes, example.num_relations, 8) for cls in (base, Reversed)
    )
    reversed_.load_state_dict(plain.state_dict())
    ranks = [evaluate(one, example, filtered=False).ranks for one in (plain, reversed_)]
    assert (sum(ranks) - (example.num_nodes + 1)).abs().mean() < 0.05
    before = evaluate(reversed_, example, "valid").mrr
    run = fit(reversed_, example, epochs=15, lr=0.05, batch_size=256, loss="bce", negatives=8)
    assert run.metrics["valid"]["mrr"] > 2 * before


@pytest.mark.parametrize(
    "options", [{}, {"shuffle": True}, {"drop_last": True}, {"sampler": [5, 3, 9]}]
)
def test_the_loader_yields_what_pygs_does(options):
    triples = datasets.load("example").triples("valid")
    loaders = (
        make(*triples, batch_size=50, **options)
        for make in (nn.CoPE(300, 10, 4).loader, KGTripletLoader)
    )
    ours, theirs = ([torch.stack(batch, 1) for batch in loader] for loader in loaders)
    assert list(map(len, ours)) == list(map(len, theirs))
    assert sorted(torch.cat(ours).tolist()) == sorted(torch.cat(theirs).tolist())
    assert torch.equal(ours[0], theirs[0]) != ("shuffle" in options)
