"""How often a query's target is in each hop of its context, in training and in validation."""

import json

from pyg_kge import RiQKGC, datasets
from pyg_kge.data.hops import SAMPLERS
from pyg_kge.data.triples import select, with_inverses
from pyg_kge.recipes.registry import recipe_for

from .timing import RESULTS


def shares(model, graph, split):
    tables, triples = model.neighborhoods, graph.triples(split)
    source, rel, target = with_inverses(
        *select(triples, slice(None, None, 1 + len(triples[0]) // 20_000)), graph.num_relations
    )
    hidden = target if split == "train" else None
    edge, live = tables.first_hop(source, rel, hidden, model.num_neighbors)
    entity, far = tables.far_hops(source, rel, hidden)
    found = [
        live & (tables.adjacency.neighbor[edge] == target[:, None]),
        *(far & (entity == target[:, None])).split(tables.hop_sizes, 1),
    ]
    return [float(hop.any(1).float().mean()) for hop in found]


def run(options):
    rows = []
    for graph in map(datasets.load, ("codex-s", "wn18rr", "fb15k-237")):
        sizes = {
            key: value
            for key, value in recipe_for(RiQKGC).paper(graph).items()
            if key in ("num_neighbors", "hop_sizes")
        }
        for sampler in SAMPLERS:
            model = RiQKGC.from_graph(graph, hidden_channels=8, sampler=sampler, **sizes)
            rows.append(
                {
                    "graph": graph.name,
                    "sampler": sampler,
                    **{s: shares(model, graph, s) for s in ("train", "valid")},
                }
            )
            print(rows[-1], flush=True)
    (options.out or RESULTS / "leaks.json").write_text(json.dumps(rows, indent=1) + "\n")
