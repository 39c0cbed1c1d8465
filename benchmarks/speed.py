"""The jobs that have speed targets. Entities have 200 numbers, except at RiQ-KGC's own size."""

from dataclasses import dataclass
from functools import cache, partial

import torch
import torch.nn.functional as F
from torch.testing import assert_close
from torch_geometric.nn import kge
from torch_geometric.nn.kge.loader import KGTripletLoader

from pyg_kge import CoPE, KnowledgeGraph, RiQKGC, datasets, evaluate, fit
from pyg_kge.data.triples import select, with_inverses
from pyg_kge.nn.adapters import as_query_model
from pyg_kge.nn.kernels.product import linear
from pyg_kge.ranking import Predictor
from pyg_kge.ranking.evaluation import rank_triples
from pyg_kge.ranking.known import KnownAnswers
from pyg_kge.training import papers
from pyg_kge.training.optimizers import Optimizer
from pyg_kge.training.recipes import SETTING_NAMES, has_bfloat16
from pyg_kge.training.settings import Settings

from . import peers
from .literal_cope import LiteralCoPE
from .plain_riq import PlainRiQ
from .timing import Job

WIDTH = 200
load = cache(datasets.load)


@dataclass
class Setup:
    device: torch.device
    quick: bool

    def graphs(self, *names):
        return [load(name) for name in (("codex-s",) if self.quick else names)]

    def sample(self, graph, split, count):
        """Slow contenders do a random sample of the work; a GPU's is larger."""
        count = count * (8 if self.device.type == "cuda" else 1) // (2 if self.quick else 1)
        order = torch.randperm(getattr(graph, split).num_edges, generator=torch.Generator().manual_seed(0))
        return select(graph.triples(split), order[:count])

    def moved(self, triples):
        return [index.to(self.device) for index in triples]

    def target(self, cpu, gpu=None):
        return None if self.quick else gpu if self.device.type == "cuda" else cpu


def counting(units, work):
    def counted():
        work()
        return units

    return counted


def by_size(sizes, units, work):
    return {size: counting(units, partial(work, size)) for size in sizes}


def bare_products(setup, graph):
    queries, table = (torch.randn(rows, WIDTH, device=setup.device) for rows in (4096, graph.num_nodes))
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
    return products | (
        {"bare product, oneDNN": by_size((256, 1024), 4096, by_onednn)} if setup.device.type == "cpu" else {}
    )


