"""What the speed jobs share. Embeddings have dimension 200, except at RiQ-KGC's own size."""

from dataclasses import dataclass
from functools import partial

import torch

from pyg_kge import KnowledgeGraph, fit
from pyg_kge.data.triples import select

from .graphs import load

DIMENSION = 200


@dataclass
class Setup:
    device: torch.device
    quick: bool

    @property
    def on_gpu(self):
        return self.device.type == "cuda"

    def graphs(self, *names):
        return map(load, ("codex-s",) if self.quick else names)

    def sample(self, graph, split, count):
        """Slow contenders do a random sample of the work; a GPU's is larger."""
        count = count * (8 if self.on_gpu else 1) // (2 if self.quick else 1)
        generator = torch.Generator().manual_seed(0)
        order = torch.randperm(getattr(graph, split).num_edges, generator=generator)
        return select(graph.triples(split), order[:count])

    def moved(self, triples):
        return [index.to(self.device) for index in triples]


def counting(units, work):
    def counted():
        work()
        return units

    return counted


def by_size(sizes, units, work):
    return {size: counting(units, partial(work, size)) for size in sizes}


def training_part(graph, triples):
    return KnowledgeGraph.from_triples(graph.entities, graph.relations, {"train": triples})


def through_fit(model, graph, triples, setup, epochs=1, **settings):
    """The time includes building the model, recording its step and keeping its weights."""
    options = {"epochs": epochs, "device": setup.device, "progress": False, **settings}
    work = partial(fit, model, training_part(graph, triples), **options)
    return counting(2 * epochs * len(triples[0]), work)
