"""The jobs that time ranking and prediction."""

from functools import partial

import torch
from torch.testing import assert_close
from torch_geometric.nn import kge

from pyg_kge import CoPE, evaluate
from pyg_kge.data.triples import select
from pyg_kge.kernels.product import linear
from pyg_kge.nn import cope, riq_kgc
from pyg_kge.nn.adapters import as_scorer
from pyg_kge.nn.inference import inference
from pyg_kge.ranking import Predictor
from pyg_kge.ranking.evaluation import rank_triples
from pyg_kge.ranking.known import KnownAnswers

from . import peers
from .jobs import DIMENSION, by_size, counting
from .timing import Job
from .training import paper_riq_kgc

OURS = ("pyg_kge",)


def bare_products(setup, graph):
    queries = torch.randn(4096, DIMENSION, device=setup.device)
    table = torch.randn(graph.num_nodes, DIMENSION, device=setup.device)
    outputs = {size: queries.new_empty(size, graph.num_nodes) for size in (128, 1024)}

    def by_torch(size):
        for batch in queries.split(size):
            torch.mm(batch, table.T, out=outputs[size])

    @torch.no_grad()
    def by_onednn(size):
        for batch in queries.split(size):
            for block in table.split(2**21 // size):
                linear(batch, block)

    products = {"bare product": by_size(outputs, 4096, by_torch)}
    if not setup.on_gpu:
        products["bare product, oneDNN"] = by_size((256, 1024), 4096, by_onednn)
    return products


def ranking_job(setup, graph, name, model):
    contenders = {"pyg_kge": counting(2 * graph.test.num_edges, partial(evaluate, model, graph))}
    contenders |= bare_products(setup, graph)
    few = setup.moved(setup.sample(graph, "test", 32 * 15_000 // graph.num_nodes))
    if name == "CoPE":
        assert_close(model(*few), cope.reference_score(model, *few), atol=1e-4, rtol=1e-4)
        peer_name, checked = "MuRE", "scores equal literal CoPE's; MuRE is PyKEEN's nearest model"
    else:
        pyg_test = partial(model.test, *few, log=False)
        assert_close(
            as_scorer(model).test(*few, 20_000)[0], pyg_test(20_000)[0], atol=0.5, rtol=1e-3
        )
        contenders["PyG test"] = by_size((1024, 4096, 50_000), len(few[0]), pyg_test)
        peer_name, checked = name, "mean rank equals PyG's"
    if peers.INSTALLED:
        peer = peers.model(peer_name, graph, DIMENSION, setup.device)
        count = (48 if name == "ComplEx" else 24) * 15_000 // graph.num_nodes
        some = setup.sample(graph, "test", count)
        mean_rank = partial(peers.mean_rank, peer, graph, some)
        if name == "ComplEx":
            peers.copy_complex(model, peer)
            ours = rank_triples(model, graph, some, KnownAnswers(graph)).mean_rank
            assert_close(ours, mean_rank(8), atol=0.5, rtol=1e-3)
            checked += " and PyKEEN's"
        batch_sizes = (64, 256) if setup.on_gpu else (1, 8, 32)
        contenders[f"PyKEEN {peer_name}"] = by_size(batch_sizes, 2 * len(some[0]), mean_rank)
    return Job(f"filtered ranking, {name}", graph.name, "queries", contenders, OURS, checked)


def ranking(setup):
    for graph in setup.graphs("fb15k-237", "wn18rr"):
        sizes = graph.num_nodes, graph.num_relations
        models = {"ComplEx": kge.ComplEx(*sizes, DIMENSION // 2), "CoPE": CoPE(*sizes, DIMENSION)}
        if not setup.quick:
            models["TransE"] = kge.TransE(*sizes, DIMENSION)
            models["RotatE"] = kge.RotatE(*sizes, DIMENSION // 2)
        for name, model in models.items():
            yield ranking_job(setup, graph, name, model.to(setup.device))


@torch.no_grad()
def plain_riq_scores(model, triples, batch_size):
    for head, rel in zip(triples[0].split(batch_size), triples[1].split(batch_size)):
        riq_kgc.reference_scores(model, head, rel)


def riq_kgc_ranking(setup):
    for graph in setup.graphs("fb15k-237", "wn18rr"):
        model = paper_riq_kgc(graph, setup.device)[0].eval()
        few = setup.moved(setup.sample(graph, "test", 128))
        with inference(model):
            head, rel, _ = select(few, slice(16))
            plain = riq_kgc.reference_scores(model, head, rel)
            assert_close(model.score(model.encode(head, rel)), plain, atol=1e-3, rtol=1e-3)
        some = setup.sample(graph, "test", 128 if setup.quick else 1024)
        ours = partial(rank_triples, model, graph, some, KnownAnswers(graph))
        contenders = {
            "pyg_kge": counting(2 * len(some[0]), ours),
            "plain, scores only": by_size(
                (16, 64), len(few[0]), partial(plain_riq_scores, model, few)
            ),
        }
        checked = "scores equal the plain version's"
        yield Job("RiQ-KGC evaluation", graph.name, "queries", contenders, OURS, checked)


def predict_each(run, queries):
    return len([run.predict(head, relation) for head, relation, _ in queries])


def multiply_each(table):
    return len([(table @ vector).topk(10).indices.tolist() for vector in table[:500]])


def one_prediction(setup):
    for graph in setup.graphs("fb15k-237"):
        model = CoPE.from_graph(graph, hidden_channels=DIMENSION, loop_bias=True)
        run = Predictor(model.to(setup.device).eval(), graph)
        queries = graph.frame(setup.sample(graph, "train", 500)).to_numpy().tolist()
        contenders = {
            "pyg_kge": partial(predict_each, run, queries),
            "bare product and topk": partial(multiply_each, model.node_emb.weight.detach()),
        }
        yield Job("one top-10 prediction, CoPE", graph.name, "calls", contenders, OURS)