def ranking(setup):
    for graph in setup.graphs("fb15k-237", "wn18rr"):
        sizes, known = (graph.num_nodes, graph.num_relations), KnownAnswers(graph)
        models = {
            "ComplEx": kge.ComplEx(*sizes, WIDTH // 2),
            "CoPE": CoPE(*sizes, WIDTH),
            "TransE": kge.TransE(*sizes, WIDTH),
            "RotatE": kge.RotatE(*sizes, WIDTH // 2),
        }
        for name, model in list(models.items())[: 2 if setup.quick else None]:
            model.to(setup.device)
            contenders = {"pyg_kge": counting(2 * graph.test.num_edges, partial(evaluate, model, graph))}
            contenders |= bare_products(setup, graph)
            few = setup.moved(setup.sample(graph, "test", 32 * 15_000 // graph.num_nodes))
            if name == "CoPE":
                literal = LiteralCoPE.like(model)
                assert_close(model(*few), literal(*few), atol=1e-4, rtol=1e-4)
                peer, checked = "MuRE", "scores equal literal CoPE's; MuRE is PyKEEN's nearest model"
            else:
                theirs = partial(model.test, *few, log=False)
                assert_close(as_query_model(model).test(*few, 20_000)[0], theirs(20_000)[0], atol=0.5, rtol=1e-3)
                contenders["PyG test"] = by_size((1024, 4096, 50_000), len(few[0]), theirs)
                peer, checked = name, "mean rank equals PyG's"
            if peers.INSTALLED:
                other = peers.model(peer, graph, WIDTH, setup.device)
                some = setup.sample(graph, "test", (48 if name == "ComplEx" else 24) * 15_000 // graph.num_nodes)
                theirs = partial(peers.mean_rank, other, graph, some)
                if name == "ComplEx":
                    peers.copy_complex(model, other)
                    assert_close(rank_triples(model, graph, some, known).mean_rank, theirs(8), atol=0.5, rtol=1e-3)
                    checked += " and PyKEEN's"
                batches = (1, 8, 32) if setup.device.type == "cpu" else (8, 64, 256)
                contenders[f"PyKEEN {peer}"] = by_size(batches, 2 * len(some[0]), theirs)
            aims = {
                "ComplEx": {"PyG test": (75, 100), "PyKEEN ComplEx": (50,), "bare product": (1 / 1.5,)},
                "CoPE": {"PyKEEN MuRE": (150,), "bare product": (1 / 2.5,)},
            }.get(name, {})
            targets = {("pyg_kge", other): setup.target(*aims.get(other, [None])) for other in list(contenders)[1:]}
            yield Job(f"filtered ranking, {name}", graph.name, "queries", contenders, targets, checked)


def pyg_loop(model, triples, batch_size):
    optimizer, loader = (
        torch.optim.Adam(model.parameters()),
        model.loader(*triples, batch_size=batch_size, shuffle=True),
    )

    def work():
        for batch in loader:
            optimizer.zero_grad()
            model.loss(*batch).backward()
            optimizer.step()
        return 2 * len(triples[0])

    return work


def through_fit(name, graph, triples, setup, **settings):
    """One epoch with every entity kept. The time includes building the model and keeping its weights."""
    part = KnowledgeGraph.from_triples(graph.entities, graph.relations, {"train": triples})
    return counting(
        2 * len(triples[0]), partial(fit, name, part, epochs=1, device=setup.device, progress=False, **settings)
    )


def cope_training(setup):
    for graph in setup.graphs("codex-s", "fb15k-237", "wn18rr"):
        sizes, small = (graph.num_nodes, graph.num_relations, WIDTH), graph.name == "codex-s"
        model = CoPE(*sizes).to(setup.device)
        literal, few = LiteralCoPE.like(model), setup.moved(setup.sample(graph, "train", 64 * 24))
        shared = LiteralCoPE.like(model)
        shared.broadcast = True
        losses = [(torch.manual_seed(0), one.loss(*select(few, slice(64))))[1] for one in (model, literal)]
        assert_close(*losses)
        epoch = setup.sample(graph, "train", 32_888)
        contenders = {
            "fit": through_fit(
                "cope", graph, epoch, setup, preset="paper", sparse=not small and setup.device.type == "cpu"
            ),
            "PyG loop": pyg_loop(model, setup.moved(select(epoch, slice(64 * (256 if small else 64)))), 64),
            "literal CoPE": pyg_loop(literal, select(few, slice(len(few[0]) // 2)), 64),
            "literal, broadcast": pyg_loop(shared, few, 64),
        }
        if peers.INSTALLED:
            peer = peers.model("MuRE", graph, WIDTH, setup.device, loss="bcewithlogits")
            contenders["PyKEEN MuRE"] = peers.trainer(peer, graph, setup.sample(graph, "train", 128 * 48), 128, 50)
        targets = {
            ("fit", "PyKEEN MuRE"): setup.target(10 if small else 5),
            ("fit", "literal CoPE"): setup.target(35 if small else None, 5),
            ("fit", "literal, broadcast"): None,
            ("PyG loop", "literal, broadcast"): None,
            ("PyG loop", "PyKEEN MuRE"): setup.target(None if small else 3),
            ("PyG loop", "literal CoPE"): setup.target(25 if small else None),
        }
        yield Job("CoPE training", graph.name, "queries", contenders, targets, "the loss equals literal CoPE's")


class PlainComplEx(kge.ComplEx):
    """The usual hand-written softmax over all entities, on one table with reciprocal relations."""

    def loader(self, *triples, **options):
        return KGTripletLoader(*triples, **options)

    def loss(self, *triples):
        head, rel, tail = with_inverses(*triples, self.num_relations // 2)
        h_re, h_im, r_re, r_im = self.node_emb(head), self.node_emb_im(head), self.rel_emb(rel), self.rel_emb_im(rel)
        query = torch.cat([h_re * r_re - h_im * r_im, h_re * r_im + h_im * r_re], 1)
        return F.cross_entropy(query @ torch.cat([self.node_emb.weight, self.node_emb_im.weight], 1).T, tail)


def complex_training(setup):
    from pyg_kge.nn import ComplEx

    for graph in setup.graphs("fb15k-237"):
        ours = ComplEx(graph.num_nodes, graph.num_relations, WIDTH // 2).to(setup.device)
        plain = PlainComplEx(graph.num_nodes, 2 * graph.num_relations, WIDTH // 2).to(setup.device)
        plain.load_state_dict(ours.state_dict())
        few, many = setup.moved(setup.sample(graph, "train", 4096)), setup.sample(graph, "train", 16_384)
        assert_close(*(one.loss(*select(few, slice(64))) for one in (ours, plain)))
        settings = {
            "hidden_channels": WIDTH // 2,
            "negatives": None,
            "sparse": False,
            "regularization": 0,
            "relation_prediction": 0,
        }
        run = partial(through_fit, "complex", graph, many, setup, **settings)
        contenders = {
            "fit": {2 * size: run(batch_size=size, precision="float32") for size in (128, 256, 1024)},
            "plain loop": {2 * size: pyg_loop(plain, few, size) for size in (128, 256, 1024)},
        }
        if peers.INSTALLED:
            peer, some = (
                peers.model("ComplEx", graph, WIDTH, setup.device, loss="crossentropy"),
                setup.sample(graph, "train", 256),
            )
            contenders["PyKEEN ComplEx"] = {size: peers.trainer(peer, graph, some, size, None) for size in (16, 128)}
        targets = {("fit", other): setup.target(2) for other in list(contenders)[1:]}
        yield Job(
            "ComplEx training, full softmax",
            graph.name,
            "queries",
            contenders,
            targets,
            "the loss equals the plain loop's",
        )


def riq_kgc(setup):
    for graph in setup.graphs("fb15k-237", "wn18rr"):
        recipe = papers.recipe("riq-kgc", graph)
        settings = Settings(**{key: value for key, value in recipe.items() if key in SETTING_NAMES})
        edges = {"edge_index": graph.train.edge_index, "edge_type": graph.train.edge_type}
        arguments = {key: value for key, value in recipe.items() if key not in SETTING_NAMES}
        model = RiQKGC(graph.num_nodes, graph.num_relations, **edges, **arguments).to(setup.device)
        model.objective = settings.objective()
        plain, batch = PlainRiQ(model), setup.moved(setup.sample(graph, "train", 128))
        batch, few = select(batch, slice(8 if setup.quick else 128)), setup.moved(setup.sample(graph, "test", 128))
        with model.frozen():
            head, rel, _ = select(few, slice(16))
            assert_close(model.score(model.encode(head, rel)), plain.eval()(head, rel), atol=1e-3, rtol=1e-3)

        def step(one, bfloat16, batch=batch, settings=settings):
            optimizer = Optimizer(one, list(one.parameters()), settings)

            def work():
                with torch.autocast(setup.device.type, torch.bfloat16, enabled=bfloat16):
                    loss = one.train().loss(*batch)
                loss.backward()
                optimizer.step(1e-5)

            return counting(2 * len(batch[0]), work)

        @torch.no_grad()
        def plain_scores(size, plain=plain, few=few):
            for head, rel in zip(few[0].split(size), few[1].split(size)):
                plain.eval()(head, rel)

        dense, checked = graph.name != "wn18rr", "scores equal the plain version's"
        contenders = {"float32": step(model, False), "plain float32": step(plain, False)}
        targets = {("float32", "plain float32"): setup.target(2 if dense else 4, 3)}
        if has_bfloat16(setup.device):
            contenders["bfloat16"] = step(model, True)
            targets["bfloat16", "plain float32"] = setup.target(4 if dense else 8)
        yield Job("RiQ-KGC training step", graph.name, "queries", contenders, targets, checked)
        some = setup.sample(graph, "test", 128 if setup.quick else 1024)
        contenders = {
            "pyg_kge": counting(2 * len(some[0]), partial(rank_triples, model, graph, some, KnownAnswers(graph))),
            "plain, scores only": by_size((16, 64), len(few[0]), plain_scores),
        }
        yield Job(
            "RiQ-KGC evaluation",
            graph.name,
            "queries",
            contenders,
            {("pyg_kge", "plain, scores only"): setup.target(4, 3)},
            checked,
        )


def one_prediction(setup):
    for graph in setup.graphs("fb15k-237"):
        run = Predictor(
            CoPE(graph.num_nodes, graph.num_relations, WIDTH, loop_bias=True).to(setup.device).eval(), graph
        )
        queries = graph.frame(setup.sample(graph, "test", 500)).to_numpy().tolist()
        table = run.model.node_emb.weight.detach()

        def ours(run=run, queries=queries):
            return len([run.predict(head, relation) for head, relation, _ in queries])

        def bare(table=table):
            return len([(table @ vector).topk(10).indices.tolist() for vector in table[:500]])

        contenders = {"pyg_kge": ours, "bare product and topk": bare}
        yield Job(
            "one top-10 prediction, CoPE", graph.name, "calls", contenders, {tuple(contenders): setup.target(1 / 3)}
        )


GROUPS = {
    "ranking": ranking,
    "cope": cope_training,
    "complex": complex_training,
    "riq-kgc": riq_kgc,
    "prediction": one_prediction,
}
