"""The jobs that time training."""

from dataclasses import replace
from functools import partial

import torch
from torch.testing import assert_close

from pyg_kge import CapturedStep, CoPE, PathNet, RiQKGC, fit, nn
from pyg_kge.data.triples import select
from pyg_kge.kernels.devices import has_bfloat16
from pyg_kge.recipes.registry import recipe_for
from pyg_kge.recipes.scaling import fast_precision
from pyg_kge.training.optimizers import Optimizer

from . import peers
from .baselines import (
    BroadcastCoPE,
    EagerCoPE,
    LiteralCoPE,
    PlainComplEx,
    PlainNBFNet,
    PlainRiQ,
    with_weights_of,
)
from .jobs import DIMENSION, counting, through_fit, training_part
from .timing import Job


def pyg_loop(model, triples, batch_size):
    optimizer = torch.optim.Adam(model.parameters())
    loader = model.loader(*triples, batch_size=batch_size, shuffle=True)

    def work():
        for batch in loader:
            optimizer.zero_grad()
            model.loss(*batch).backward()
            optimizer.step()

    return counting(2 * len(triples[0]), work)


def seeded_loss(model, triples):
    torch.manual_seed(0)
    return model.loss(*select(triples, slice(64)))


def cope(setup):
    # A GPU's one graph is the paper's. Its epochs are short, so it gets more.
    names = ("codex-s",) if setup.on_gpu else ("codex-s", "fb15k-237", "wn18rr")
    for graph in setup.graphs(*names):
        small = graph.name == "codex-s"
        model = CoPE.from_graph(graph, hidden_channels=DIMENSION).to(setup.device)
        literal, broadcast = (
            with_weights_of(model, cls, graph) for cls in (LiteralCoPE, BroadcastCoPE)
        )
        few = setup.moved(select(setup.sample(graph, "train", 64 * 24), slice(64 * 24)))
        assert_close(seeded_loss(model, few), seeded_loss(literal, few))
        epoch = setup.sample(graph, "train", 32_888)
        settings = {"preset": "paper", "sparse": not small, "epochs": 5 if setup.on_gpu else 1}
        contenders = {
            "fit": through_fit("cope", graph, epoch, setup, **settings),
            "PyG loop": pyg_loop(
                model, setup.moved(select(epoch, slice(64 * (256 if small else 64)))), 64
            ),
            "literal CoPE": pyg_loop(literal, select(few, slice(len(few[0]) // 2)), 64),
            "literal, broadcast": pyg_loop(broadcast, few, 64),
        }
        if peers.INSTALLED:
            peer = peers.model("MuRE", graph, DIMENSION, setup.device, loss="bcewithlogits")
            some = setup.sample(graph, "train", 128 * 48)
            contenders["PyKEEN MuRE"] = peers.trainer(peer, graph, some, 128, 50)
        checked = "the loss equals literal CoPE's"
        yield Job("CoPE training", graph.name, "queries", contenders, ("fit", "PyG loop"), checked)


def capture(setup):
    """What replaying the step gains. On a CPU, both sides run eagerly."""
    for graph in setup.graphs("codex-s"):
        train = partial(through_fit, graph=graph, triples=graph.triples("train"), setup=setup)
        epochs = 5 if setup.on_gpu else 1
        contenders = {"fit": train(CoPE, epochs=epochs), "eager": train(EagerCoPE, epochs=epochs)}
        yield Job("CoPE training, default preset", graph.name, "queries", contenders, ("fit",))


def complex_softmax(setup):
    for graph in setup.graphs("fb15k-237"):
        ours = nn.ComplEx.from_graph(graph, hidden_channels=DIMENSION // 2).to(setup.device)
        plain = PlainComplEx(graph.num_nodes, 2 * graph.num_relations, DIMENSION // 2)
        plain.to(setup.device).load_state_dict(ours.state_dict())
        few, many = (
            setup.moved(setup.sample(graph, "train", 4096)),
            setup.sample(graph, "train", 16_384),
        )
        assert_close(seeded_loss(ours, few), seeded_loss(plain, few))
        settings = {
            "hidden_channels": DIMENSION // 2,
            "negatives": None,
            "sparse": False,
            "regularization": 0,
            "relation_prediction": 0,
            "precision": "float32",
        }
        train, sizes = (
            partial(through_fit, "complex", graph, many, setup, **settings),
            (128, 256, 1024),
        )
        contenders = {
            "fit": {2 * size: train(batch_size=size) for size in sizes},
            "plain loop": {2 * size: pyg_loop(plain, few, size) for size in sizes},
        }
        if peers.INSTALLED:
            peer = peers.model("ComplEx", graph, DIMENSION, setup.device, loss="crossentropy")
            some = setup.sample(graph, "train", 256)
            contenders["PyKEEN ComplEx"] = {
                n: peers.trainer(peer, graph, some, n, None) for n in (16, 128)
            }
        name, checked = "ComplEx training, full softmax", "the loss equals the plain loop's"
        yield Job(name, graph.name, "queries", contenders, ("fit",), checked)


def paper_riq_kgc(graph, device):
    recipe = recipe_for(RiQKGC)
    plan = recipe.plan(recipe.paper(graph), "paper", graph)
    model = recipe.build(graph, plan.arguments).to(device)
    model.objective = plan.settings.objective
    return model, plan.settings


def one_step(model, settings, batch, bfloat16=False):
    step, optimizer = (
        CapturedStep(model, bfloat16),
        Optimizer(model, list(model.parameters()), settings),
    )

    def work():
        step(*batch)
        optimizer.step(1e-5)

    return counting(2 * len(batch[0]), work)


def riq_kgc_step(setup):
    for graph in setup.graphs("fb15k-237", "wn18rr"):
        model, settings = paper_riq_kgc(graph, setup.device)
        batch = select(
            setup.moved(setup.sample(graph, "train", 128)), slice(8 if setup.quick else 128)
        )
        contenders = {"float32": one_step(model, settings, batch)}
        if has_bfloat16(setup.device):
            contenders["bfloat16"] = one_step(model, settings, batch, bfloat16=True)
        ours = tuple(contenders)
        contenders["plain float32"] = one_step(
            with_weights_of(model, PlainRiQ, graph), settings, batch
        )
        yield Job("RiQ-KGC training step", graph.name, "queries", contenders, ours)


def riq_kgc_fit(setup):
    """The paper's model through ``fit``, at 512 triples a batch. It is built beforehand."""
    for graph in setup.graphs("wn18rr"):
        triples = (
            graph.triples("train") if setup.on_gpu else select(graph.triples("train"), slice(32))
        )
        part = replace(training_part(graph, triples), name=graph.name)
        model, _ = paper_riq_kgc(part, setup.device)
        settings = {"preset": "paper", "batch_size": 512, "fine_tune_epochs": 0, "progress": False}
        settings |= {"epochs": 3, "precision": fast_precision(setup.device)}
        work = counting(2 * 3 * len(triples[0]), partial(fit, model, part, **settings))
        yield Job("RiQ-KGC training, 512 triples", graph.name, "queries", {"fit": work}, ("fit",))


def pathnet(setup):
    """Both have 4 layers of width 32. NBFNet uses every edge, which is what pruning saves."""
    for graph in setup.graphs("fb15k-237"):
        sizes = {"hidden_channels": 32, "num_layers": 4, "num_senders": 128, "edge_budget": 3000}
        model = PathNet.from_graph(graph, **sizes).to(setup.device)
        many = setup.moved(setup.sample(graph, "train", 2048))
        plain, few = PlainNBFNet(graph, 32, 4).to(setup.device), select(many, slice(4))
        unvalidated = training_part(graph, graph.triples("train"))
        settings = {"epochs": 1, "epoch_size": 4 * len(many[0]), "device": setup.device} | sizes
        work = partial(fit, "pathnet", unvalidated, progress=False, **settings)
        contenders = {
            "fit": counting(2 * settings["epoch_size"], work),
            "PyG loop": pyg_loop(model, many, 32),
            "plain NBFNet": {2 * size: pyg_loop(plain, few, size) for size in (1, 4)},
        }
        yield Job("PathNet training", graph.name, "queries", contenders, ("fit", "PyG loop"))
