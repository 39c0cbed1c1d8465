"""Why RiQ-KGC's validation can fall while its loss improves, measured on a part of CoDEx-M.

A training query's own edge is hidden, with the routes that begin with it. If the rest of the
context never changes, a model can learn it by heart and answer with whatever is missing. The more
it does, the worse its training queries get when those routes are put back.
"""

from functools import partial

import torch

from pyg_kge import KnowledgeGraph, RiQKGC, datasets, fit
from pyg_kge.data.triples import fixed_sample, scramble, select, with_inverses

from .timing import RESULTS, add_result

PEOPLE, CITIZENSHIP = 120, "P27"
# The paper's equations and masking, at a size that can learn this graph by heart in minutes.
MODEL = {"hidden_channels": 64, "layers": [2, 1, 1], "heads": 4, "feed_forward": 128}
MODEL |= {"num_neighbors": 4, "hop_sizes": [20, 40, 60], "embedding_dropout": 0.4, "dropout": 0.0}
MODEL |= {"route_dropout": 0.0, "recovery_weight": 0.0}
TRAINING = {
    "epochs": 240,
    "batch_size": 64,
    "lr": 0.01,
    "layer_lr_share": 0.3,
    "validate_every": 20,
}
TRAINING |= {"negatives": None, "regularization": 0.02, "precision": "float32", "test": False}


class FixedNeighbors(RiQKGC):
    def first_hop(self, head, rel, target):
        edge, live = self.neighborhoods.first_hop(head, rel, target, self.first_hop_size)
        dropped = torch.rand(live.shape, device=live.device) < self.neighbor_dropout
        return edge, live & ~dropped if self.training else live


SUSPECTS = {
    "one fixed list of neighbours": (FixedNeighbors, {}),
    "neighbours drawn anew": (RiQKGC, {}),
    "drawn anew, dropout .1": (RiQKGC, {"dropout": 0.1}),
    "drawn anew, routes dropped": (RiQKGC, {"route_dropout": 0.3}),
    "drawn anew, no hops 2 to 4": (RiQKGC, {"ablation": "w/o-234N"}),
}


def part_of_codex_m():
    graph = datasets.load("codex-m")
    triples = head, rel, _ = graph.triples("train")
    people = head[rel == graph.relation_ids[CITIZENSHIP]].unique()
    people = people[scramble(people).argsort()[:PEOPLE]]
    return KnowledgeGraph.read(
        graph.frame(select(triples, torch.isin(head, people))), holdout=(0.25, 0)
    )


@torch.no_grad()
def training_loss(model, graph, routes_back):
    """The main loss of some training queries, without dropout or masking."""
    source, rel, target = with_inverses(
        *fixed_sample(graph.triples("train"), 1000), graph.num_relations
    )
    if routes_back:
        model.far_hops = lambda head, rel, target: model.neighborhoods.far_hops(head, rel, None)
    scores = model.eval().score(model.encode(source, rel, target))
    vars(model).pop("far_hops", None)
    return float(torch.nn.functional.cross_entropy(scores, target))


def keep_weights(kept, model, *_):
    kept.update({name: tensor.clone() for name, tensor in model.state_dict().items()})


def run(options):
    graph = part_of_codex_m()
    for name, (cls, changes) in SUSPECTS.items():
        if options.only and not any(word in name for word in options.only):
            continue
        torch.manual_seed(0)
        model = cls.from_graph(graph, **MODEL | changes)
        last = {}
        # `fit` ends by loading the best weights, and the fall shows in the last ones.
        hook = model.register_load_state_dict_pre_hook(partial(keep_weights, last))
        history = fit(model, graph, device="cpu", **TRAINING).history
        hook.remove()
        model.load_state_dict(last)
        curve = [round(line["valid"]["mrr"], 4) for line in history if line["valid"]]
        found = {"triples": graph.train.num_edges, "validation": curve}
        found["loss"] = [training_loss(model, graph, back) for back in (False, True)]
        print(name, found, flush=True)
        add_result(options.out or RESULTS / "memorizing.json", name, found)
