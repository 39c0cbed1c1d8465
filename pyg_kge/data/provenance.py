"""What a trained model remembers of its graph, so that another graph is not mistaken for it."""

from dataclasses import dataclass

from torch.nn import Module

from .adjacency import Adjacency
from .caveats import overlap
from .graph import KnowledgeGraph
from .triples import Triples


@dataclass(frozen=True)
class Provenance:
    """The labels that a model's indices mean, and the triples that its weights have seen."""

    labels_hash: str
    triples: Triples
    retired: list[list[str]]
    logit_scale: float  # What its scores were multiplied by in training.


def record_provenance(model: Module, graph: KnowledgeGraph, logit_scale: float) -> None:
    provenance = Provenance(graph.labels_hash, graph.triples("train"), graph.retired, logit_scale)
    model.provenance = provenance  # type: ignore[assignment]


def provenance_of(model: Module) -> Provenance | None:
    """Returns ``None`` for a model that neither ``fit`` nor ``load`` has handled."""
    return getattr(model, "provenance", None)


def adjacencies(model: Module) -> list[Adjacency]:
    """Returns the edges that a model and its parts read."""
    return [module for module in model.modules() if isinstance(module, Adjacency)]


def check_compatible(model: Module, graph: KnowledgeGraph) -> None:
    """Refuses a model that belongs to another graph, or can read the graph's held-out triples."""
    if (model.num_nodes, model.num_relations) != (graph.num_nodes, graph.num_relations):
        raise ValueError(
            f"The model has {model.num_nodes:,} entities and {model.num_relations:,} relations, "
            f"but the graph has {graph.num_nodes:,} and {graph.num_relations:,}. "
            "It was made for another graph."
        )
    provenance = provenance_of(model)
    if provenance and provenance.labels_hash != graph.labels_hash:
        raise ValueError(
            "The model was trained on a graph with other labels, "
            "so its indices mean other entities."
        )
    for adjacency in adjacencies(model):
        held_out = graph.triples("valid", "test")
        repeated_by_the_graph = overlap(graph, held_out, graph.triples("train"))
        leaked = overlap(graph, held_out, adjacency.triples()) - repeated_by_the_graph
        if leaked > 0:
            raise ValueError(
                f"The model's edges include {leaked:,} held-out triples. Build it on graph.train."
            )
