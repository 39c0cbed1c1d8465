"""Whether starting from a sentence encoder's vectors for the entities' names helps, on Hetionet."""

import pandas as pd

from pyg_kge import compare

from . import graphs
from .experiments import THREE
from .timing import RESULTS

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"


def run(options):
    from sentence_transformers import SentenceTransformer  # Only this command needs it.

    graph = graphs.hetionet()
    vectors = pd.DataFrame(SentenceTransformer(ENCODER).encode(graph.names), index=graph.entities)
    variants = {
        "from scratch": {},
        "from names": {"entity_vectors": vectors},
        "from names, frozen": {"entity_vectors": vectors, "freeze_entity_vectors": True},
    }
    models = {
        f"{model}, {label}": (model, settings)
        for model in options.only or ("distmult",)
        for label, settings in variants.items()
    }
    table = compare(models, graph, seeds=options.seeds or THREE, device=options.device)
    print(table.to_string())
    table.to_json(options.out or RESULTS / "vectors.json", orient="records", indent=1)
